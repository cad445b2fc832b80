#include "ops/core/scan.h"

#include "kernels/scan.h"
#include "ops/core/pad.h"
#include "ops/core/reduce.h"

enum {
    BLOCK = 1024
};

static struct value *scan_rows(struct builder *b, uint32_t opcode, struct value *x, bool exclusive);

/* Scans each block, and takes in the totals of the blocks before it. */
static struct value *scan_long_rows(struct builder *b, uint32_t opcode, struct value *x,
                                    bool exclusive) {
    int64_t length = x->shape.dims[x->shape.rank - 1];
    int64_t rows = value_count(x) / length;
    int64_t count = (int64_t)ceil_div(length, BLOCK);
    struct value *flat = reshape(b, widen_halves(b, x), SHAPE(rows, length));
    struct value *blocks =
        reshape(b, pad_axis(b, flat, 1, 0, count * BLOCK - length), SHAPE(rows, count, BLOCK));

    struct value *totals =
        reduce(b, opcode == OP_ADD ? REDUCE_SUM : REDUCE_PRODUCT, blocks, axis_bit(2));
    struct value *before = unsqueeze(b, scan_rows(b, opcode, squeeze(b, totals, 2), true), 2);
    blocks = cast(b, binary(b, opcode, before, scan_rows(b, opcode, blocks, exclusive)), x->dtype);
    flat = reshape(b, blocks, SHAPE(rows, count * BLOCK));
    return reshape(b, slice(b, flat, 1, 0, length), x->shape);
}

static struct value *scan_rows(struct builder *b, uint32_t opcode, struct value *x,
                               bool exclusive) {
    struct scan_attributes attributes = {opcode, exclusive};

    if (x->shape.dims[x->shape.rank - 1] > SCAN_ROW_MAX)
        return scan_long_rows(b, opcode, x, exclusive);
    return kernel_value(b, &scan_kernel, &attributes, sizeof attributes, VALUES(x), x->dtype,
                        x->shape);
}

struct value *cumulate(struct builder *b, uint32_t opcode, struct value *x, int axis,
                       bool exclusive) {
    int last = x->shape.rank - 1;

    if (value_count(x) == 0)
        return x;
    return move_axis(b, scan_rows(b, opcode, move_axis(b, x, axis, last), exclusive), last, axis);
}
