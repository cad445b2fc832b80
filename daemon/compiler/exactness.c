/* Finds the nodes that lead to a rounded number that decides a shape, such as a voice's durations.
 * The least error there changes the shape, so fp16 leaves them alone. The rounding may be segments
 * later, which is why this reads the model's nodes and not the primitives. */
#include <limits.h>

#include "compiler/compilation.h"
#include "ops/core/op.h"

enum {
    DECIDES = 1 << 0,
    EXACT = 1 << 1,
};

static uint8_t marks_of_outputs(const struct node *node, const uint8_t *marks) {
    uint8_t joint = 0;

    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != NO_SYMBOL)
            joint |= marks[node->outputs[i]];
    return joint;
}

static void mark_inputs(const struct node *node, const struct op *op, uint8_t own, uint8_t *marks) {
    for (size_t i = 0; i < node->input_count && !op->reads_sizes_only; i++) {
        bool deciding = i < sizeof op->deciding_inputs * CHAR_BIT && (op->deciding_inputs >> i & 1);
        if (node->inputs[i] != NO_SYMBOL)
            marks[node->inputs[i]] |= own | (deciding ? DECIDES : 0);
    }
}

void mark_exact_values(struct compilation *c, const struct segment_request *request) {
    const struct graph *graph = request->graph;
    uint8_t *marks = ARENA_NEW(c->builder.arena, uint8_t, request->model->symbols.count);

    for (size_t i = graph->node_count; i-- > request->first_node;) {
        const struct node *node = &graph->nodes[i];
        uint8_t own = marks_of_outputs(node, marks);
        const struct op *op;
        struct error unused;
        if (op_find(node, &op, &unused) == 0)
            mark_inputs(node, op, op->rounds && (own & DECIDES) ? own | EXACT : own, marks);
    }
    ARRAY_FOREACH (value, &c->graph.values) {
        const struct node *origin = (*value)->origin;
        placement_of(c, *value)->exact = origin && (marks_of_outputs(origin, marks) & EXACT);
    }
}
