/* The files of stored models: a numbered folder for each version, under `root`. Only store/
 * includes this. Everything blocks. */
#pragma once

#include "base/error.h"

/* Makes the folder, and returns once it and its files are on the disk. */
int model_folder_fill(int root, int64_t folder, const int *fds, size_t count, uint64_t most_bytes,
                      struct error *err);
int model_folder_open_file(int root, int64_t folder, size_t index, int *ret_fd, struct error *err);
/* A folder that is not there is no error. */
int model_folder_delete(int root, int64_t folder, struct error *err);
/* Of those in the directory; 0 if it cannot be read. */
uint64_t model_folders_count(const char *directory);
