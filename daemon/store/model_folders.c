#include "store/model_folders.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

struct path {
    char text[64];
};

static struct path folder_path(int64_t folder) {
    struct path path;

    snprintf(path.text, sizeof path.text, "%016" PRIx64, (uint64_t)folder);
    return path;
}

static struct path file_path(int64_t folder, size_t index) {
    struct path path;

    if (index == 0)
        snprintf(path.text, sizeof path.text, "%016" PRIx64 "/model.onnx", (uint64_t)folder);
    else
        snprintf(path.text, sizeof path.text, "%016" PRIx64 "/data-%zu", (uint64_t)folder, index);
    return path;
}

/* A source that grows meanwhile must not fill the disk, hence `*bytes_left`. */
static int copy_file(int root, const char *path, int source, uint64_t *bytes_left,
                     struct error *err) {
    AUTO_CLOSE int target = openat(root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    off_t offset = 0;
    ssize_t sent = 1;

    if (target < 0)
        return error_from_errno(err, "cannot create a file: %m");
    while (*bytes_left > 0 && (sent = sendfile(target, source, &offset, MIN(*bytes_left, GIB))) > 0)
        *bytes_left -= (uint64_t)sent;
    if (sent < 0 || fsync(target) < 0)
        return error_from_errno(err, "cannot copy the model: %m");
    return 0;
}

int model_folder_fill(int root, int64_t folder, const int *fds, size_t count, uint64_t most_bytes,
                      struct error *err) {
    if (mkdirat(root, folder_path(folder).text, 0700) < 0)
        return error_from_errno(err, "cannot create a folder: %m");
    for (size_t i = 0; i < count; i++)
        if (copy_file(root, file_path(folder, i).text, fds[i], &most_bytes, err) < 0)
            return -1;

    AUTO_CLOSE int fd = openat(root, folder_path(folder).text, O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0 || fsync(root) < 0)
        return error_from_errno(err, "cannot write a folder to the disk: %m");
    return 0;
}

int model_folder_open_file(int root, int64_t folder, size_t index, int *ret_fd, struct error *err) {
    struct path path = file_path(folder, index);
    int fd = openat(root, path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0)
        return error_set(err, errno == ENOENT ? ERROR_BAD_DATA : ERROR_IO, "cannot open %s: %m",
                         path.text);
    *ret_fd = fd;
    return 0;
}

/* Files are made in rising order and deleted in falling order, so a crash leaves no gap. */
int model_folder_delete(int root, int64_t folder, struct error *err) {
    size_t count = 1;

    while (faccessat(root, file_path(folder, count).text, F_OK, 0) == 0)
        count++;
    while (count > 0)
        unlinkat(root, file_path(folder, --count).text, 0);
    if (unlinkat(root, folder_path(folder).text, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return error_from_errno(err, "cannot delete %s: %m", folder_path(folder).text);
    return 0;
}

uint64_t model_folders_count(const char *directory) {
    DIR *listing = opendir(directory);
    uint64_t count = 0;

    if (!listing)
        return 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    closedir(listing);
    return count;
}
