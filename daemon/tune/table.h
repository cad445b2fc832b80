/* Tuned results in memory, indexed for the compiler's questions. Not locked. */
#pragma once

#include "plan/choices.h"

struct tuned {
    uint32_t global_size[3];
    enum effort effort;
    struct variant variant;
};

/* Zeroed, it is empty. */
struct table {
    struct group *groups;
    size_t count;
};

void table_clear(struct table *table);
/* Replaces the result with the same key. */
int table_put(struct table *table, const struct tuning_key *key, const struct variant *variant,
              enum effort effort, struct error *err);
/* As `struct choices` describes it; nearness is the distance between the logarithms of the sizes.
 */
enum match table_find(const struct table *table, const struct tuning_key *key, struct tuned *ret);

/* Equal for equal keys. */
uint64_t tuning_key_hash(const struct tuning_key *key);
