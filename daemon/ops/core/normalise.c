#include "ops/core/normalise.h"

struct value *mean_square(struct builder *b, struct value *x, uint32_t axes) {
    return reduce(b, REDUCE_MEAN, multiply(b, x, x), axes);
}

struct value *inverse_rms(struct builder *b, struct value *x, uint32_t axes, double epsilon) {
    struct value *padded = with_number(b, OP_ADD, mean_square(b, x, axes), epsilon);

    return divide(b, number(b, x->dtype, 1), unary(b, OP_SQRT, padded));
}

struct value *centred(struct builder *b, struct value *x, uint32_t axes) {
    return subtract(b, x, reduce(b, REDUCE_MEAN, x, axes));
}

static struct value *by_reductions(struct builder *b, uint32_t kind, struct value *x, uint32_t axes,
                                   double epsilon) {
    if (kind == NORMALISE_STANDARD)
        x = centred(b, x, axes);
    if (kind >= NORMALISE_STANDARD)
        return multiply(b, x, inverse_rms(b, x, axes, epsilon));

    struct value *shifted = subtract(b, x, reduce(b, REDUCE_MAX, x, axes));
    struct value *weights = unary(b, OP_EXP, shifted);
    struct value *total = reduce(b, REDUCE_SUM, weights, axes);
    if (kind == NORMALISE_SOFTMAX)
        return divide(b, weights, total);
    return subtract(b, shifted, unary(b, OP_LOG, total));
}

/* The only one of the axes that is longer than one, or -1. */
static int row_axis(const struct value *x, uint32_t axes) {
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] == 1)
            axes &= ~axis_bit(axis);
    return __builtin_popcount(axes) == 1 ? __builtin_ctz(axes) : -1;
}

bool normalises_at_once(const struct value *x, uint32_t axes) {
    int axis = row_axis(x, axes);

    return x->dtype != DTYPE_F64 && axis >= 0 && x->shape.dims[axis] <= NORMALISE_ROW_MAX;
}

static const struct kernel *family_for(uint32_t kind) {
    if (kind == NORMALISE_SOFTMAX)
        return &softmax_kernel;
    return kind == NORMALISE_LOG_SOFTMAX ? &log_softmax_kernel : &normalise_kernel;
}

struct value *normalise(struct builder *b, uint32_t kind, struct value *x, uint32_t axes,
                        double epsilon) {
    if (!dtype_is_float(x->dtype))
        fail_invalid(b, "the input is %s, expected a floating-point type", dtype_name(x->dtype));
    if (!normalises_at_once(x, axes))
        return cast(b, by_reductions(b, kind, widen_halves(b, x), axes, epsilon), x->dtype);

    struct normalise_attributes attributes = {kind, (float)epsilon};
    int axis = row_axis(x, axes);
    int last = x->shape.rank - 1;
    struct value *rows = move_axis(b, before_widening(x), axis, last);
    rows = kernel_value(b, family_for(kind), &attributes, sizeof attributes, VALUES(rows), x->dtype,
                        rows->shape);
    return move_axis(b, rows, last, axis);
}
