/* Chooses a step's tokens: the penalty, the temperature, the k likeliest, and of those the
 * likeliest that make up p. */
#include "compiler/step.h"
#include "ops/core/gather.h"
#include "ops/core/reduce.h"
#include "ops/core/scan.h"
#include "ops/core/scatter.h"
#include "ops/core/sort.h"

static struct value *penalise(struct builder *b, const struct step_trace *step,
                              struct value *logits) {
    struct value *history =
        slice(b, step->controls, 1, CONTROL_WORDS + step->step.tokens, step->step.history);
    struct value *penalty = step_control(b, step, CONTROL_PENALTY);
    struct value *lowered =
        where(b, is_negative(b, logits), multiply(b, logits, penalty), divide(b, logits, penalty));

    return where(b, is_negative(b, inverse_indices(b, history, 1, value_columns(logits))), logits,
                 lowered);
}

static struct value *count_true(struct builder *b, struct value *conditions) {
    return reduce(b, REDUCE_SUM, cast(b, conditions, DTYPE_I32), axis_bit(1));
}

/* Which of the sorted logits is drawn. */
static struct value *draw(struct builder *b, const struct step_trace *step, struct value *sorted) {
    int64_t count = value_columns(sorted);
    struct value *lead = subtract(b, sorted, slice(b, sorted, 1, 0, 1));
    struct value *weights =
        where(b, binary(b, OP_LESS, iota(b, count), step_control(b, step, CONTROL_TOP_K)),
              unary(b, OP_EXP, divide(b, lead, step_control(b, step, CONTROL_TEMPERATURE))),
              number(b, DTYPE_F32, 0));
    struct value *totals = cumulate(b, OP_ADD, weights, 1, false);
    struct value *enough =
        multiply(b, slice(b, totals, 1, count - 1, 1), step_control(b, step, CONTROL_TOP_P));
    /* Sums that are taken in parallel may differ in their last bit even where nothing is added. */
    struct value *weighs = binary(b, OP_LESS, number(b, DTYPE_F32, 0), weights);
    struct value *last =
        binary(b, OP_MIN, count_true(b, binary(b, OP_LESS, totals, enough)),
               with_number(b, OP_MAX, with_number(b, OP_SUB, count_true(b, weighs), 1), 0));
    struct value *mark =
        multiply(b, gather_elements(b, totals, last, 1), step_control(b, step, CONTROL_DRAW));

    return binary(b, OP_MIN, count_true(b, binary(b, OP_LESS_EQUAL, totals, mark)), last);
}

struct value *sample_tokens(struct builder *b, const struct step_trace *step,
                            struct value *logits) {
    int64_t vocabulary = value_columns(logits);

    logits = cast(b, logits, DTYPE_F32);
    if (step->step.history > 0)
        logits = penalise(b, step, logits);
    if (step->step.sampler == SAMPLER_GREEDY)
        return reduce(b, REDUCE_ARGMAX, logits, axis_bit(1));

    int64_t count =
        step->step.sampler == SAMPLER_FEW ? MIN(vocabulary, SAMPLER_FEW_TOKENS) : vocabulary;
    struct value *order = sorted_positions(b, logits, 1, count, SORT_DESCENDING);
    return gather_elements(b, order, draw(b, step, gather_elements(b, logits, order, 1)), 1);
}

/* A few comparisons join the dispatch that has made the tokens, where a sum would be another. */
static struct value *is_among(struct builder *b, struct value *tokens, struct value *listed) {
    if (value_columns(listed) > FEW_STOP_TOKENS)
        return binary(b, OP_LESS, integer(b, DTYPE_I32, 0),
                      count_true(b, binary(b, OP_EQUAL, tokens, listed)));

    struct value *found = binary(b, OP_EQUAL, tokens, slice(b, listed, 1, 0, 1));
    for (int64_t i = 1; i < value_columns(listed); i++)
        found = binary(b, OP_OR, found, binary(b, OP_EQUAL, tokens, slice(b, listed, 1, i, 1)));
    return found;
}

struct value *mark_stop_tokens(struct builder *b, const struct step_trace *step,
                               struct value *tokens) {
    struct value *stops =
        slice(b, step->controls, 1, CONTROL_WORDS + step->step.tokens + step->step.history,
              step->step.stops);

    return where(b, is_among(b, tokens, stops), subtract(b, integer(b, DTYPE_I32, -1), tokens),
                 tokens);
}
