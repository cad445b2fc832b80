#include "compiler/static_cache.h"

#include <limits.h>

#define REFUSED UINT_MAX
#define IDENTITIES (FLOW_IS_PAST | FLOW_IS_PAST_SHAPE | FLOW_IS_PAST_LENGTH | FLOW_IS_ENCODED)

enum {
    KEY_AXIS = 2,
    CACHE_RANK = 4,
    LAST_AXIS_OPSET = 13,
};

/* clang-format off */
/* More keys leave what these make of the first ones as it was. */
static const char *const keywise[] = {
    "Abs", "Add", "And", "Cast", "Div", "Equal", "Expand", "Greater", "GreaterOrEqual", "Identity",
    "IsNaN", "Less", "LessOrEqual", "Log", "Max", "Min", "Mul", "Neg", "Not", "Or", "Reshape",
    "ScatterND", "Slice", "Squeeze", "Sub", "Tanh", "Transpose", "Unsqueeze", "Where", NULL};
/* clang-format on */
static const char *const broadcasting[] = {"Add", "Mul", "Sub", "Where", NULL};

static int64_t axis_of(const struct node *node) {
    const struct attribute *axis = node_attribute(node, "axis");

    if (!axis && node_is(node, "Softmax"))
        return node->opset >= LAST_AXIS_OPSET ? -1 : 1;
    return axis && axis->type == ATTRIBUTE_INT ? axis->ints[0] : INT64_MAX;
}

static bool is_key_axis(int64_t axis) {
    return axis == KEY_AXIS || axis == KEY_AXIS - CACHE_RANK;
}

/* INT64_MAX unless the input is one constant int64. */
static int64_t input_number(const struct model *model, const struct node *node, size_t index) {
    const struct constant *constant = index < node->input_count && node->inputs[index] != NO_SYMBOL
                                          ? model->symbols.items[node->inputs[index]].constant
                                          : NULL;

    return constant && constant->data && constant->dtype == DTYPE_I64 &&
                   shape_count(&constant->shape) == 1
               ? *(const int64_t *)constant->data
               : INT64_MAX;
}

/* Whether the input only says how long an axis of the result is. */
static bool gives_extent(const struct node *node, size_t index) {
    if (index == 1)
        return node_is(node, "Expand") || node_is(node, "Range") || node_is(node, "Reshape") ||
               node_is(node, "Tile");
    return index == 0 ? node_is(node, "ConstantOfShape") : index == 2 && node_is(node, "Slice");
}

static unsigned joint_flow(const struct decoder *decoder, const struct node *node) {
    unsigned flow = 0;

    for (size_t i = 0; i < node->input_count; i++) {
        unsigned own = input_flow(decoder, node, i) & ~(FLOW_IS_PAST_SHAPE | FLOW_IS_PAST_LENGTH);
        flow |= own == FLOW_LENGTH && gives_extent(node, i) ? FLOW_KEYS : own;
    }
    return flow;
}

/* Those that make the keys' axis or end it, and those that pass it on. */
static unsigned along_keys(const struct decoder *decoder, const struct node *node, unsigned flow) {
    unsigned first = input_flow(decoder, node, 0);

    if (node_is(node, "MatMul") && (first & FLOW_WEIGHTS))
        return FLOW_DATA;
    if (node_is(node, "MatMul") || node_is(node, "Gather"))
        return first & FLOW_KEYS ? REFUSED : flow;
    if (node_is(node, "Softmax"))
        return axis_of(node) == -1 && (flow & FLOW_DATA) ? flow | FLOW_WEIGHTS : REFUSED;
    /* The second joins the coordinates for a scatter. */
    if (node_is(node, "Range") ||
        (node_is(node, "Concat") && axis_of(node) == -1 && !(flow & FLOW_DATA)))
        return flow;
    return node_is(node, "ConstantOfShape") || node_is_one_of(node, keywise) ? flow : REFUSED;
}

/* 0 for a node that is no step on the way from a past to the position or to its present. */
static unsigned from_past(const struct model *model, const struct decoder *decoder,
                          const struct node *node) {
    unsigned first = input_flow(decoder, node, 0);

    if (first == FLOW_IS_PAST && node_is(node, "Shape") && node->attribute_count == 0)
        return FLOW_LENGTH | FLOW_IS_PAST_SHAPE;
    if ((first & FLOW_IS_PAST_SHAPE) && node_is(node, "Gather") &&
        is_key_axis(input_number(model, node, 1)))
        return FLOW_LENGTH | FLOW_IS_PAST_LENGTH;
    if ((first & FLOW_IS_PAST_LENGTH) && node_is(node, "Cast"))
        return first;
    if ((first & FLOW_IS_PAST_LENGTH) && node_is(node, "Range") &&
        input_number(model, node, 2) == 1)
        return FLOW_POSITION;
    if (first == FLOW_IS_PAST && node_is(node, "Concat") && node->input_count == 2 &&
        is_key_axis(axis_of(node)) && input_flow(decoder, node, 1) == FLOW_DATA)
        return FLOW_DATA | FLOW_KEYS;
    return 0;
}

static unsigned node_flow(const struct model *model, const struct decoder *decoder,
                          const struct node *node) {
    unsigned flow = from_past(model, decoder, node);

    if (flow != 0)
        return flow;
    flow = joint_flow(decoder, node);
    if (node_is(node, "Shape"))
        return flow & (FLOW_KEYS | FLOW_IS_PAST) ? FLOW_LENGTH : 0;
    if (node->capture_count > 0 || (flow & IDENTITIES))
        return REFUSED;
    /* Sizes may be rearranged, but they may not become data. */
    if (flow & FLOW_LENGTH)
        return flow == FLOW_LENGTH ? flow : REFUSED;
    if ((flow & FLOW_DATA) && (flow & FLOW_POSITION)) {
        if (!node_is_one_of(node, broadcasting))
            return REFUSED;
        flow &= ~FLOW_POSITION;
    }
    return flow & FLOW_KEYS ? along_keys(decoder, node, flow) : flow;
}

/* NULL unless the model is only that choice. */
static const struct graph *branch_for_past(const struct model *model,
                                           const struct decoder *decoder) {
    const struct graph *graph = model->graph;
    const struct node *node = graph->nodes;

    if (decoder->inputs[DECODER_HAS_PAST] == NO_PORT || decoder->inputs[DECODER_MASK] != NO_PORT ||
        decoder->inputs[DECODER_POSITIONS] != NO_PORT || graph->node_count != 1 ||
        !node_is(node, "If") || node->input_count != 1 ||
        node->inputs[0] != graph->inputs[decoder->inputs[DECODER_HAS_PAST]])
        return NULL;

    const struct attribute *branch = node_attribute(node, "then_branch");
    return branch && branch->type == ATTRIBUTE_GRAPH && branch->graph->input_count == 0 &&
                   branch->graph->output_count == node->output_count
               ? branch->graph
               : NULL;
}

static void start_flows(const struct graph *graph, struct decoder *decoder) {
    static const uint16_t of_inputs[DECODER_INPUTS] = {
        [DECODER_TOKENS] = FLOW_DATA,
        [DECODER_CACHE_POSITIONS] = FLOW_POSITION,
        [DECODER_ENCODED] = FLOW_IS_ENCODED,
        [DECODER_ENCODED_MASK] = FLOW_DATA,
    };

    for (int role = 0; role < DECODER_INPUTS; role++)
        if (decoder->inputs[role] != NO_PORT)
            decoder->flows[graph->inputs[decoder->inputs[role]]] = of_inputs[role];
    ARRAY_FOREACH (cache, &decoder->caches)
        decoder->flows[graph->inputs[cache->input]] = cache->is_cross ? FLOW_DATA : FLOW_IS_PAST;
}

int find_static_branch(struct arena *memory, const struct model *model, struct decoder *decoder,
                       struct error *err) {
    const struct graph *branch = branch_for_past(model, decoder);
    unsigned seen = 0;

    if (!branch)
        return 0;
    decoder->flows = ARENA_NEW(memory, uint16_t, model->symbols.count);
    if (!decoder->flows)
        return error_no_memory(err);
    start_flows(model->graph, decoder);
    for (const struct node *node = branch->nodes; node < branch->nodes + branch->node_count;
         node++) {
        unsigned flow = node_flow(model, decoder, node);
        if (flow == REFUSED || node->output_count == 0 || node->outputs[0] == NO_SYMBOL)
            return 0;
        seen |= flow;
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != NO_SYMBOL)
                decoder->flows[node->outputs[i]] = (uint16_t)flow;
    }
    /* Older exports have no position, and take the last of a range of all. */
    if (seen & FLOW_POSITION)
        decoder->branch = branch;
    return 0;
}
