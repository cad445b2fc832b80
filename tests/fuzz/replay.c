/* Stands in for libFuzzer in an ordinary build: gives a target each file, whole and then damaged in
 * a few fixed ways. */
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "tests/fuzz/target.h"

enum {
    DAMAGED_COPIES = 16
};

/* The target gets memory of exactly this size, so that the sanitizer sees a read past its end. */
static void try_copy(const uint8_t *data, size_t size, size_t flipped_bit) {
    AUTO_FREE uint8_t *copy = malloc(MAX(size, 1));

    REQUIRE(copy);
    memcpy(copy, data, size);
    if (flipped_bit / 8 < size)
        copy[flipped_bit / 8] ^= 1 << flipped_bit % 8;
    LLVMFuzzerTestOneInput(copy, size);
}

static void replay(const char *path) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    unsigned short random[3] = {0};
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        err(EXIT_FAILURE, "%s", path);
    size_t size = (size_t)status.st_size;
    AUTO_FREE uint8_t *data = malloc(size + 1);
    REQUIRE(data && read(fd, data, size) == status.st_size);

    fprintf(stderr, "%s\n", path);
    try_copy(data, size, SIZE_MAX);
    try_copy(data, size / 2, SIZE_MAX);
    for (int i = 0; i < DAMAGED_COPIES; i++)
        try_copy(data, size, (size_t)nrand48(random) % (8 * size + 1));
}

int main(int argc, char **argv) {
    if (argc < 2)
        errx(EXIT_FAILURE, "expected files to replay");
    for (int i = 1; i < argc; i++)
        replay(argv[i]);
    return EXIT_SUCCESS;
}
