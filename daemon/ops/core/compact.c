#include "ops/core/compact.h"

#include "ops/core/op.h"
#include "ops/core/reduce.h"
#include "ops/core/scan.h"
#include "ops/core/scatter.h"

static struct value *ones_where(struct builder *b, struct value *flags) {
    return cast(b, cast(b, flags, DTYPE_BOOL), DTYPE_I32);
}

struct value *flags_before(struct builder *b, struct value *flags) {
    return cumulate(b, OP_ADD, ones_where(b, flags), 0, true);
}

/* Set flag number i is the last element with i flags before it. */
struct value *true_positions(struct builder *b, struct value *flags) {
    int64_t size = value_count(flags);

    flags = reshape(b, flags, SHAPE(size));
    int64_t count = known_int(b, reduce(b, REDUCE_SUM, ones_where(b, flags), axis_bit(0)));
    if (count == size)
        return iota(b, size);
    return slice(b, inverse_indices(b, flags_before(b, flags), 0, count + 1), 0, 0, count);
}
