#include "ops/core/heads.h"

#include <inttypes.h>
#include <math.h>

#include "kernels/attention.h"
#include "ops/core/normalise.h"
#include "ops/core/product.h"

struct value *split_heads(struct builder *b, struct value *x, const char *heads_attribute) {
    const int64_t *dims = x->shape.dims;
    int64_t heads = int_attribute(b, heads_attribute, 0);

    expect_rank(b, x, "an input", 3, 4);
    expect_float(b, x, "an input");
    if (x->shape.rank == 4)
        return x;
    if (heads < 1 || dims[2] % heads != 0)
        fail_invalid(b, "%s is %" PRId64 ", which does not divide the last axis of %s",
                     heads_attribute, heads, SHAPE_TEXT(&x->shape));
    return move_axis(b, reshape(b, x, SHAPE(dims[0], dims[1], heads, dims[2] / heads)), 2, 1);
}

struct value *join_heads(struct builder *b, struct value *x, int rank) {
    const int64_t *dims = x->shape.dims;

    if (rank == 4)
        return x;
    return reshape(b, move_axis(b, x, 1, 2), SHAPE(dims[0], dims[2], dims[1] * dims[3]));
}

static struct value *spread_angles(struct builder *b, struct value *angles, int axis,
                                   struct shape shape) {
    return broadcast(b, unsqueeze(b, unsqueeze(b, with_rank(b, angles, 3), 1), axis), shape);
}

/* The signs go with the sines, which all layers share. */
struct value *rotate_pairs(struct builder *b, struct value *members, struct value *cosines,
                           struct value *sines, int axis) {
    static const float signs[] = {-1, 1};
    struct value *sign =
        along_axis(b, literal(b, DTYPE_F32, SHAPE(2), signs), axis, members->shape.rank);

    return add(
        b, multiply(b, members, cosines),
        multiply(b, reversed(b, members, axis), multiply(b, sines, cast(b, sign, members->dtype))));
}

struct value *rotate_heads(struct builder *b, struct value *x, struct value *cosines,
                           struct value *sines, bool interleaved) {
    int64_t pairs = value_columns(cosines);
    int64_t width = x->shape.dims[3];
    int axis = interleaved ? 4 : 3;
    struct shape shape = x->shape;

    if (2 * pairs > width)
        fail_invalid(b, "cannot rotate %" PRId64 " pairs in a head of %" PRId64, pairs, width);
    expect_shape(b, sines, "the table of sines", cosines->shape);
    shape.dims[3] = pairs;
    shape = shape_with_axis(b, shape, axis, 2);

    struct value *turned = slice(b, x, 3, 0, 2 * pairs);
    struct value *rotated =
        rotate_pairs(b, reshape(b, turned, shape), spread_angles(b, cosines, axis, shape),
                     spread_angles(b, sines, axis, shape), axis);
    return concat(
        b, VALUES(reshape(b, rotated, turned->shape), slice(b, x, 3, 2 * pairs, width - 2 * pairs)),
        3);
}

struct shape shape_of_scores(struct builder *b, const struct value *query, const struct value *key,
                             const struct value *value) {
    struct shape shape = query->shape;
    int64_t groups = key->shape.dims[1];

    shape.dims[3] = key->shape.dims[2];
    if (groups < 1 || shape.dims[1] % groups != 0)
        fail(b, ERROR_INVALID_ARGUMENT,
             "%" PRId64 " query heads cannot share %" PRId64 " key heads", shape.dims[1], groups);
    expect_shape(b, key, "the key, by heads,",
                 SHAPE(shape.dims[0], groups, shape.dims[3], query->shape.dims[3]));
    expect_shape(b, value, "the value, by heads,",
                 SHAPE(shape.dims[0], groups, shape.dims[3], value->shape.dims[3]));
    return shape;
}

/* Heads that share their keys get an axis of their own, along which the keys are broadcast. */
struct value *head_scores(struct builder *b, struct value *query, struct value *key) {
    int64_t groups = key->shape.dims[1];
    struct shape grouped = shape_with_axis(b, query->shape, 1, groups);

    key = move_axis(b, key, 3, 2);
    if (groups == query->shape.dims[1])
        return matmul(b, query, key);
    grouped.dims[2] /= groups;
    return matmul(b, reshape(b, query, grouped), unsqueeze(b, key, 2));
}

struct value *like_scores(struct builder *b, struct value *x, struct shape shape,
                          const struct value *scores) {
    return reshape(b, broadcast(b, x, shape), scores->shape);
}

struct value *weigh_values(struct builder *b, struct value *weights, struct value *value) {
    value = cast(b, value, weights->dtype);
    if (weights->shape.rank == 4)
        return matmul(b, weights, value);

    struct value *grouped = matmul(b, weights, unsqueeze(b, value, 2));
    const int64_t *dims = grouped->shape.dims;
    return reshape(b, grouped, SHAPE(dims[0], dims[1] * dims[2], dims[3], dims[4]));
}

static struct value *softmax_with_sinks(struct builder *b, struct value *scores,
                                        struct value *sinks, struct shape shape) {
    int last = scores->shape.rank - 1;
    struct shape column = scores->shape;

    shape.dims[3] = column.dims[last] = 1;
    sinks = reshape(b, broadcast(b, cast(b, sinks, scores->dtype), shape), column);
    return slice(b, softmax(b, concat(b, VALUES(scores, sinks), last), last), last, 0,
                 value_columns(scores));
}

struct attended attend(struct builder *b, const struct attending *attending) {
    struct value *query = attending->query;
    struct shape shape = shape_of_scores(b, query, attending->key, attending->value);
    double scale =
        attending->scale != 0 ? attending->scale : 1 / sqrt((double)value_columns(query));
    double cap = attending->cap;
    struct value *scores =
        with_number(b, OP_MUL, widen_halves(b, head_scores(b, query, attending->key)), scale);

    if (cap > 0)
        scores = affine(b, unary(b, OP_TANH, with_number(b, OP_DIV, scores, cap)), cap, 0);
    if (attending->bias)
        scores =
            add(b, scores, like_scores(b, cast(b, attending->bias, scores->dtype), shape, scores));
    if (attending->visible)
        scores = where(b, like_scores(b, attending->visible, shape, scores), scores,
                       number(b, scores->dtype, -INFINITY));

    struct value *weights = attending->sinks
                                ? softmax_with_sinks(b, scores, attending->sinks, shape)
                                : softmax(b, scores, scores->shape.rank - 1);
    weights = cast(b, weights, query->dtype);
    return (struct attended){
        .result = join_heads(b, weigh_values(b, weights, attending->value), 3),
        .scores = reshape(b, cast(b, scores, query->dtype), shape),
        .weights = reshape(b, weights, shape),
    };
}

/* To the batch, the groups and the heads of a group. */
static struct value *for_each_head(struct builder *b, struct value *x, struct shape heads) {
    x = unsqueeze(b, x, 2);
    heads.dims[3] = x->shape.dims[3];
    heads.dims[4] = x->shape.dims[4];
    return broadcast(b, x, heads);
}

struct value *attend_in_step(struct builder *b, const struct attending_step *step) {
    const int64_t *dims = step->past_key->shape.dims;
    int64_t width = dims[3];
    int64_t own = value_columns(step->packed) - 2 * dims[1] * width;
    struct shape shape = SHAPE(dims[0], dims[1], own / (dims[1] * width), 1, width);
    struct value *newest = reshape(b, slice(b, step->packed, 2, own, 2 * dims[1] * width),
                                   SHAPE(dims[0], 2, dims[1], width));
    struct value *inputs[] = {
        reshape(b, slice(b, step->packed, 2, 0, own), shape),
        for_each_head(b, step->past_key, shape),
        for_each_head(b, step->past_value, shape),
        for_each_head(b, subtract(b, integer(b, DTYPE_I32, dims[2]), step->end), shape),
        for_each_head(b, unsqueeze(b, concat(b, VALUES(step->cosines, step->sines), 2), 1), shape),
        for_each_head(b, move_axis(b, newest, 1, 2), shape),
    };
    struct attention_attributes attributes = {
        .scale = (float)(step->scale != 0 ? step->scale : 1 / sqrt((double)width)),
        .bounded = true,
        .window = (uint32_t)step->window,
    };

    return reshape(b,
                   kernel_value(b, &step_attention_kernel, &attributes, sizeof attributes, inputs,
                                COUNT_OF(inputs), step->packed->dtype, shape),
                   SHAPE(dims[0], 1, own));
}
