#include "tune/table.h"

#include <math.h>
#include <xxhash.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* The product of the ratios of two sizes, axis by axis, past which one's winner is a worse guess
 * for the other than its default. */
#define FARTHEST_RATIO 1.5F

struct entry {
    struct tuned tuned;
    float log_size[3];
};

/* The results that differ only in their global size. It is known by a hash alone, since a collision
 * could do no more than suggest a variant, which the compiler checks. */
struct group {
    uint64_t id;
    ARRAY(struct entry) entries;
    UT_hash_handle hh;
};

static uint64_t group_id(const struct tuning_key *key) {
    uint64_t family = XXH3_64bits_withSeed(key->family, strlen(key->family), key->family_hash);

    return XXH3_64bits_withSeed(key->detail, strlen(key->detail), family);
}

uint64_t tuning_key_hash(const struct tuning_key *key) {
    return XXH3_64bits_withSeed(key->global_size, sizeof key->global_size, group_id(key));
}

static struct group *find_group(const struct table *table, uint64_t id) {
    struct group *group;

    HASH_FIND(hh, table->groups, &id, sizeof id, group);
    return group;
}

static struct group *add_group(struct table *table, uint64_t id) {
    struct group *group = calloc(1, sizeof *group);

    if (!group)
        return NULL;
    group->id = id;
    HASH_ADD(hh, table->groups, id, sizeof id, group);
    if (!group->hh.tbl)
        free(TAKE(group));
    return group;
}

static struct entry *find_exact(const struct group *group, const uint32_t global_size[3]) {
    ARRAY_FOREACH (entry, &group->entries)
        if (memcmp(entry->tuned.global_size, global_size, sizeof entry->tuned.global_size) == 0)
            return entry;
    return NULL;
}

static void take_logarithms(const uint32_t size[3], float ret[3]) {
    for (int axis = 0; axis < 3; axis++)
        ret[axis] = log2f((float)MAX(size[axis], 1));
}

void table_clear(struct table *table) {
    struct group *group = table->groups;

    HASH_CLEAR(hh, table->groups);
    while (group) {
        struct group *next = group->hh.next;
        free(group->entries.items);
        free(group);
        group = next;
    }
    table->count = 0;
}

int table_put(struct table *table, const struct tuning_key *key, const struct variant *variant,
              enum effort effort, struct error *err) {
    uint64_t id = group_id(key);
    struct group *group = find_group(table, id);
    struct entry entry = {.tuned = {.effort = effort, .variant = *variant}};

    if (!group)
        group = add_group(table, id);
    if (!group)
        return error_no_memory(err);
    memcpy(entry.tuned.global_size, key->global_size, sizeof key->global_size);
    take_logarithms(key->global_size, entry.log_size);

    struct entry *known = find_exact(group, key->global_size);
    if (known) {
        *known = entry;
        return 0;
    }
    if (!ARRAY_PUSH(NULL, &group->entries, entry))
        return error_no_memory(err);
    table->count++;
    return 0;
}

enum match table_find(const struct table *table, const struct tuning_key *key, struct tuned *ret) {
    const struct group *group = find_group(table, group_id(key));
    enum match match = MATCH_NONE;
    float least = log2f(FARTHEST_RATIO);
    float wanted[3];

    if (!group || group->entries.count == 0)
        return MATCH_NONE;

    const struct entry *exact = find_exact(group, key->global_size);
    if (exact) {
        *ret = exact->tuned;
        return MATCH_EXACT;
    }
    take_logarithms(key->global_size, wanted);
    ARRAY_FOREACH (entry, &group->entries) {
        float distance = 0;
        for (int axis = 0; axis < 3; axis++)
            distance += fabsf(entry->log_size[axis] - wanted[axis]);
        if (distance < least) {
            least = distance;
            match = MATCH_NEAREST;
            *ret = entry->tuned;
        }
    }
    return match;
}
