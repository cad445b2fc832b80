#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arena.h"
#include "tests/faults/inject.h"

#define ALLOCATES(type, failure, ...) \
    FAILS(FAULT_ALLOCATION, type, (errno = ENOMEM, failure), __VA_ARGS__)

ALLOCATES(void *, NULL, malloc, size_t)
ALLOCATES(void *, NULL, calloc, size_t, size_t)
ALLOCATES(void *, NULL, realloc, void *, size_t)
ALLOCATES(void *, NULL, reallocarray, void *, size_t, size_t)
ALLOCATES(char *, NULL, strdup, const char *)
ALLOCATES(char *, NULL, strndup, const char *, size_t)
ALLOCATES(FILE *, NULL, open_memstream, char **, size_t *)
ALLOCATES(void *, MAP_FAILED, mmap, void *, size_t, int, int, int, off_t)
ALLOCATES(int, -1, memfd_create, const char *, unsigned)
ALLOCATES(int, EAGAIN, pthread_create, pthread_t *, const pthread_attr_t *, void *(*)(void *),
          void *)

WRAP(int, asprintf, char **ret, const char *format, ...) {
    va_list arguments;

    if (should_fail(FAULT_ALLOCATION, "asprintf"))
        return -1;
    va_start(arguments, format);
    int result = vasprintf(ret, format, arguments);
    va_end(arguments);
    return result;
}

/* Asking for too much fails the arena's own way, through its handler if it has one. */
#define ARENA_FAILURE(arena) real_arena_alloc(arena, 1, SIZE_MAX)

WRAP(void *, arena_alloc, struct arena *arena, size_t count, size_t size) {
    if (should_fail(FAULT_ARENA, "arena_alloc"))
        return ARENA_FAILURE(arena);
    return real_arena_alloc(arena, count, size);
}

WRAP(void *, arena_copy, struct arena *arena, const void *data, size_t bytes) {
    return should_fail(FAULT_ARENA, "arena_copy") ? ARENA_FAILURE(arena)
                                                  : real_arena_copy(arena, data, bytes);
}

WRAP(char *, arena_strdup, struct arena *arena, const char *text) {
    return should_fail(FAULT_ARENA, "arena_strdup") ? ARENA_FAILURE(arena)
                                                    : real_arena_strdup(arena, text);
}

WRAP(char *, arena_printf, struct arena *arena, const char *format, ...) {
    AUTO_FREE char *text = NULL;
    va_list arguments;

    if (should_fail(FAULT_ARENA, "arena_printf"))
        return ARENA_FAILURE(arena);
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    return real_arena_strdup(arena, text);
}
