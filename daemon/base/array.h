/* Growing arrays. A zeroed one is empty. With a NULL arena the items are on the heap, and the
 * owner calls free() on `items`. */
#pragma once

#include <string.h>

#include "base/arena.h"

#define ARRAY(type)             \
    struct {                    \
        typeof(type) *items;    \
        size_t count, capacity; \
    }

#define ARRAY_FOREACH(item, array)                                                              \
    for (__auto_type item = (array)->items; (item) && (item) < (array)->items + (array)->count; \
         (item)++)

/* False, with the array unchanged, when memory runs out. */
#define ARRAY_PUSH(arena, array, ...)                                                  \
    ({                                                                                 \
        bool pushed_ = (array)->count < (array)->capacity ||                           \
                       array_grow(arena, (void **)&(array)->items, &(array)->capacity, \
                                  sizeof(typeof(*(array)->items)));                    \
        if (pushed_)                                                                   \
            (array)->items[(array)->count++] = (__VA_ARGS__);                          \
        pushed_;                                                                       \
    })

static inline bool array_grow(struct arena *arena, void **items, size_t *capacity, size_t size) {
    size_t larger = MAX(*capacity * 2, 8);
    void *moved = arena ? arena_alloc(arena, larger, size) : reallocarray(*items, larger, size);

    if (!moved)
        return false;
    if (arena && *items)
        memcpy(moved, *items, *capacity * size);
    *items = moved;
    *capacity = larger;
    return true;
}
