/* Memory that is freed all at once. An arena belongs to one thread at a time. */
#pragma once

#include "base/macros.h"

struct arena;

/* `limit` bounds the sum of all allocations, in bytes. */
struct arena *arena_new(size_t limit);
void arena_free(struct arena *arena);
DEFINE_AUTO(arena)

/* Zeroed and aligned to 16 bytes. NULL past the limit or when the host is out of memory. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
void *arena_copy(struct arena *arena, const void *data, size_t bytes);
char *arena_strdup(struct arena *arena, const char *text);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))

/* While a handler is set, a failed allocation calls it instead of returning; it must not return. */
typedef void arena_failure_handler(void *context, bool past_limit);
void arena_on_failure(struct arena *arena, arena_failure_handler *handler, void *context);

size_t arena_used(const struct arena *arena);
