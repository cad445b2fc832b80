#pragma once

#include "ops/core/builder.h"

enum sort_order {
    SORT_ASCENDING,
    SORT_DESCENDING
};

/* int32, shaped like x with `count` on `axis`: the positions of the first `count` elements along
 * that axis in the given order. Equal elements keep their order, and NaN is the largest number. */
struct value *sorted_positions(struct builder *b, struct value *x, int axis, int64_t count,
                               enum sort_order order);
