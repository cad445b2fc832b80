/* Traces the branch for a past at the cache's capacity: see static_cache.h. The model has one
 * position for its whole batch, so what follows from that alone is traced for each sequence. */
#include <math.h>

#include "compiler/static_cache.h"
#include "compiler/step.h"
#include "ops/core/scatter.h"
#include "ops/core/trace.h"

struct static_trace {
    struct builder *b;
    const struct step_trace *step;
    const struct decoder *decoder;
    struct value ***copies; /* by symbol and sequence, where it follows from the position */
};

static unsigned flow_of(const struct static_trace *t, const struct node *node) {
    return t->decoder->flows[node->outputs[0]];
}

static bool has_all_keys(const struct static_trace *t, symbol_id symbol) {
    const struct shape *shape = &symbol_value(t->b, symbol)->shape;

    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == t->step->capacity)
            return true;
    return false;
}

/* The nodes do not tell which axis a slice cuts or a reshape merges. The shapes do. */
static void lower(const struct static_trace *t, const struct node *node) {
    t->b->trace->next_node = (size_t)(node - t->decoder->branch->nodes);
    trace_until(t->b, t->decoder->branch, t->b->trace->next_node + 1);
    t->b->node = node;
    if (node_is_one_of(node, (const char *[]){"Reshape", "Slice", NULL}) &&
        (input_flow(t->decoder, node, 0) & flow_of(t, node) & FLOW_KEYS) &&
        has_all_keys(t, node->inputs[0]) && !has_all_keys(t, node->outputs[0]))
        fail_unsupported(t->b, "the model cannot generate: it cuts or merges its cache's rows");
}

static struct value **copies_of(const struct static_trace *t, symbol_id symbol) {
    if (!t->copies[symbol])
        t->copies[symbol] = ARENA_NEW(t->b->arena, struct value *, t->step->sequences);
    return t->copies[symbol];
}

static void give_positions(const struct static_trace *t, symbol_id symbol) {
    const struct value *traced = symbol_value(t->b, symbol);

    expect_shape(t->b, traced, "the positions", SHAPE(1));
    for (int64_t sequence = 0; sequence < t->step->sequences; sequence++)
        copies_of(t, symbol)[sequence] =
            cast(t->b, pick(t->b, t->step->past, 0, sequence), traced->dtype);
}

static void lower_for_each(const struct static_trace *t, const struct node *node) {
    struct value **symbols = t->b->trace->symbols;

    for (int64_t sequence = 0; sequence < t->step->sequences; sequence++) {
        for (size_t i = 0; i < node->input_count; i++)
            if (input_flow(t->decoder, node, i) & FLOW_POSITION)
                symbols[node->inputs[i]] = copies_of(t, node->inputs[i])[sequence];
        lower(t, node);
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_SYMBOL)
                copies_of(t, node->outputs[i])[sequence] = symbols[node->outputs[i]];
    }
}

/* The first axis of data is the batch, or the batch and the heads. */
static int64_t rows_of_sequence(const struct static_trace *t, const struct shape *shape) {
    if (shape->rank < 2 || shape->dims[0] % t->step->sequences != 0)
        fail_unsupported(t->b, "the shape %s does not begin with the batch", SHAPE_TEXT(shape));
    return shape->dims[0] / t->step->sequences;
}

/* Each sequence's rows, of its own copy. It is broadcast to `result`. */
static struct value *join_copies(const struct static_trace *t, symbol_id symbol,
                                 const struct shape *result) {
    struct value **parts = ARENA_NEW(t->b->arena, struct value *, t->step->sequences);
    int64_t rows = rows_of_sequence(t, result);

    for (int64_t sequence = 0; sequence < t->step->sequences; sequence++) {
        struct value *copy = with_rank(t->b, copies_of(t, symbol)[sequence], result->rank);
        struct shape shape = copy->shape;
        shape.dims[0] = result->dims[0];
        parts[sequence] = slice(t->b, broadcast(t->b, copy, shape), 0, sequence * rows, rows);
    }
    return concat(t->b, parts, t->step->sequences, 0);
}

/* Where the position meets the data, in an operator that broadcasts. */
static void lower_joined(const struct static_trace *t, const struct node *node) {
    struct value **symbols = t->b->trace->symbols;
    struct shape result = {0};

    for (size_t i = 0; i < node->input_count; i++)
        result = broadcast_shapes(t->b, result, input(t->b, i)->shape);
    for (size_t i = 0; i < node->input_count; i++)
        if (input_flow(t->decoder, node, i) & FLOW_POSITION)
            symbols[node->inputs[i]] = join_copies(t, node->inputs[i], &result);
    lower(t, node);
    for (size_t i = 0; i < node->input_count; i++)
        if (input_flow(t->decoder, node, i) & FLOW_POSITION)
            symbols[node->inputs[i]] = copies_of(t, node->inputs[i])[0];
}

static void append_to_cache(const struct static_trace *t, const struct node *node) {
    struct builder *b = t->b;
    const struct step_trace *step = t->step;

    lower(t, node);
    for (size_t i = 0; i < t->decoder->caches.count; i++) {
        if (b->trace->model->graph->inputs[t->decoder->caches.items[i].input] != node->inputs[0])
            continue;
        expect_shape(b, symbol_value(b, node->outputs[0]), "the present", step->caches[i]->shape);
        set_output(b, 0,
                   append_rows(b, step->caches[i], input(b, 1),
                               reshape(b, step->past, SHAPE(step->sequences, 1, 1, 1)), 2, false));
    }
}

/* The model may have no mask for one token. And attention does not read what this one hides. */
static void soften_seen_keys(const struct static_trace *t, const struct node *node) {
    struct builder *b = t->b;
    struct value *scores = input(b, 0);
    struct shape rows = SHAPE(t->step->sequences, rows_of_sequence(t, &scores->shape));

    if (value_columns(scores) != t->step->capacity)
        fail_unsupported(b, "the scores %s are not of the cache", SHAPE_TEXT(&scores->shape));

    struct value *last = along_axis(b, broadcast(b, t->step->past, rows), 0, scores->shape.rank);
    b->trace->symbols[node->inputs[0]] =
        where(b, binary(b, OP_LESS_EQUAL, iota(b, t->step->capacity), last), scores,
              number(b, scores->dtype, -INFINITY));
    lower(t, node);
    b->trace->symbols[node->inputs[0]] = scores;
}

static void lower_static(const struct static_trace *t, const struct node *node) {
    unsigned flow = flow_of(t, node);
    unsigned inputs = 0;

    t->b->node = node;
    for (size_t i = 0; i < node->input_count; i++)
        inputs |= input_flow(t->decoder, node, i);
    if ((flow & FLOW_POSITION) && (input_flow(t->decoder, node, 0) & FLOW_IS_PAST_LENGTH)) {
        lower(t, node);
        give_positions(t, node->outputs[0]);
    } else if (flow & FLOW_POSITION) {
        lower_for_each(t, node);
    } else if ((flow & FLOW_DATA) && (inputs & FLOW_POSITION)) {
        lower_joined(t, node);
    } else if ((flow & FLOW_DATA) && (inputs & FLOW_IS_PAST)) {
        append_to_cache(t, node);
    } else if ((flow & FLOW_WEIGHTS) && node_is(node, "Softmax")) {
        soften_seen_keys(t, node);
    } else {
        lower(t, node);
    }
}

void trace_static_branch(struct builder *b, const struct step_trace *step) {
    const struct model *model = b->trace->model;
    const struct graph *branch = step->decoder.branch;
    struct static_trace t = {b, step, &step->decoder,
                             ARENA_NEW(b->arena, struct value **, model->symbols.count)};

    if (step->decoder.inputs[DECODER_CACHE_POSITIONS] != NO_PORT)
        give_positions(&t, model->graph->inputs[step->decoder.inputs[DECODER_CACHE_POSITIONS]]);
    for (size_t i = 0; i < branch->node_count; i++)
        lower_static(&t, &branch->nodes[i]);
    b->node = model->graph->nodes;
    for (size_t i = 0; i < branch->output_count; i++)
        set_output(b, i, symbol_value(b, branch->outputs[i]));
    b->node = NULL;
    b->trace->next_node = model->graph->node_count;
}
