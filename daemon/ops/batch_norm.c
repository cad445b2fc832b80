/* BatchNormalization. With constant statistics it is x * scale + shift, which the compiler folds
 * into the convolution before it. */
#include "ops/core/op.h"
#include "ops/core/reduce.h"

enum {
    INPUT_SCALE = 1,
    INPUT_BIAS,
    INPUT_MEAN,
    INPUT_VARIANCE
};

/* One number a channel, or before opset 9 one for each element of a sample. */
static struct value *statistic(struct builder *b, size_t index, const struct value *x) {
    struct value *given = cast(b, input(b, index), x->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32);
    struct shape shape = x->shape;
    int channel_axis = MIN(shape.rank - 1, 1);

    for (int axis = 0; axis < shape.rank; axis++)
        if (axis == 0 || (axis > channel_axis && int_attribute(b, "spatial", 1)))
            shape.dims[axis] = 1;
    return reshape(b, given, shape);
}

static struct value *scale_for(struct builder *b, struct value *x, struct value *variance) {
    struct value *padded = with_number(b, OP_ADD, variance, float_attribute(b, "epsilon", 1e-5F));

    return divide(b, statistic(b, INPUT_SCALE, x), unary(b, OP_SQRT, padded));
}

static void set_running(struct builder *b, size_t output, size_t index, struct value *current) {
    double momentum = float_attribute(b, "momentum", 0.9F);
    struct value *old = input(b, index);
    struct value *next = add(b, with_number(b, OP_MUL, statistic(b, index, input(b, 0)), momentum),
                             with_number(b, OP_MUL, current, 1 - momentum));

    if (wants_output(b, output))
        set_output(b, output, cast(b, reshape(b, next, old->shape), old->dtype));
}

static struct value *train(struct builder *b, struct value *x) {
    struct value *wide = widen_halves(b, x);
    uint32_t axes = axis_range(0, x->shape.rank) & ~axis_bit(1);
    struct value *mean = reduce(b, REDUCE_MEAN, wide, axes);
    struct value *centred = subtract(b, wide, mean);
    struct value *variance = reduce(b, REDUCE_MEAN, multiply(b, centred, centred), axes);
    struct value *scaled = multiply(b, centred, scale_for(b, x, variance));

    set_running(b, 1, INPUT_MEAN, mean);
    set_running(b, 2, INPUT_VARIANCE, variance);
    return cast(b, add(b, scaled, statistic(b, INPUT_BIAS, x)), x->dtype);
}

static struct value *batch_normalization(struct builder *b) {
    struct value *x = input(b, 0);

    expect_rank(b, x, "the input", 1, LIMIT_RANK);
    expect_float(b, x, "the input");
    if (int_attribute(b, "training_mode", 0))
        return train(b, x);

    struct value *scale = scale_for(b, x, statistic(b, INPUT_VARIANCE, x));
    struct value *shift =
        subtract(b, statistic(b, INPUT_BIAS, x), multiply(b, statistic(b, INPUT_MEAN, x), scale));
    return add(b, multiply(b, x, cast(b, scale, x->dtype)), cast(b, shift, x->dtype));
}

static const char *old_training(const struct node *node) {
    for (size_t i = 1; i < node->output_count; i++)
        if (node->outputs[i] != NO_SYMBOL)
            return "training outputs before opset 14";
    return NULL;
}

/* clang-format off */
OP_FAMILY(batch_norm,
    {"BatchNormalization", 1, 5, 5, batch_normalization, .unsupported = old_training,
     .note = "training mode from opset 14 on"},
    {"BatchNormalization", 14, 5, 5, batch_normalization},
);
/* clang-format on */
