#include "engine/buffer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "engine/state.h"

struct mapping {
    void *data;
    size_t bytes;
};

int buffer_new(struct engine *engine, struct client *client, uint64_t bytes, struct buffer **ret,
               struct error *err) {
    uint64_t limit = engine->config.buffer_bytes;

    if (bytes == 0)
        return error_set(err, ERROR_INVALID_ARGUMENT, "a buffer cannot be empty");
    if (!range_fits(client->buffer_bytes, bytes, limit))
        return error_set(err, ERROR_LIMIT,
                         "a buffer of %" PRIu64 " bytes, beside the %" PRIu64
                         " registered, is past a connection's limit of %" PRIu64 " (buffer_bytes)",
                         bytes, client->buffer_bytes, limit);

    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return error_no_memory(err);
    *buffer = (struct buffer){engine, client, bytes, .references = 1};
    client->buffer_bytes += bytes;
    *ret = buffer;
    return 0;
}

/* Anything else could be taken away under the mapping, and the daemon would die of SIGBUS. The
 * seals come first: until they are known, the size means nothing. */
static int check_memfd(int fd, uint64_t bytes, struct error *err) {
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs system;
    struct stat status;

    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "a buffer must be a memfd that is sealed with F_SEAL_SHRINK");
    if (fstatfs(fd, &system) < 0 || fstat(fd, &status) < 0)
        return error_set(err, ERROR_IO, "cannot examine the memfd: %m");
    if (system.f_type == HUGETLBFS_MAGIC)
        return error_set(err, ERROR_UNSUPPORTED, "a memfd of huge pages cannot be a buffer");
    if ((uint64_t)status.st_size < bytes)
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "the memfd holds %jd bytes, fewer than the buffer's %" PRIu64,
                         (intmax_t)status.st_size, bytes);
    return 0;
}

static void unmap(void *context) {
    struct mapping *mapping = context;

    munmap(mapping->data, mapping->bytes);
    free(mapping);
}

int buffer_map(struct buffer *buffer, int fd, struct error *err) {
    if (check_memfd(fd, buffer->bytes, err) < 0)
        return -1;

    void *data = mmap(NULL, buffer->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "cannot map the memfd for reading and writing: %m");
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping) {
        munmap(data, buffer->bytes);
        return error_no_memory(err);
    }
    *mapping = (struct mapping){data, buffer->bytes};

    struct gpu_mapping wrapped = {data, buffer->bytes, unmap, mapping};
    if (gpu_buffer_wrap(buffer->engine->gpu, &wrapped, &buffer->memory, err) < 0) {
        unmap(mapping);
        return -1;
    }
    return 0;
}

struct buffer *buffer_ref(struct buffer *buffer) {
    buffer->references++;
    return buffer;
}

static void dispose(struct task *task) {
    struct buffer *buffer = CONTAINER_OF(task, struct buffer, disposal);

    gpu_buffer_free(buffer->memory);
    free(buffer);
}

void buffer_free(struct buffer *buffer) {
    if (!buffer || --buffer->references > 0)
        return;
    buffer->client->buffer_bytes -= buffer->bytes;
    buffer->disposal.run = dispose;
    engine_offload(buffer->engine, LANE_MEMORY, &buffer->disposal);
}
