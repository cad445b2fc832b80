/* Activation functions. Each is a chain short enough to fuse into the kernel before it. */
#include <math.h>

#include "ops/core/op.h"

static struct value *if_negative(struct builder *b, struct value *x, struct value *then,
                                 struct value *otherwise) {
    return where(b, is_negative(b, x), then, otherwise);
}

static struct value *relu(struct builder *b) {
    return with_number(b, OP_MAX, input(b, 0), 0);
}

static struct value *leaky_relu(struct builder *b) {
    struct value *x = input(b, 0);

    return if_negative(b, x, with_number(b, OP_MUL, x, float_attribute(b, "alpha", 0.01F)), x);
}

static struct value *prelu(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *slope = input(b, 1);

    /* Before opset 7 a vector of slopes runs over the channels. */
    if (opset(b) < 7 && slope->shape.rank == 1 && x->shape.rank > 1)
        slope = along_axis(b, slope, 1, x->shape.rank);
    return if_negative(b, x, multiply(b, x, broadcast(b, slope, x->shape)), x);
}

static struct value *thresholded_relu(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *threshold = number(b, x->dtype, float_attribute(b, "alpha", 1));

    return where(b, binary(b, OP_LESS, threshold, x), x, number(b, x->dtype, 0));
}

static struct value *clip_bound(struct builder *b, size_t index, const char *name) {
    const struct attribute *attribute = find_attribute(b, name, ATTRIBUTE_FLOAT);
    struct value *bound = nonempty_input(b, index);

    if (attribute)
        return number(b, input(b, 0)->dtype, attribute->floats[0]);
    return bound ? reshape(b, bound, SHAPE_SCALAR) : NULL;
}

static struct value *clip(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *low = clip_bound(b, 1, "min");
    struct value *high = clip_bound(b, 2, "max");

    if (low)
        x = binary(b, OP_MAX, x, low);
    return high ? binary(b, OP_MIN, x, high) : x;
}

static struct value *single_step(struct builder *b) {
    return unary(b, op_variant(b), input(b, 0));
}

static struct value *hard_sigmoid(struct builder *b) {
    double alpha = float_attribute(b, "alpha", 0.2F);

    return clamp(b, affine(b, input(b, 0), alpha, float_attribute(b, "beta", 0.5)), 0, 1);
}

static struct value *hard_swish(struct builder *b) {
    struct value *x = input(b, 0);

    return multiply(b, x, clamp(b, affine(b, x, 1.0 / 6, 0.5), 0, 1));
}

static struct value *swish(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *scaled = with_number(b, OP_MUL, x, float_attribute(b, "alpha", 1));

    return multiply(b, x, unary(b, OP_SIGMOID, scaled));
}

static struct value *swiglu(struct builder *b) {
    expect_shape(b, input(b, 1), "B", input(b, 0)->shape);
    return multiply(b, swish(b), input(b, 1));
}

static struct value *exponential_unit(struct builder *b, double alpha, double divisor) {
    struct value *x = input(b, 0);
    struct value *curve = unary(b, OP_EXPM1, with_number(b, OP_DIV, x, divisor));

    return if_negative(b, x, with_number(b, OP_MUL, curve, alpha), x);
}

static struct value *elu(struct builder *b) {
    return exponential_unit(b, float_attribute(b, "alpha", 1), 1);
}

static struct value *celu(struct builder *b) {
    double alpha = float_attribute(b, "alpha", 1);

    return exponential_unit(b, alpha, alpha);
}

static struct value *selu(struct builder *b) {
    bool first = opset(b) < 6;
    double alpha = float_attribute(b, "alpha", first ? 1.6732F : 1.67326319217681884765625);
    double gamma = float_attribute(b, "gamma", first ? 1.0507F : 1.05070102214813232421875);

    return with_number(b, OP_MUL, exponential_unit(b, alpha, 1), gamma);
}

/* max(x, 0) + log(1 + exp(-|x|)), which cannot overflow. */
static struct value *softplus(struct builder *b) {
    struct value *decay = unary(b, OP_EXP, unary(b, OP_NEG, unary(b, OP_ABS, input(b, 0))));

    return add(b, relu(b), unary(b, OP_LOG1P, decay));
}

static struct value *mish(struct builder *b) {
    return multiply(b, input(b, 0), unary(b, OP_TANH, softplus(b)));
}

static struct value *softsign(struct builder *b) {
    struct value *x = input(b, 0);

    return divide(b, x, with_number(b, OP_ADD, unary(b, OP_ABS, x), 1));
}

static struct value *gelu(struct builder *b) {
    struct value *x = input(b, 0);

    if (choice_attribute(b, "approximate", CHOICES("none", "tanh")) == 0) {
        struct value *curve = unary(b, OP_ERF, with_number(b, OP_MUL, x, M_SQRT1_2));
        return multiply(b, with_number(b, OP_MUL, x, 0.5), with_number(b, OP_ADD, curve, 1));
    }

    /* (1 + tanh(t)) / 2 is sigmoid(2t). */
    double scale = 2 * sqrt(M_2_PI);
    struct value *slope = affine(b, multiply(b, x, x), scale * 0.044715, scale);
    return multiply(b, x, unary(b, OP_SIGMOID, multiply(b, x, slope)));
}

static struct value *shrink(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *wide = dtype_is_float(x->dtype) ? x : cast(b, x, DTYPE_F32);
    double bias = float_attribute(b, "bias", 0);
    struct value *limit = number(b, wide->dtype, float_attribute(b, "lambd", 0.5));
    struct value *above = where(b, binary(b, OP_LESS, limit, wide),
                                with_number(b, OP_SUB, wide, bias), number(b, wide->dtype, 0));
    struct value *is_below = binary(b, OP_LESS, wide, unary(b, OP_NEG, limit));

    return cast(b, where(b, is_below, with_number(b, OP_ADD, wide, bias), above), x->dtype);
}

/* clang-format off */
OP_FAMILY(activation,
    {"Celu", 12, 1, 1, celu},
    {"Clip", 1, 1, 3, clip},
    {"Elu", 1, 1, 1, elu},
    {"Gelu", 20, 1, 1, gelu},
    {"HardSigmoid", 1, 1, 1, hard_sigmoid},
    {"HardSwish", 14, 1, 1, hard_swish},
    {"LeakyRelu", 1, 1, 1, leaky_relu},
    {"Mish", 18, 1, 1, mish},
    {"PRelu", 1, 2, 2, prelu},
    {"Relu", 1, 1, 1, relu},
    {"Selu", 1, 1, 1, selu},
    {"Shrink", 9, 1, 1, shrink},
    {"Sigmoid", 1, 1, 1, single_step, .variant = OP_SIGMOID},
    {"Softplus", 1, 1, 1, softplus},
    {"Softsign", 1, 1, 1, softsign},
    {"SwiGLU", 28, 2, 2, swiglu},
    {"Swish", 24, 1, 1, swish},
    {"Tanh", 1, 1, 1, single_step, .variant = OP_TANH},
    {"ThresholdedRelu", 10, 1, 1, thresholded_relu},
);
/* clang-format on */
