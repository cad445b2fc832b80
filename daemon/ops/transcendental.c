/* Trigonometric and hyperbolic functions and their inverses, in forms that neither cancel near
 * zero nor overflow before their result does. */
#include <math.h>

#include "ops/core/op.h"
#include "ops/core/reduce.h"

/* From here on x * x + 1 is x * x, even in doubles. */
#define LARGE 1e9

static struct value *argument(struct builder *b) {
    expect_float(b, input(b, 0), "the input");
    return widen_halves(b, input(b, 0));
}

static struct value *result(struct builder *b, struct value *y) {
    return cast(b, y, input(b, 0)->dtype);
}

static struct value *odd_result(struct builder *b, struct value *magnitude) {
    struct value *negative = is_negative(b, argument(b));

    return result(b, where(b, negative, unary(b, OP_NEG, magnitude), magnitude));
}

static struct value *one_minus(struct builder *b, struct value *x) {
    return subtract(b, number(b, x->dtype, 1), x);
}

static struct value *one_plus(struct builder *b, struct value *x) {
    return with_number(b, OP_ADD, x, 1);
}

static struct value *single_step(struct builder *b) {
    struct value *x = input(b, 0);

    /* The Erf of opset 9 takes integers too. */
    return result(b, unary(b, op_variant(b), dtype_is_float(x->dtype) ? x : cast(b, x, DTYPE_F32)));
}

static struct value *tangent(struct builder *b) {
    struct value *x = argument(b);

    return result(b, divide(b, unary(b, OP_SIN, x), unary(b, OP_COS, x)));
}

static struct value *arc_sine(struct builder *b) {
    struct value *x = argument(b);
    struct value *cosine = unary(b, OP_SQRT, multiply(b, one_minus(b, x), one_plus(b, x)));

    return result(b, unary(b, OP_ATAN, divide(b, x, cosine)));
}

static struct value *arc_cosine(struct builder *b) {
    struct value *x = argument(b);
    struct value *half_tangent = unary(b, OP_SQRT, divide(b, one_minus(b, x), one_plus(b, x)));

    return result(b, with_number(b, OP_MUL, unary(b, OP_ATAN, half_tangent), 2));
}

static struct value *half_magnitude(struct builder *b) {
    return with_number(b, OP_MUL, unary(b, OP_ABS, argument(b)), 0.5);
}

/* With r = exp(|x| / 2): (r - 1 / r) / 2 * (r + 1 / r). */
static struct value *hyperbolic_sine(struct builder *b) {
    struct value *growth = unary(b, OP_EXPM1, half_magnitude(b));
    struct value *root = one_plus(b, growth);
    struct value *inverse = divide(b, number(b, root->dtype, 1), root);
    struct value *half_sine = multiply(b, growth, affine(b, inverse, 0.5, 0.5));

    return odd_result(b, multiply(b, half_sine, add(b, root, inverse)));
}

static struct value *hyperbolic_cosine(struct builder *b) {
    struct value *x = unary(b, OP_ABS, argument(b));
    struct value *rising = unary(b, OP_EXP, with_number(b, OP_SUB, x, M_LN2));

    return result(b, add(b, rising, divide(b, number(b, x->dtype, 0.25), rising)));
}

/* log(1 + excess), where that is about log(2x) for a large x. */
static struct value *log_of_about_double(struct builder *b, struct value *x, struct value *excess) {
    struct value *is_small = with_number(b, OP_LESS, x, LARGE);
    struct value *far = with_number(b, OP_ADD, unary(b, OP_LOG, x), M_LN2);

    return where(b, is_small, unary(b, OP_LOG1P, excess), far);
}

static struct value *area_sine(struct builder *b) {
    struct value *x = unary(b, OP_ABS, argument(b));
    struct value *square = multiply(b, x, x);
    struct value *bend = divide(b, square, one_plus(b, unary(b, OP_SQRT, one_plus(b, square))));

    return odd_result(b, log_of_about_double(b, x, add(b, x, bend)));
}

static struct value *area_cosine(struct builder *b) {
    struct value *x = argument(b);
    struct value *above = with_number(b, OP_SUB, x, 1);
    struct value *sine = multiply(b, unary(b, OP_SQRT, above), unary(b, OP_SQRT, one_plus(b, x)));

    return result(b, log_of_about_double(b, x, add(b, above, sine)));
}

static struct value *area_tangent(struct builder *b) {
    struct value *x = argument(b);
    struct value *difference =
        subtract(b, unary(b, OP_LOG1P, x), unary(b, OP_LOG1P, unary(b, OP_NEG, x)));

    return result(b, with_number(b, OP_MUL, difference, 0.5));
}

/* clang-format off */
OP_FAMILY(transcendental,
    {"Acos", 7, 1, 1, arc_cosine},
    {"Acosh", 9, 1, 1, area_cosine},
    {"Asin", 7, 1, 1, arc_sine},
    {"Asinh", 9, 1, 1, area_sine},
    {"Atan", 7, 1, 1, single_step, .variant = OP_ATAN},
    {"Atanh", 9, 1, 1, area_tangent},
    {"Cos", 7, 1, 1, single_step, .variant = OP_COS},
    {"Cosh", 9, 1, 1, hyperbolic_cosine},
    {"Erf", 9, 1, 1, single_step, .variant = OP_ERF},
    {"Sin", 7, 1, 1, single_step, .variant = OP_SIN},
    {"Sinh", 9, 1, 1, hyperbolic_sine},
    {"Tan", 7, 1, 1, tangent},
);
/* clang-format on */
