/* An allocator that makes protobuf-c safe on hostile input. protobuf-c has no limits of its own: a
 * small message can nest until the stack overflows, allocate a hundred times its size, or merge for
 * minutes. All three allocate as they go, so failing past a cumulative budget and past a distance
 * on the stack stops them.
 *
 *     struct bounded_allocator memory;
 *     bounded_init(&memory, budget, stack_bytes, NULL, 0);
 *     message = some__unpack(&memory.allocator, size, bytes);
 *     ...
 *     bounded_release(&memory);
 *
 * Messages are freed all at once by bounded_release(), never by free_unpacked(). Unpack on the
 * thread that called bounded_init(), from about the same depth. The struct must not move. */
#pragma once

#include <protobuf-c/protobuf-c.h>

enum bounded_failure {
    BOUNDED_OK, /* so a message that did not unpack is malformed */
    BOUNDED_TOO_LARGE,
    BOUNDED_TOO_DEEP,
    BOUNDED_NO_MEMORY,
};

struct bounded_chunk;

struct bounded_allocator {
    ProtobufCAllocator allocator;
    enum bounded_failure failure;

    size_t budget, stack_limit;
    uintptr_t stack_origin;
    uint8_t *room;
    size_t room_bytes;
    struct bounded_chunk *chunks;
};

/* A level of nesting takes about 1 KiB of stack. `scratch`, if not NULL, is aligned to 8 bytes and
 * is used before the heap, so that a small message needs no malloc(). */
void bounded_init(struct bounded_allocator *memory, size_t budget_bytes, size_t stack_bytes,
                  void *scratch, size_t scratch_bytes);
void bounded_release(struct bounded_allocator *memory);
