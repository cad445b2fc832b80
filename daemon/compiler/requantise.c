/* What is quantised only to be dequantised again stays a float: the whole number that the byte
 * would hold, less its zero point. A layer's two roundings and its residual then fit one program.
 */
#include <math.h>

#include "compiler/passes.h"
#include "ops/core/product.h"

/* Between this and its reciprocal, dividing a scale by another neither overflows nor vanishes. */
#define SCALE_MAX 1e12

/* NaN unless it is one whole number. */
static double whole_number(const struct value *value) {
    union scalar number;

    return is_uniform(value, &number) && number.f == floor(number.f) ? number.f : NAN;
}

struct rounding {
    struct value *rounded;
    double shift, low, high;
};

/* Whether x is min(max(round(y) + shift, low), high). */
static bool find_rounding(const struct value *x, struct rounding *ret) {
    if (x->dtype != DTYPE_F32 || !value_is_op(x, OP_MIN) || !value_is_op(x->inputs[0], OP_MAX))
        return false;
    *ret = (struct rounding){x->inputs[0]->inputs[0], 0, whole_number(x->inputs[0]->inputs[1]),
                             whole_number(x->inputs[1])};
    if (value_is_op(ret->rounded, OP_ADD)) {
        ret->shift = whole_number(ret->rounded->inputs[1]);
        ret->rounded = ret->rounded->inputs[0];
    }
    return value_is_op(ret->rounded, OP_ROUND) && fabs(ret->shift) <= UINT8_MAX &&
           ret->low >= INT8_MIN && ret->high <= UINT8_MAX && ret->low <= ret->high;
}

static struct value *skip_byte(const struct value *widened) {
    const struct value *byte = widened->inputs[0];
    struct rounding rounding;

    if (!value_is_op(byte, OP_CAST) || byte->use_count != 1 ||
        !find_rounding(byte->inputs[0], &rounding))
        return NULL;
    bool fits = byte->dtype == DTYPE_U8 ? rounding.low >= 0
                                        : byte->dtype == DTYPE_I8 && rounding.high <= INT8_MAX;
    return fits ? byte->inputs[0] : NULL;
}

/* A product's whole sums and their bias need not meet as integers. */
static struct value *skip_integers(struct builder *b, const struct value *sum) {
    if (!value_is_op(sum, OP_ADD) || sum->dtype != DTYPE_I32 || !sum->inputs[1]->folded ||
        !value_is_op(sum->inputs[0], OP_CAST))
        return NULL;

    struct value *rounded = sum->inputs[0]->inputs[0];
    if (rounded->dtype != DTYPE_F32 || !value_is_op(rounded, OP_ROUND) ||
        !is_product(rounded->inputs[0]))
        return NULL;
    return add(b, rounded, cast(b, sum->inputs[1], DTYPE_F32));
}

static bool is_scaled_term(const struct value *term) {
    return term->folded || (value_is_op(term, OP_MUL) && term->inputs[1]->folded);
}

static struct value *divided_term(struct builder *b, struct value *term, struct value *scale) {
    if (term->folded)
        return binary(b, OP_DIV_EXACT, term, scale);
    return multiply(b, term->inputs[0], divided_term(b, term->inputs[1], scale));
}

/* Such a sum has been rounded in a way of our own, so an exact quotient would add nothing but
 * twenty instructions. Its constants are divided instead, as ONNX Runtime's fused operators do. */
static struct value *divide_constants(struct builder *b, struct value *sum, struct value *scale) {
    union scalar number;

    if (!value_is_op(sum, OP_ADD) || sum->folded || sum->use_count != 1 ||
        !is_scaled_term(sum->inputs[0]) || !is_scaled_term(sum->inputs[1]) ||
        !is_uniform(scale, &number) || !(number.f > 1 / SCALE_MAX && number.f < SCALE_MAX))
        return NULL;
    return add(b, divided_term(b, sum->inputs[0], scale), divided_term(b, sum->inputs[1], scale));
}

struct value *requantise(struct builder *b, struct value *value) {
    struct rounding rounding;

    if (value->dtype != DTYPE_F32)
        return NULL;
    if (value_is_op(value, OP_CAST))
        return skip_byte(value) ?: skip_integers(b, value->inputs[0]);
    if (value_is_op(value, OP_DIV_EXACT))
        return divide_constants(b, value->inputs[0], value->inputs[1]);
    if (!value_is_op(value, OP_SUB) || !find_rounding(value->inputs[0], &rounding) ||
        whole_number(value->inputs[1]) != rounding.shift)
        return NULL;
    return clamp(b, rounding.rounded, rounding.low - rounding.shift,
                 rounding.high - rounding.shift);
}
