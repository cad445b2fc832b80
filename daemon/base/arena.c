#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* AddressSanitizer is told where each allocation ends, or it would see only whole blocks. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define GUARD_BYTES 16
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#define GUARD_BYTES 0
#endif

enum {
    ALIGNMENT = 16,
    FIRST_BLOCK = 16 * 1024,
    LARGEST_BLOCK = 1024 * 1024
};

struct block {
    struct block *next;
    _Alignas(ALIGNMENT) char data[];
};

struct arena {
    struct block *blocks;
    char *cursor;
    size_t left, used, limit;
    arena_failure_handler *handler;
    void *context;
};

struct arena *arena_new(size_t limit) {
    struct arena *arena = calloc(1, sizeof *arena);

    if (arena)
        arena->limit = limit;
    return arena;
}

void arena_free(struct arena *arena) {
    if (!arena)
        return;
    while (arena->blocks) {
        struct block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    free(arena);
}

static void *failed(struct arena *arena, bool past_limit) {
    if (arena->handler)
        arena->handler(arena->context, past_limit);
    return NULL;
}

static char *add_block(struct arena *arena, size_t bytes) {
    struct block *block = malloc(sizeof *block + bytes);

    if (!block)
        return failed(arena, false);
    block->next = arena->blocks;
    arena->blocks = block;
    ASAN_POISON_MEMORY_REGION(block->data, bytes);
    return block->data;
}

/* A large allocation gets a block to itself. */
static char *take_from_new_block(struct arena *arena, size_t bytes) {
    size_t block_bytes = MIN(MAX(arena->used, FIRST_BLOCK), LARGEST_BLOCK);

    if (bytes > block_bytes / 4)
        return add_block(arena, bytes);
    char *memory = add_block(arena, block_bytes);
    if (memory) {
        arena->cursor = memory + bytes;
        arena->left = block_bytes - bytes;
    }
    return memory;
}

/* Not zeroed. */
static inline void *take(struct arena *arena, uint64_t wanted) {
    if (wanted > SIZE_MAX / 2 || !range_fits(arena->used, wanted, arena->limit))
        return failed(arena, true);

    size_t bytes = round_up(wanted, ALIGNMENT) + GUARD_BYTES;
    char *memory = arena->cursor;
    if (bytes <= arena->left) {
        arena->cursor += bytes;
        arena->left -= bytes;
    } else if (!(memory = take_from_new_block(arena, bytes))) {
        return NULL;
    }
    arena->used += bytes - GUARD_BYTES;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes - GUARD_BYTES);
    return memory;
}

/* The padding is zeroed too, since readers may take whole words. */
void *arena_alloc(struct arena *arena, size_t count, size_t size) {
    uint64_t bytes = MAX(saturating_mul(count, size), 1);
    void *memory = take(arena, bytes);

    return memory ? memset(memory, 0, round_up(bytes, ALIGNMENT)) : NULL;
}

void *arena_copy(struct arena *arena, const void *data, size_t bytes) {
    char *copy = take(arena, MAX(bytes, 1));

    if (!copy)
        return NULL;
    memset(copy + round_up(MAX(bytes, 1), ALIGNMENT) - ALIGNMENT, 0, ALIGNMENT);
    return bytes > 0 ? memcpy(copy, data, bytes) : copy;
}

char *arena_strdup(struct arena *arena, const char *text) {
    return arena_copy(arena, text, strlen(text) + 1);
}

char *arena_printf(struct arena *arena, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = arena_alloc(arena, bytes, 1);
    if (!text)
        return NULL;
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

void arena_on_failure(struct arena *arena, arena_failure_handler *handler, void *context) {
    arena->handler = handler;
    arena->context = context;
}

size_t arena_used(const struct arena *arena) {
    return arena->used;
}
