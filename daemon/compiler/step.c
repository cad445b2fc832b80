/* Traces a decoder's step: makes the model's inputs from the controls and the caches, and from its
 * outputs the caches' new rows and the next token. */
#include "compiler/step.h"

#include "kernels/append.h"
#include "ops/core/gather.h"
#include "ops/core/scatter.h"
#include "ops/core/trace.h"

struct value *step_control(struct builder *b, const struct step_trace *step,
                           enum control_word control) {
    struct value *word = slice(b, step->controls, 1, control, 1);

    return control < CONTROL_TEMPERATURE
               ? word
               : elementwise(b, OP_BITCAST, DTYPE_F32, (struct value *[]){word, NULL, NULL});
}

static struct value **input_of(struct builder *b, size_t index) {
    return &b->trace->symbols[b->trace->model->graph->inputs[index]];
}

static void give(struct builder *b, const struct step_trace *step, enum decoder_input role,
                 struct value *value) {
    const struct model *model = b->trace->model;
    size_t index = step->decoder.inputs[role];

    if (index != NO_PORT)
        *input_of(b, index) =
            cast(b, value,
                 model->symbols.items[model->graph->inputs[index]].declaration->dtype ?: DTYPE_I64);
}

static struct value *by_sequence(struct builder *b, struct value *column) {
    return reshape(b, column, SHAPE(column->shape.dims[0], 1, 1, 1));
}

static struct value *make_mask(struct builder *b, const struct step_trace *step) {
    struct value *key = with_rank(b, iota(b, step->capacity), 2);

    if (step->decoder.use == CACHE_EXACT)
        return filled(b, DTYPE_BOOL, SHAPE(1, step->step.past + step->step.tokens), 1);
    if (step->decoder.use == CACHE_PADDED)
        return binary(b, OP_LESS_EQUAL, step->spare, key);
    return binary(b, OP_LESS, key, with_number(b, OP_ADD, step->past, step->step.tokens));
}

/* attend_to_caches() takes this gather away again, where attention is all that reads it. */
static struct value *show_cache(struct builder *b, const struct step_trace *step,
                                struct value *cache) {
    int64_t rows = step->capacity - step->step.tokens;

    if (step->decoder.use == CACHE_SHARED)
        return cache;
    if (step->decoder.use != CACHE_PADDED)
        return slice(b, cache, 2, 0, step->decoder.use == CACHE_STATIC ? rows : step->step.past);

    struct value *row =
        subtract(b, along_axis(b, iota(b, rows), 2, 4), by_sequence(b, step->spare));
    return gather_elements(b, cache, with_number(b, OP_MAX, row, 0), 2);
}

static void take_caches(struct builder *b, struct step_trace *step) {
    step->caches = ARENA_NEW(b->arena, struct value *, step->decoder.caches.count);
    step->shown = ARENA_NEW(b->arena, struct value *, step->decoder.caches.count);
    for (size_t i = 0; i < step->decoder.caches.count; i++) {
        const struct decoder_cache *cache = &step->decoder.caches.items[i];
        step->caches[i] = step->shown[i] = *input_of(b, cache->input);
        *(cache->is_cross ? &step->cross_capacity : &step->capacity) =
            step->caches[i]->shape.dims[2];
    }
}

/* The branch for a past reads only the shape of the encoder's result. */
static void give_encoded(struct builder *b, const struct step_trace *step) {
    struct value **encoded = input_of(b, step->decoder.inputs[DECODER_ENCODED]);
    struct shape shape = (*encoded)->shape;

    if (step->decoder.use != CACHE_STATIC) {
        give(b, step, DECODER_ENCODED_MASK, filled(b, DTYPE_BOOL, SHAPE(1, shape.dims[1]), 1));
        return;
    }
    *encoded = broadcast(b, *encoded, SHAPE(step->sequences, step->cross_capacity, shape.dims[2]));
    give(b, step, DECODER_ENCODED_MASK,
         binary(b, OP_LESS, with_rank(b, iota(b, step->cross_capacity), 2),
                step_control(b, step, CONTROL_ENCODED)));
}

static void give_inputs(struct builder *b, struct step_trace *step) {
    const struct decoder *decoder = &step->decoder;
    int64_t tokens = step->step.tokens;

    step->controls = *input_of(b, decoder->inputs[DECODER_TOKENS]);
    step->sequences = step->controls->shape.dims[0];
    take_caches(b, step);
    b->varying = true;
    step->past = decoder->use == CACHE_EXACT ? filled(b, DTYPE_I32, SHAPE(1, 1), step->step.past)
                                             : step_control(b, step, CONTROL_PAST);
    step->spare = subtract(b, integer(b, DTYPE_I32, step->capacity - tokens), step->past);

    struct value *positions = add(b, step->past, iota(b, tokens));
    give(b, step, DECODER_TOKENS, slice(b, step->controls, 1, CONTROL_WORDS, tokens));
    give(b, step, DECODER_MASK, make_mask(b, step));
    give(b, step, DECODER_POSITIONS, positions);
    give(b, step, DECODER_CACHE_POSITIONS, pick(b, positions, 0, 0));
    give(b, step, DECODER_HAS_PAST, filled(b, DTYPE_BOOL, SHAPE(1), step->step.past > 0));
    if (decoder->inputs[DECODER_ENCODED] != NO_PORT)
        give_encoded(b, step);
    for (size_t i = 0; i < decoder->caches.count; i++)
        if (!decoder->caches.items[i].is_cross)
            *input_of(b, decoder->caches.items[i].input) = step->shown[i] =
                show_cache(b, step, step->caches[i]);
    b->varying = false;
}

/* Whether it does the same to each row. */
static bool scales_rows(const struct model *model, const struct node *node) {
    for (size_t i = 1; i < node->input_count; i++) {
        const struct constant *other =
            node->inputs[i] == NO_SYMBOL ? NULL : model->symbols.items[node->inputs[i]].constant;
        if (!other || other->shape.rank > 1)
            return false;
    }
    return node_is_one_of(node,
                          (const char *[]){"Add", "Cast", "Div", "Identity", "Mul", "Tanh", NULL});
}

/* The product that makes the logits, or the count of nodes. */
static size_t find_head(const struct model *model, symbol_id logits) {
    const struct graph *graph = model->graph;

    for (size_t i = graph->node_count; i-- > 0;) {
        const struct node *node = &graph->nodes[i];
        if (node->output_count == 0 || node->outputs[0] != logits)
            continue;
        if (node->input_count == 0 || node->inputs[0] == NO_SYMBOL ||
            model->symbols.items[node->inputs[0]].last_use != (int64_t)i)
            break;
        if (node_is_one_of(node, (const char *[]){"MatMul", "MatMulNBits", "MatMulBnb4", NULL}))
            return i;
        if (!scales_rows(model, node))
            break;
        logits = node->inputs[0];
    }
    return graph->node_count;
}

static bool has_token_rows(const struct step_trace *step, const struct value *x) {
    return x->shape.rank == 3 && x->shape.dims[0] == step->sequences &&
           x->shape.dims[1] == step->step.tokens;
}

static struct value *last_rows(struct builder *b, const struct step_trace *step, struct value *x) {
    if (x->shape.dims[1] == 1)
        return x;
    return gather_elements(
        b, x, unsqueeze(b, with_number(b, OP_SUB, step_control(b, step, CONTROL_COUNT), 1), 2), 1);
}

void trace_until(struct builder *b, const struct graph *graph, size_t end) {
    struct graph part = *graph;

    part.node_count = end;
    if (trace_graph(b, &part) != TRACE_FINISHED)
        fail_unsupported(
            b, "the model cannot generate: at node '%.200s' a shape or a branch depends on data",
            part.nodes[b->trace->next_node].name);
}

/* Only the last token's logits are computed. */
static struct value *trace_logits(struct builder *b, const struct step_trace *step) {
    const struct graph *graph = b->trace->model->graph;
    size_t head = find_head(b->trace->model, graph->outputs[step->decoder.logits]);
    bool is_cut = false;

    trace_until(b, graph, head);
    if (head < graph->node_count && graph->nodes[head].input_count > 1 &&
        graph->nodes[head].inputs[1] != NO_SYMBOL) {
        const symbol_id *inputs = graph->nodes[head].inputs;
        is_cut =
            has_token_rows(step, symbol_value(b, inputs[0])) && symbol_value(b, inputs[1])->known;
        if (is_cut)
            b->trace->symbols[inputs[0]] = last_rows(b, step, symbol_value(b, inputs[0]));
    }
    trace_until(b, graph, graph->node_count);

    struct value *logits = symbol_value(b, graph->outputs[step->decoder.logits]);
    if (!dtype_is_float(logits->dtype) || value_count(logits) == 0 ||
        (!is_cut && !has_token_rows(step, logits)))
        fail_unsupported(b, "the model cannot generate: its logits are %s %s",
                         dtype_name(logits->dtype), SHAPE_TEXT(&logits->shape));
    return reshape(b, last_rows(b, step, logits), SHAPE(step->sequences, value_columns(logits)));
}

static struct value *updated_cache(struct builder *b, const struct step_trace *step, size_t index) {
    const struct decoder_cache *port = &step->decoder.caches.items[index];
    struct value *cache = step->caches[index];
    struct shape whole = cache->shape;

    if (port->is_cross && step->step.past > 0)
        return cache;

    struct value *present = symbol_value(b, b->trace->model->graph->outputs[port->output]);
    if (port->is_cross)
        whole.dims[2] = (*input_of(b, step->decoder.inputs[DECODER_ENCODED]))->shape.dims[1];
    else if (step->decoder.use == CACHE_EXACT)
        whole.dims[2] = step->step.past + step->step.tokens;
    expect_shape(b, present, "a cache that the model returns", whole);
    if (value_is_kernel(present, &append_kernel) && present->inputs[0] == cache)
        return present;
    if (port->is_cross || step->decoder.use == CACHE_SHARED || step->decoder.use == CACHE_STATIC)
        return append_rows(b, cache, present, integer(b, DTYPE_I32, 0), 2, false);

    bool extends = present->kind == VALUE_CONCAT && present->input_count == 2 &&
                   present->inputs[0] == step->shown[index];
    struct value *rows =
        extends ? present->inputs[1]
                : slice(b, present, 2, whole.dims[2] - step->step.tokens, step->step.tokens);
    return append_rows(b, cache, rows, by_sequence(b, step->past), 2, false);
}

struct value **trace_step(struct compilation *c, const struct segment_request *request) {
    struct builder *b = &c->builder;
    struct step_trace *step = c->step = ARENA_NEW(b->arena, struct step_trace, 1);
    struct value **outputs = ARENA_NEW(b->arena, struct value *, request->graph->output_count);

    step->step = request->step;
    b->trace->is_step = true;
    if (decoder_describe(b->arena, request->model, &step->decoder, b->err) < 0)
        fail_with_error(b);
    if (step->decoder.use == CACHE_STATIC && step->step.past == 0)
        step->decoder.use = CACHE_EXACT;
    give_inputs(b, step);
    if (step->decoder.use == CACHE_STATIC)
        trace_static_branch(b, step);

    struct value *logits = trace_logits(b, step);
    b->varying = true;
    for (size_t i = 0; i < request->graph->output_count; i++)
        outputs[i] = filled(b, DTYPE_I32, SHAPE(0), 0);
    outputs[step->decoder.logits] = mark_stop_tokens(b, step, sample_tokens(b, step, logits));
    for (size_t i = 0; i < step->decoder.caches.count; i++)
        outputs[step->decoder.caches.items[i].output] = updated_cache(b, step, i);
    b->varying = false;
    return outputs;
}
