/* The inside of a buffer. Only gpu/ includes this. */
#pragma once

#include "gpu/memory_pool.h"

struct gpu_buffer {
    struct gpu *gpu;
    atomic_uint references;
    uint64_t id; /* never 0, and never given to another buffer of the context */
    uint64_t bytes;
    uint64_t room;   /* the size of `handle`: whole words, and at least one */
    VkBuffer handle; /* null for wrapped memory that was not imported */
    void *data;

    enum gpu_use use;
    struct allocation allocation; /* of a buffer from the pools */
    struct gpu_mapping mapping;   /* of a wrapped one */
    VkDeviceMemory imported;
};

int buffer_check_range(const struct gpu_buffer *buffer, uint64_t offset, uint64_t bytes,
                       struct error *err);
