/* Operators that read a tensor at indices. */
#include <inttypes.h>

#include "ops/core/gather.h"
#include "ops/core/op.h"

static struct value *gather_axis(struct builder *b) {
    struct value *x = input(b, 0);

    return gather(b, x, input(b, 1), checked_axis(b, int_attribute(b, "axis", 0), x->shape.rank));
}

/* clang-format off */
OP_FAMILY(indexing,
    {"Gather", 1, 2, 2, gather_axis},
);
/* clang-format on */
