/* Finds softmax(queries x keys) x values and replaces it by one kernel. Between the two products
 * may stand reshapes, casts between halves and floats, and
 *
 *     before the softmax   positive scales, added masks, selections and lower bounds
 *     after it             where(isnan(w), 0, w), PyTorch's guard for rows that see no key
 *
 * Scales on the queries and keys are taken in too, which leaves both as plain views. A scale for
 * each head moves to the queries, and heads of a size that the kernel does not take are padded. */
#include <float.h>
#include <math.h>

#include "compiler/bands.h"
#include "compiler/passes.h"
#include "compiler/relative_bias.h"
#include "kernels/attention.h"
#include "kernels/convolution.h"
#include "ops/core/normalise.h"
#include "ops/core/pad.h"

enum {
    SCORE_STEPS_MAX = 8,
    OPERAND_STEPS_MAX = 8,
    /* Of a head's size: what every shader takes, and what the matrix units do. */
    HEAD_MULTIPLE = 4,
    PADDED_HEAD_MULTIPLE = 8,
};

/* Adding a score to a mask below this leaves the mask. */
#define ABSORBING_MASK (-1e30)

/* An operation on the scores, which are its input number `through`. */
struct step {
    const struct value *value;
    uint32_t through;
};

struct pattern {
    struct value *product; /* of the queries and the keys */
    struct value *factors; /* of the product, each for all keys; or NULL */
    int step_count;
    struct step steps[SCORE_STEPS_MAX]; /* from the softmax back */
    struct value *operands[3];          /* queries, keys, values */
    double scale;
    bool guarded;
};

/* What the steps make of the scaled scores. */
struct masking {
    struct value *mask;
    bool replaces;
    struct key_bounds bounds;
};

static bool is_single_or_half(const struct value *value) {
    return value->dtype == DTYPE_F32 || value->dtype == DTYPE_F16;
}

static int64_t from_end(const struct value *value, int position) {
    return value->shape.rank < position ? 0 : value->shape.dims[value->shape.rank - position];
}

static bool keeps_elements(const struct value *value) {
    return value->kind == VALUE_RESHAPE ||
           (value_is_op(value, OP_CAST) && is_single_or_half(value->inputs[0]));
}

static double uniform_or_nan(const struct value *value) {
    union scalar number;

    return is_uniform(value, &number) ? number.f : NAN;
}

/* The positive number that `value` multiplies its input `through` by, or 0. */
static double factor_of(const struct value *value, uint32_t through) {
    double factor = 0;

    if (value_is_op(value, OP_MUL))
        factor = uniform_or_nan(value->inputs[1 - through]);
    else if (value_is_op(value, OP_DIV) && through == 0)
        factor = 1 / uniform_or_nan(value->inputs[1]);
    return isfinite(factor) && factor > 0 ? factor : 0;
}

/* is_nan() compares a float's bits, less the sign, with those of infinity. */
static bool is_nan_test(const struct value *test, struct value *x) {
    if (!value_is_op(test, OP_LESS) || !is_number(test->inputs[0], 0xff << 23) ||
        !value_is_op(test->inputs[1], OP_AND) || !is_number(test->inputs[1]->inputs[1], INT32_MAX))
        return false;
    const struct value *bits = test->inputs[1]->inputs[0];
    return value_is_op(bits, OP_BITCAST) &&
           before_float_casts(bits->inputs[0]) == before_float_casts(x);
}

/* The scores that `weights` is the softmax of, or NULL. Weights that others read stay. */
static struct value *find_softmax(struct value *weights, struct pattern *found) {
    int64_t keys = from_end(weights, 1);
    uint32_t own_uses = 1;

    for (int i = 0; i < SCORE_STEPS_MAX && weights->use_count <= own_uses; i++) {
        if (keeps_elements(weights)) {
            weights = weights->inputs[0];
        } else if (value_is_op(weights, OP_SELECT) && is_number(weights->inputs[1], 0) &&
                   is_nan_test(weights->inputs[0], weights->inputs[2])) {
            weights = weights->inputs[2];
            found->guarded = true;
            own_uses = 2;
        } else if (from_end(weights, 1) != keys) {
            return NULL;
        } else {
            return value_is_kernel(weights, &softmax_kernel) ? weights->inputs[0]
                                                             : spelt_softmax_input(weights);
        }
    }
    return NULL;
}

static bool may_carry_scores(const struct value *value, uint32_t through) {
    if (keeps_elements(value) || value_is_op(value, OP_ADD) || factor_of(value, through) > 0)
        return true;
    if (value_is_op(value, OP_SUB))
        return through == 0;
    if (value_is_op(value, OP_MAX))
        return uniform_or_nan(value->inputs[1 - through]) <= ABSORBING_MASK;
    return value_is_op(value, OP_SELECT) && through > 0 &&
           uniform_or_nan(value->inputs[3 - through]) < 0;
}

/* The product that `scores` multiplies by a tensor with one column, or NULL. */
static struct value *before_factors(const struct value *scores, struct value **ret_factors) {
    for (int i = 0; i < 2 && value_is_op(scores, OP_MUL); i++) {
        struct value *factors = value_without_broadcast(scores->inputs[1 - i]);
        if (value_is_kernel(scores->inputs[i], &matmul_kernel) && value_count(factors) > 1 &&
            value_columns(factors) == 1) {
            *ret_factors = factors;
            return scores->inputs[i];
        }
    }
    return NULL;
}

static bool find_product(struct value *scores, struct pattern *found, int depth) {
    if (!is_single_or_half(scores) || scores->folded)
        return false;
    found->product =
        value_is_kernel(scores, &matmul_kernel) ? scores : before_factors(scores, &found->factors);
    found->step_count = depth;
    if (found->product)
        return true;
    for (uint32_t i = 0; i < MIN(scores->input_count, 3) && depth < SCORE_STEPS_MAX; i++) {
        found->steps[depth] = (struct step){scores, i};
        if (may_carry_scores(scores, i) && find_product(scores->inputs[i], found, depth + 1))
            return true;
    }
    return false;
}

/* The same views of the value before its positive scales, which go into `scale`. */
static struct value *without_scales(struct builder *b, struct value *x, double *scale, int depth) {
    if (depth == OPERAND_STEPS_MAX || x->folded)
        return x;
    for (uint32_t i = 0; i < 2; i++) {
        if (factor_of(x, i) > 0) {
            *scale *= factor_of(x, i);
            return without_scales(b, x->inputs[i], scale, depth + 1);
        }
    }
    if (!value_is_view(x) || x->kind == VALUE_SLICE)
        return x;

    struct value *source = without_scales(b, x->inputs[0], scale, depth + 1);
    if (source == x->inputs[0])
        return x;
    if (x->kind == VALUE_PERMUTE)
        return permute(b, source, x->axes);
    return x->kind == VALUE_RESHAPE ? reshape(b, source, x->shape) : broadcast(b, source, x->shape);
}

/* The mask or condition of a step, or NULL. */
static struct value *tensor_of(const struct step *step) {
    if (value_is_op(step->value, OP_SELECT))
        return step->value->inputs[0];
    bool adds = value_is_op(step->value, OP_ADD) || value_is_op(step->value, OP_SUB);
    return adds ? step->value->inputs[1 - step->through] : NULL;
}

/* Whether seeing the scores in this shape would spell out the repeats of a mask. */
static bool expands_masks(struct builder *b, const struct pattern *found, struct shape shape) {
    for (int i = 0; i < found->step_count; i++) {
        struct value *tensor = tensor_of(&found->steps[i]);
        if (tensor && tensor->kind == VALUE_BROADCAST &&
            reshape(b, tensor, shape)->kind != VALUE_BROADCAST)
            return true;
    }
    return false;
}

static struct shape with_matrix(struct shape shape, int64_t rows, int64_t columns) {
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

static int64_t batch_count(const struct shape *shape) {
    return shape_span(shape, 0, shape->rank - 2);
}

static int long_axes(const struct shape *shape) {
    int count = 0;

    for (int axis = 0; axis < shape->rank; axis++)
        count += shape->dims[axis] > 1;
    return count;
}

/* The shape that an operand had before its batch and head axes became one. */
static struct shape before_merging(const struct value *operand) {
    if (operand->kind == VALUE_RESHAPE)
        return operand->inputs[0]->shape;
    if (operand->kind != VALUE_PERMUTE || operand->shape.rank != 3 ||
        operand->inputs[0]->kind != VALUE_RESHAPE)
        return operand->shape;

    /* [length, batch, heads * size] seen as [length, batch * heads, size], and transposed. */
    const int64_t *dims = operand->shape.dims;
    int64_t heads = MAX(from_end(operand->inputs[0]->inputs[0], 1) / dims[2], 1);
    return SHAPE(dims[0] / heads, heads, dims[1], dims[2]);
}

/* Strides cannot always express merged batch and head axes. So the scores take the most finely
 * divided batch axes that any tensor around them has. */
static struct shape choose_shape(struct builder *b, const struct pattern *found) {
    const struct value *product = found->product;
    struct shape candidates[4 + SCORE_STEPS_MAX] = {product->shape};
    struct shape best = product->shape;
    int count = 1;
    int best_merit = 0;

    for (int i = 0; i < 3; i++)
        candidates[count++] = before_merging(found->operands[i]);
    for (int i = 0; i < found->step_count; i++)
        candidates[count++] = found->steps[i].value->shape;

    for (const struct shape *like = candidates; like < candidates + count; like++) {
        if (like->rank < 2 || batch_count(like) != batch_count(&product->shape))
            continue;
        struct shape shape = with_matrix(*like, from_end(product, 2), from_end(product, 1));
        if (best_merit > 0 && shape_equal(&shape, &best))
            continue;
        int merit = 1 + long_axes(&shape) + (expands_masks(b, found, shape) ? 0 : LIMIT_RANK);
        if (merit > best_merit) {
            best = shape;
            best_merit = merit;
        }
    }
    return best;
}

static bool hides_for_good(const struct step *step) {
    return uniform_or_nan(step->value->inputs[3 - step->through]) == -INFINITY;
}

/* Whether a key that step `i` hides for good stays so. */
static bool stays_hidden(const struct pattern *found, int i) {
    while (i-- > 0)
        if (value_is_op(found->steps[i].value, OP_MAX) ||
            (value_is_op(found->steps[i].value, OP_SELECT) && !hides_for_good(&found->steps[i])))
            return false;
    return true;
}

static bool take_selection(struct builder *b, struct masking *masking, const struct step *step,
                           struct value *condition) {
    double hidden = uniform_or_nan(step->value->inputs[3 - step->through]);
    struct value *shown = masking->mask ? masking->mask : number(b, DTYPE_F32, 0);
    struct value *other = number(b, DTYPE_F32, hidden);

    if (masking->mask && !masking->replaces && hidden > ABSORBING_MASK)
        return false;
    masking->replaces |= !masking->mask;
    masking->mask =
        step->through == 1 ? where(b, condition, shown, other) : where(b, condition, other, shown);
    return true;
}

/* Whether every selection before step `end` hides with a number that may as well be added. */
static bool selections_absorb(const struct pattern *found, int end) {
    double factor = 1;

    for (const struct step *step = found->steps + end; step < found->steps + found->step_count;
         step++) {
        if (factor_of(step->value, step->through) > 0)
            factor *= factor_of(step->value, step->through);
        if (value_is_op(step->value, OP_SELECT) &&
            factor * uniform_or_nan(step->value->inputs[3 - step->through]) > ABSORBING_MASK)
            return false;
    }
    return true;
}

/* Folds step `i` into the scale and the mask. False if the kernel cannot express the result. */
static bool take_step(struct builder *b, struct pattern *found, int i, struct shape shape,
                      struct masking *masking) {
    const struct step *step = &found->steps[i];
    struct value *tensor = tensor_of(step) ? reshape(b, tensor_of(step), shape) : NULL;
    double factor = factor_of(step->value, step->through);

    if (value_is_op(step->value, OP_SELECT)) {
        if (step->through == 1 && hides_for_good(step) && stays_hidden(found, i))
            tensor = bounds_from_condition(b, tensor, &masking->bounds);
        return !tensor || take_selection(b, masking, step, tensor);
    }
    if (tensor) {
        tensor = widen_halves(b, tensor);
        if (value_is_op(step->value, OP_SUB))
            tensor = unary(b, OP_NEG, tensor);
        if (masking->replaces && !selections_absorb(found, i))
            return false;
        masking->mask = masking->mask ? add(b, masking->mask, tensor) : tensor;
        masking->replaces = false;
    } else if (factor > 0) {
        found->scale *= factor;
        if (masking->mask)
            masking->mask = with_number(b, OP_MUL, masking->mask, factor);
    } else if (value_is_op(step->value, OP_MAX) && masking->mask) {
        masking->mask = with_number(b, OP_MAX, masking->mask,
                                    uniform_or_nan(step->value->inputs[1 - step->through]));
    }
    return true;
}

static int64_t padded_size(int64_t size) {
    return size % HEAD_MULTIPLE == 0 ? size : (int64_t)round_up(size, PADDED_HEAD_MULTIPLE);
}

static struct value *with_padded_heads(struct builder *b, struct value *x) {
    return pad_axis(b, x, x->shape.rank - 1, 0, padded_size(from_end(x, 1)) - from_end(x, 1));
}

/* Returns the mask input. */
static struct value *take_mask(struct builder *b, struct masking *masking, struct shape scores,
                               enum attention_bias *ret_bias) {
    struct value *bias =
        masking->replaces ? NULL : relative_bias(b, masking->mask, scores, ret_bias);

    if (bias)
        return bias;
    masking->mask = bounds_from_band(b, masking->mask, scores, &masking->bounds);
    bounds_from_mask(b, masking->mask, scores, &masking->bounds);
    return broadcast(b, before_widening(value_without_broadcast(masking->mask)), scores);
}

static struct value *build(struct builder *b, struct pattern *found, const struct value *result) {
    struct shape shape = choose_shape(b, found);
    struct masking masking = {0};
    struct value *inputs[5];
    size_t count = 3;

    for (int i = found->step_count; i-- > 0;)
        if (!take_step(b, found, i, shape, &masking))
            return NULL;
    if (!(found->scale >= FLT_MIN && found->scale <= FLT_MAX / 2))
        return NULL;

    for (int i = 0; i < 3; i++) {
        struct value *operand = found->operands[i];
        inputs[i] = with_padded_heads(
            b, reshape(b, operand, with_matrix(shape, from_end(operand, 2), from_end(operand, 1))));
    }
    bool masked = masking.mask && !is_number(masking.mask, 0);
    enum attention_bias bias = BIAS_NONE;
    if (masked)
        inputs[count++] = take_mask(b, &masking, shape, &bias);
    if (masking.bounds.ends) {
        struct value *tails =
            subtract(b, integer(b, DTYPE_I32, from_end(found->product, 1)), masking.bounds.ends);
        inputs[count++] = broadcast(b, tails, with_matrix(shape, from_end(result, 2), 1));
    }

    struct attention_attributes attributes = {(float)found->scale,   masked && masking.replaces,
                                              found->guarded,        masking.bounds.ends != NULL,
                                              masking.bounds.window, bias};
    shape = with_matrix(shape, from_end(result, 2), from_end(inputs[2], 1));
    struct value *attended = kernel_value(b, &attention_kernel, &attributes, sizeof attributes,
                                          inputs, count, result->dtype, shape);
    return reshape(b, slice(b, attended, shape.rank - 1, 0, from_end(result, 1)), result->shape);
}

struct value *fuse_attention(struct builder *b, struct value *value) {
    if (!value_is_kernel(value, &matmul_kernel) || !is_single_or_half(value))
        return NULL;

    struct pattern found = {.scale = 1};
    struct value *weights = value->inputs[0];
    struct value *scores = find_softmax(weights, &found);
    if (!scores || !find_product(scores, &found, 0))
        return NULL;

    struct value *const *factors = found.product->inputs;
    int64_t key_size = padded_size(from_end(factors[0], 1));
    int64_t value_size = padded_size(from_end(value, 1));
    bool is_padded = key_size != from_end(factors[0], 1) || value_size != from_end(value, 1);
    /* With few scores to a head, padding moves more than storing them does. */
    if (is_padded && MIN(from_end(weights, 1), from_end(weights, 2)) < MAX(key_size, value_size))
        return NULL;
    if (from_end(found.product, 1) != from_end(weights, 1) ||
        from_end(found.product, 2) != from_end(weights, 2) ||
        !attention_supports(b->caps, from_end(weights, 1), key_size, value_size))
        return NULL;
    if (attention_is_better_apart(b->caps, &weights->shape, key_size, value_size))
        return NULL;

    int last = value->shape.rank - 1;
    found.operands[0] = without_scales(b, factors[0], &found.scale, 0);
    if (found.factors)
        found.operands[0] = multiply(b, found.operands[0], found.factors);
    found.operands[1] = without_scales(b, factors[1], &found.scale, 0);
    found.operands[2] = move_axis(b, value->inputs[1], last, last - 1);
    return build(b, &found, value);
}
