/* A client's memfd, mapped and imported once for all its jobs. Counted on the event loop; a job
 * keeps a reference, so the client may release a buffer at any time. */
#pragma once

#include "engine/engine.h"
#include "gpu/buffer.h"

struct buffer {
    struct engine *engine;
    struct client *client;
    uint64_t bytes;
    struct gpu_buffer *memory;
    uint32_t references;
    struct task disposal;
    uint64_t handle; /* the server's */
};

/* Counts `bytes` against the client's quota: touching a sparse memfd allocates it. */
int buffer_new(struct engine *engine, struct client *client, uint64_t bytes, struct buffer **ret,
               struct error *err);
/* Worker. Once, before any job. `fd` is borrowed. */
int buffer_map(struct buffer *buffer, int fd, struct error *err);

struct buffer *buffer_ref(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
