/* Turns an ONNX file into a model. Weights stay in their files: the model holds their offsets.
 *
 * The daemon opens no paths, so an import has two steps: onnx_import_begin() reads the file and
 * lists the files of external data that it names, the client opens those, and onnx_import_finish()
 * takes their descriptors. Unknown operators and unsupported types are not errors here.
 *
 * Everything here blocks and may run on any thread. Descriptors are borrowed: the model keeps
 * duplicates. They must be regular files (or memfds) open for reading; their offsets never move. */
#pragma once

#include "graph/model.h"

struct onnx_import;

int onnx_import_begin(int fd, struct onnx_import **ret, struct error *err);
void onnx_import_free(struct onnx_import *import);
DEFINE_AUTO(onnx_import)

/* Distinct paths relative to the model's folder, in the same order at every import of one file.
 * None is absolute or has a ".." in it. Valid until the import is freed. */
size_t onnx_import_location_count(const struct onnx_import *import);
const char *onnx_import_location(const struct onnx_import *import, size_t index);

/* Takes one descriptor for each location, in order, and checks that every tensor lies inside its
 * file. The model's `fds` are the model's own file, then these. Call once; free the import after.
 */
int onnx_import_finish(struct onnx_import *import, const int *fds, size_t fd_count,
                       struct model **ret, struct error *err);

/* Both steps, for a file without external data. */
int onnx_import_file(int fd, struct model **ret, struct error *err);
