/* Reductions, running totals, and the pools over whole pictures. */
#include <math.h>

#include "ops/core/op.h"
#include "ops/core/reduce.h"
#include "ops/core/scan.h"

/* Numbered on from those that the kernel has. */
enum {
    REDUCE_L1 = REDUCE_ARGMAX + 1,
    REDUCE_L2,
    REDUCE_SUM_SQUARE,
    REDUCE_LOG_SUM,
    REDUCE_LOG_SUM_EXP,
};

static struct value *as_real(struct builder *b, struct value *x) {
    if (dtype_is_float(x->dtype))
        return widen_halves(b, x);
    return cast(b, x, caps_have(b->caps, FEATURE_F64) ? DTYPE_F64 : DTYPE_F32);
}

static struct value *sum_of_squares(struct builder *b, struct value *x, uint32_t axes) {
    return reduce(b, REDUCE_SUM, multiply(b, x, x), axes);
}

/* Shifted by the largest element, unless that is infinite. */
static struct value *log_sum_exp(struct builder *b, struct value *x, uint32_t axes) {
    struct value *peak = reduce(b, REDUCE_MAX, x, axes);
    struct value *is_finite = with_number(b, OP_LESS, unary(b, OP_ABS, peak), INFINITY);
    struct value *shift = where(b, is_finite, peak, number(b, x->dtype, 0));
    struct value *total = reduce(b, REDUCE_SUM, unary(b, OP_EXP, subtract(b, x, shift)), axes);

    return add(b, unary(b, OP_LOG, total), shift);
}

static struct value *reduce_as(struct builder *b, uint32_t kind, struct value *x, uint32_t axes) {
    switch (kind) {
    case REDUCE_L1:
        return reduce(b, REDUCE_SUM, unary(b, OP_ABS, x), axes);
    case REDUCE_L2:
        return unary(b, OP_SQRT, sum_of_squares(b, as_real(b, x), axes));
    case REDUCE_SUM_SQUARE:
        return sum_of_squares(b, x, axes);
    case REDUCE_LOG_SUM:
        return unary(b, OP_LOG, reduce(b, REDUCE_SUM, as_real(b, x), axes));
    case REDUCE_LOG_SUM_EXP:
        return log_sum_exp(b, as_real(b, x), axes);
    default:
        return reduce(b, kind, x, axes);
    }
}

/* Engines disagree on what other numbers mean. */
static bool flag(struct builder *b, const char *name, bool fallback) {
    int64_t value = int_attribute(b, name, fallback);

    if (value != 0 && value != 1)
        fail_invalid(b, "the attribute '%s' is neither 0 nor 1", name);
    return value;
}

static struct value *kept_or_dropped(struct builder *b, struct value *result, uint32_t axes) {
    return flag(b, "keepdims", true) ? result : drop_axes(b, result, axes);
}

static struct value *reduction(struct builder *b) {
    struct value *x = input(b, 0);
    struct ints listed = ints_input_or_attribute(b, 1, "axes");
    uint32_t axes = checked_axes(b, listed, x->shape.rank);

    if (listed.count == 0 && !flag(b, "noop_with_empty_axes", false))
        axes = axis_range(0, x->shape.rank);
    return kept_or_dropped(b, cast(b, reduce_as(b, op_variant(b), x, axes), x->dtype), axes);
}

static struct value *reversed_if(struct builder *b, bool condition, struct value *x, int axis) {
    return condition ? reversed(b, x, axis) : x;
}

static struct value *running_total(struct builder *b) {
    struct value *x = input(b, 0);
    int axis = checked_axis(b, known_int(b, input(b, 1)), x->shape.rank);
    bool reverse = int_attribute(b, "reverse", 0) != 0;

    x = cumulate(b, op_variant(b), reversed_if(b, reverse, x, axis), axis,
                 int_attribute(b, "exclusive", 0) != 0);
    return reversed_if(b, reverse, x, axis);
}

static struct value *extreme_position(struct builder *b) {
    struct value *x = input(b, 0);
    int axis = checked_axis(b, int_attribute(b, "axis", 0), x->shape.rank);
    int64_t size = x->shape.dims[axis];
    bool last = int_attribute(b, "select_last_index", 0) != 0;

    struct value *position =
        reduce(b, op_variant(b), reversed_if(b, last, x, axis), axis_bit(axis));
    if (last)
        position = subtract(b, integer(b, DTYPE_I32, size - 1), position);
    return kept_or_dropped(b, cast(b, position, DTYPE_I64), axis_bit(axis));
}

static uint32_t spatial_axes(struct builder *b, const struct value *x) {
    expect_rank(b, x, "the input", 2, LIMIT_RANK);
    expect_float(b, x, "the input");
    return axis_range(2, x->shape.rank);
}

static struct value *global_pool(struct builder *b) {
    return reduce(b, op_variant(b), input(b, 0), spatial_axes(b, input(b, 0)));
}

static struct value *global_lp_pool(struct builder *b) {
    struct value *x = input(b, 0);
    uint32_t axes = spatial_axes(b, x);
    double p = opset(b) < 2 ? float_attribute(b, "p", 2) : (double)int_attribute(b, "p", 2);

    if (!(p > 0))
        fail_invalid(b, "p is %g, expected a positive number", p);
    if (p == 2)
        return cast(b, reduce_as(b, REDUCE_L2, x, axes), x->dtype);
    struct value *powers = with_number(b, OP_POW, unary(b, OP_ABS, widen_halves(b, x)), p);
    return cast(b, with_number(b, OP_POW, reduce(b, REDUCE_SUM, powers, axes), 1 / p), x->dtype);
}

#define REDUCTION(name, kind) \
    { name, 1, 1, 2, reduction, .variant = (kind), .deciding_inputs = 1 << 1 }

/* clang-format off */
OP_FAMILY(reduction,
    {"ArgMax", 1, 1, 1, extreme_position, .variant = REDUCE_ARGMAX},
    {"ArgMin", 1, 1, 1, extreme_position, .variant = REDUCE_ARGMIN},
    {"CumProd", 26, 2, 2, running_total, .variant = OP_MUL},
    {"CumSum", 11, 2, 2, running_total, .variant = OP_ADD},
    {"GlobalAveragePool", 1, 1, 1, global_pool, .variant = REDUCE_MEAN},
    {"GlobalLpPool", 1, 1, 1, global_lp_pool},
    {"GlobalMaxPool", 1, 1, 1, global_pool, .variant = REDUCE_MAX},
    REDUCTION("ReduceL1", REDUCE_L1),
    REDUCTION("ReduceL2", REDUCE_L2),
    REDUCTION("ReduceLogSum", REDUCE_LOG_SUM),
    REDUCTION("ReduceLogSumExp", REDUCE_LOG_SUM_EXP),
    REDUCTION("ReduceMax", REDUCE_MAX),
    REDUCTION("ReduceMean", REDUCE_MEAN),
    REDUCTION("ReduceMin", REDUCE_MIN),
    REDUCTION("ReduceProd", REDUCE_PRODUCT),
    REDUCTION("ReduceSum", REDUCE_SUM),
    REDUCTION("ReduceSumSquare", REDUCE_SUM_SQUARE),
);
/* clang-format on */
