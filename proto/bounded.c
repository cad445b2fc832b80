#include "proto/bounded.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 8,
    CHUNK_BYTES = 64 << 10
};

struct bounded_chunk {
    struct bounded_chunk *next;
    _Alignas(ALIGNMENT) uint8_t bytes[];
};

static void *fail(struct bounded_allocator *memory, enum bounded_failure failure) {
    memory->failure = failure;
    return NULL;
}

static uint8_t *add_chunk(struct bounded_allocator *memory, size_t bytes) {
    struct bounded_chunk *chunk = malloc(sizeof *chunk + bytes);

    if (!chunk)
        return fail(memory, BOUNDED_NO_MEMORY);
    chunk->next = memory->chunks;
    memory->chunks = chunk;
    return chunk->bytes;
}

static void *allocate(void *context, size_t size) {
    struct bounded_allocator *memory = context;
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    uintptr_t origin = memory->stack_origin;

    if ((here < origin ? origin - here : here - origin) > memory->stack_limit)
        return fail(memory, BOUNDED_TOO_DEEP);
    size_t bytes = (size / ALIGNMENT + 1) * ALIGNMENT;
    if (size >= memory->budget || bytes > memory->budget)
        return fail(memory, BOUNDED_TOO_LARGE);
    memory->budget -= bytes;

    if (bytes > memory->room_bytes) {
        if (bytes > CHUNK_BYTES / 8)
            return add_chunk(memory, bytes);
        uint8_t *room = add_chunk(memory, CHUNK_BYTES);
        if (!room)
            return NULL;
        memory->room = room;
        memory->room_bytes = CHUNK_BYTES;
    }
    void *block = memory->room;
    memory->room += bytes;
    memory->room_bytes -= bytes;
    return block;
}

static void keep(void *context, void *block) {
}

void bounded_init(struct bounded_allocator *memory, size_t budget_bytes, size_t stack_bytes,
                  void *scratch, size_t scratch_bytes) {
    *memory = (struct bounded_allocator){
        .allocator = {.alloc = allocate, .free = keep, .allocator_data = memory},
        .budget = budget_bytes,
        .stack_limit = stack_bytes,
        .stack_origin = (uintptr_t)__builtin_frame_address(0),
        .room = scratch,
        .room_bytes = scratch_bytes,
    };
}

void bounded_release(struct bounded_allocator *memory) {
    while (memory->chunks) {
        struct bounded_chunk *chunk = memory->chunks;
        memory->chunks = chunk->next;
        free(chunk);
    }
    memory->room = NULL;
    memory->room_bytes = 0;
}
