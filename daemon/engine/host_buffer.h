/* A client's memfd, mapped and imported once for all its jobs. Counted on the event loop; a job
 * keeps a reference, so the client may release a buffer at any time. */
#pragma once

#include "engine/engine.h"
#include "gpu/buffer.h"

struct host_buffer {
    struct engine *engine;
    struct client *client;
    uint64_t bytes;
    struct gpu_buffer *memory;
    uint32_t references;
    struct task disposal;
    uint64_t handle; /* the server's */
};

/* Counts `bytes` against the client's quota: touching a sparse memfd allocates it. */
int host_buffer_new(struct engine *engine, struct client *client, uint64_t bytes,
                    struct host_buffer **ret, struct error *err);
/* Worker. Once, before any job. `fd` is borrowed. */
int host_buffer_map(struct host_buffer *buffer, int fd, struct error *err);

struct host_buffer *host_buffer_ref(struct host_buffer *buffer);
void host_buffer_free(struct host_buffer *buffer);
