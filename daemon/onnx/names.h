/* A table from names to numbers. A zeroed one is empty. */
#pragma once

#include "base/arena.h"

struct names {
    struct name_entry *entries;
    uint64_t seed;
};

/* NULL when the name is absent. */
uint64_t *names_find(const struct names *names, const char *name);

/* The name must be absent and outlive the table. The arena must have a failure handler. */
void names_add(struct names *names, struct arena *arena, const char *name, uint64_t value);
