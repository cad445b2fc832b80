/* The two classification losses. */
#include "ops/core/gather.h"
#include "ops/core/normalise.h"
#include "ops/core/op.h"

enum loss_reduction {
    LOSS_MEAN,
    LOSS_SUM,
    LOSS_NONE
};

static struct value *scores_input(struct builder *b) {
    struct value *scores = input(b, 0);

    expect_rank(b, scores, "the scores", 2, LIMIT_RANK);
    expect_float(b, scores, "the input");
    expect_shape(b, input(b, 1), "the tensor of labels", shape_without_axis(scores->shape, 1));
    return widen_halves(b, scores);
}

static struct value *is_ignored(struct builder *b, struct value *labels) {
    const struct attribute *index = find_attribute(b, "ignore_index", ATTRIBUTE_INT);

    if (!index)
        return number(b, DTYPE_BOOL, 0);
    return binary(b, OP_EQUAL, cast(b, labels, DTYPE_I64), integer(b, DTYPE_I64, index->ints[0]));
}

static struct value *label_weights(struct builder *b, struct value *labels, enum dtype dtype) {
    struct value *weights = optional_input(b, 2);

    if (!weights)
        return filled(b, dtype, labels->shape, 1);
    weights = reshape(b, cast(b, weights, dtype), SHAPE(input(b, 0)->shape.dims[1]));
    return gather(b, weights, labels, 0);
}

static struct value *loss_of(struct builder *b, struct value *log_chances) {
    int reduction = choice_attribute(b, "reduction", CHOICES("mean", "sum", "none"));
    struct value *zero = number(b, log_chances->dtype, 0);
    struct value *ignored = is_ignored(b, input(b, 1));
    struct value *labels = where(b, ignored, integer(b, input(b, 1)->dtype, 0), input(b, 1));
    struct value *weights = label_weights(b, labels, log_chances->dtype);
    struct value *picked =
        squeeze(b, gather_elements(b, log_chances, unsqueeze(b, labels, 1), 1), 1);
    struct value *loss = where(b, ignored, zero, unary(b, OP_NEG, multiply(b, picked, weights)));
    uint32_t all = axis_range(0, loss->shape.rank);

    if (reduction != LOSS_NONE)
        loss = reduce(b, REDUCE_SUM, loss, all);
    if (reduction == LOSS_MEAN)
        loss = divide(b, loss, reduce(b, REDUCE_SUM, where(b, ignored, zero, weights), all));
    return cast(b, reduction == LOSS_NONE ? loss : drop_axes(b, loss, all), input(b, 0)->dtype);
}

static struct value *negative_log_likelihood(struct builder *b) {
    return loss_of(b, scores_input(b));
}

static struct value *softmax_cross_entropy(struct builder *b) {
    struct value *log_chances =
        normalise(b, NORMALISE_LOG_SOFTMAX, scores_input(b), axis_bit(1), 0);

    if (wants_output(b, 1))
        set_output(b, 1, cast(b, log_chances, input(b, 0)->dtype));
    return loss_of(b, log_chances);
}

/* clang-format off */
OP_FAMILY(loss,
    {"NegativeLogLikelihoodLoss", 12, 2, 3, negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, softmax_cross_entropy},
);
/* clang-format on */
