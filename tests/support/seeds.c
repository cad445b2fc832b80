#include "tests/support/seeds.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/macros.h"

bool seeds_are_wanted(void) {
    return getenv("VKINFER_TEST_SEEDS");
}

void save_seed(const char *target, const void *data, size_t bytes) {
    const char *folder = getenv("VKINFER_TEST_SEEDS");
    char path[PATH_MAX];

    if (!folder || bytes == 0 || bytes > SEED_BYTES_MAX)
        return;
    snprintf(path, sizeof path, "%s/%s/%016" PRIx64, folder, target, XXH3_64bits(data, bytes));
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0 || write(fd, data, bytes) != (ssize_t)bytes)
        err(EXIT_FAILURE, "cannot write %s", path);
}
