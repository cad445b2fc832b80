#include "onnx/names.h"

#include <xxhash.h>

#include "base/clock.h"

/* Seeded, so that no file can be made whose names all collide. */
#define HASH_FUNCTION(key, length, hash) \
    ((hash) = (unsigned)XXH3_64bits_withSeed(key, length, names->seed))
#define uthash_malloc(size) arena_alloc(arena, 1, size)
#define uthash_free(pointer, size)
#include <uthash.h>

/* Each inlined call has two tables of a few names. */
#undef HASH_INITIAL_NUM_BUCKETS
#undef HASH_INITIAL_NUM_BUCKETS_LOG2
#define HASH_INITIAL_NUM_BUCKETS_LOG2 1U
#define HASH_INITIAL_NUM_BUCKETS (1U << HASH_INITIAL_NUM_BUCKETS_LOG2)

struct name_entry {
    uint64_t value;
    UT_hash_handle hh;
};

uint64_t *names_find(const struct names *names, const char *name) {
    struct name_entry *entry;

    HASH_FIND_STR(names->entries, name, entry);
    return entry ? &entry->value : NULL;
}

void names_add(struct names *names, struct arena *arena, const char *name, uint64_t value) {
    struct name_entry *entry = ARENA_NEW(arena, struct name_entry, 1);

    if (!names->entries)
        names->seed = clock_ns();
    entry->value = value;
    HASH_ADD_KEYPTR(hh, names->entries, name, strlen(name), entry);
}
