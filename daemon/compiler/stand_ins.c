/* Values for what a trial cannot lower: inputs, data that decides a shape, and the results of nodes
 * that failed or that the engine runs. */
#include "compiler/trial.h"
#include "ops/core/small_types.h"

enum {
    READBACK_ELEMENTS_MAX = 1 << 16
};

enum guess {
    ONES,
    ZEROS,
    COUNTING,
    OPEN_SHAPE, /* -1, 1, 1, ... */
    ANSWERS
};

static struct value **value_of(struct trial *trial, symbol_id symbol) {
    return &trial_builder(trial)->trace->symbols[symbol];
}

/* NULL if the symbol has none. */
static struct value *find_value(struct trial *trial, symbol_id symbol) {
    if (symbol == NO_SYMBOL)
        return NULL;

    const struct constant *constant = trial->model->symbols.items[symbol].constant;
    return constant && dtype_size(constant->dtype) > 0 ? symbol_value(trial_builder(trial), symbol)
                                                       : *value_of(trial, symbol);
}

/* NULL past the limits. */
static struct value *new_input(struct trial *trial, enum dtype dtype, struct shape shape) {
    struct error unused;

    if (shape_check(&shape, dtype, NULL, &unused) < 0)
        return NULL;
    return enter_segment(&trial->compilation, &(struct segment_tensor){NO_SYMBOL, dtype, shape});
}

/* With no past, a decoder's total length is that of its new tokens, like every other free size. */
static bool names_past(const char *name) {
    return strncmp(name, "past", strlen("past")) == 0 && !strchr(name, '+');
}

static int64_t guess_size(struct trial *trial, const char *name, int axis) {
    int64_t size = axis == 0 ? 1 : trial->free_size;

    if (!name)
        return size;
    for (size_t i = 0; i < trial->name_count; i++)
        if (strcmp(trial->names[i].name, name) == 0)
            return trial->names[i].size;
    size = names_past(name) ? 0 : size;
    if (trial->name_count < GUESSED_NAMES_MAX) {
        trial->names[trial->name_count].name = name;
        trial->names[trial->name_count++].size = size;
    }
    return size;
}

static struct shape guess_shape(struct trial *trial, const struct declaration *declared) {
    struct shape shape = declared->shape;

    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            shape.dims[axis] = guess_size(trial, declared->dim_names[axis], axis);
    return shape;
}

static void define(struct trial *trial, symbol_id symbol, struct value *value, enum doubt doubt) {
    *value_of(trial, symbol) = value;
    trial->doubts[symbol] = doubt;
}

/* Of one tensor. */
static bool stand_in_for_sequence(struct trial *trial, symbol_id symbol,
                                  const struct declaration *element) {
    struct shape shape = element->has_shape ? guess_shape(trial, element) : SHAPE(trial->free_size);
    enum doubt doubt = element->has_shape ? DOUBT_SIZES : DOUBT_ALL;
    int32_t row[LIMIT_RANK];

    if (!new_input(trial, element->dtype, shape))
        return false;
    for (int axis = 0; axis < LIMIT_RANK; axis++)
        row[axis] = axis < shape.rank ? (int32_t)shape.dims[axis] : -1;
    define(trial, symbol, new_input(trial, element->dtype, SHAPE(shape_count(&shape))), doubt);
    define(trial, trial->model->symbols.items[symbol].shapes,
           literal(trial_builder(trial), DTYPE_I32, SHAPE(1, LIMIT_RANK), row), doubt);
    return true;
}

bool stand_in_as_declared(struct trial *trial, symbol_id symbol) {
    const struct symbol *definition = &trial->model->symbols.items[symbol];
    const struct declaration *declared = symbol_type(definition);

    if (!declared || !declared->has_shape || symbol_is_sequence(definition) != !!declared->element)
        return false;
    if (declared->element)
        return stand_in_for_sequence(trial, symbol, declared->element);

    struct shape shape = guess_shape(trial, declared);
    struct value *value = new_input(trial, declared->dtype, shape);
    if (value)
        define(trial, symbol, value,
               shape_equal(&shape, &declared->shape) ? DOUBT_NONE : DOUBT_SIZES);
    return value;
}

static bool is_operator(const struct node *node, const char *op_type) {
    return node->op && node_is(node, op_type);
}

/* An element of one of Scan's lists, as an axis. */
static int listed_axis(const struct node *node, const char *name, size_t index, int rank) {
    const struct attribute *list = node_attribute(node, name);
    int64_t axis =
        list && list->type == ATTRIBUTE_INTS && index < list->count ? list->ints[index] : 0;

    return axis < -rank || axis >= rank ? 0 : (int)(axis < 0 ? axis + rank : axis);
}

static size_t state_count(const struct node *node) {
    const struct attribute *scanned = node_attribute(node, "num_scan_inputs");
    uint64_t others = LOOP_LEADING_INPUTS;

    if (scanned && scanned->type == ATTRIBUTE_INT)
        others = (uint64_t)scanned->ints[0];
    return node->input_count - MIN(others, node->input_count);
}

/* Input `index` of the body of a Loop or a Scan, or NULL. */
static struct value *first_turn_input(struct trial *trial, const struct node *node,
                                      const struct graph *body, size_t index) {
    struct builder *b = trial_builder(trial);
    struct value *given = index < node->input_count ? find_value(trial, node->inputs[index]) : NULL;

    if (is_operator(node, "Loop") && index < LOOP_LEADING_INPUTS) {
        const struct declaration *declared =
            trial->model->symbols.items[body->inputs[index]].declaration;
        struct value *scalar = integer(b, index == 0 ? DTYPE_I64 : DTYPE_BOOL, (int64_t)index);
        return declared->has_shape && declared->shape.rank == 1 ? unsqueeze(b, scalar, 0) : scalar;
    }
    if (is_operator(node, "Loop") || index < state_count(node))
        return given;
    if (!given || given->shape.rank == 0)
        return NULL;

    int axis = listed_axis(node, "scan_input_axes", index - state_count(node), given->shape.rank);
    return new_input(trial, value_type(given), shape_without_axis(given->shape, axis));
}

void stand_in_for_inputs(struct trial *trial, const struct node *node, const struct graph *graph,
                         enum doubt doubt) {
    for (size_t i = 0; i < graph->input_count; i++) {
        symbol_id symbol = graph->inputs[i];
        /* Other operators have left those of their last turn. */
        bool takes_turns =
            is_operator(node, "Loop") || (is_operator(node, "Scan") && node->opset > 8);
        struct value *x =
            takes_turns ? first_turn_input(trial, node, graph, i) : *value_of(trial, symbol);
        if (x)
            define(trial, symbol, x->known ? x : new_input(trial, value_type(x), x->shape), doubt);
        else
            stand_in_as_declared(trial, symbol);
    }
}

/* What a subgraph of the node gives for its output `index`, or NULL. Raises `*doubt` to fit. */
static struct value *body_result(struct trial *trial, const struct node *node, size_t index,
                                 enum doubt *doubt) {
    struct value *first = NULL;

    index += is_operator(node, "Loop");
    for (size_t i = 0; i < node->attribute_count; i++) {
        const struct attribute *attribute = &node->attributes[i];
        if (attribute->type != ATTRIBUTE_GRAPH || index >= attribute->graph->output_count)
            continue;
        symbol_id symbol = attribute->graph->outputs[index];
        struct value *result = find_value(trial, symbol);
        if (!result || shape_is_absent(&result->shape))
            continue;
        first = first ?: result;
        *doubt = result->shape.rank == first->shape.rank ? MAX(*doubt, trial->doubts[symbol])
                                                         : DOUBT_ALL;
    }
    return first;
}

static struct value *engine_result(struct trial *trial, const struct node *node, size_t index,
                                   enum doubt *doubt) {
    struct value *x = body_result(trial, node, index, doubt);
    symbol_id before = index > 0 ? node->outputs[index - 1] : NO_SYMBOL;

    if (!x || (before != NO_SYMBOL && symbol_is_sequence(&trial->model->symbols.items[before])))
        return x;
    if (is_operator(node, "If") || index < state_count(node))
        return new_input(trial, value_type(x), x->shape);
    if (x->shape.rank == LIMIT_RANK)
        return NULL;

    int axis = listed_axis(node, "scan_output_axes", index - state_count(node), x->shape.rank + 1);
    return new_input(trial, value_type(x),
                     shape_with_axis(trial_builder(trial), x->shape, axis, trial->free_size));
}

void stand_in_for_results(struct trial *trial, const struct node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        symbol_id symbol = node->outputs[i];
        enum doubt doubt = DOUBT_SIZES;
        if (symbol == NO_SYMBOL || *value_of(trial, symbol) || stand_in_as_declared(trial, symbol))
            continue;
        struct value *result = engine_result(trial, node, i, &doubt);
        define(trial, symbol, result, doubt);
    }
}

struct value *invent_readback(struct trial *trial, const struct value *readback, int attempt) {
    struct builder *b = trial_builder(trial);
    int64_t count = value_count(readback);

    if (attempt >= ANSWERS || count > READBACK_ELEMENTS_MAX)
        return NULL;

    void *data = arena_alloc(b->arena, count, dtype_size(readback->dtype));
    for (int64_t i = 0; i < count; i++) {
        int64_t numbers[] = {
            [ONES] = 1, [ZEROS] = 0, [COUNTING] = i, [OPEN_SHAPE] = i > 0 ? 1 : -1};
        scalar_store(
            readback->dtype, data, i,
            scalar_cast((union scalar){.i = numbers[attempt]}, DTYPE_I64, readback->dtype));
    }
    return literal(b, readback->dtype, readback->shape, data);
}
