/* Integers that grow evenly along each axis. Exporters build masks and positions from ranges, and
 * seeing through those keeps them from being computed element by element. */
#pragma once

#include "ops/core/builder.h"

struct progression {
    struct view view; /* has no storage: each element is its own address */
    int64_t least, most;
};

/* Whether x is known to be such int32 or int64 numbers, all within 31 bits. */
bool as_progression(const struct value *x, struct progression *ret);
