#include "graph/value.h"

#include <inttypes.h>

struct pending {
    struct value *value;
    uint32_t next_input;
};

static bool first_use(struct value *value, uint32_t visit) {
    bool first = value->visit != visit;

    value->use_count = first ? 1 : value->use_count + 1;
    value->visit = visit;
    return first;
}

/* Depth first with a stack of its own, since a chain may be as long as the model. */
void value_graph_sort(struct value_graph *graph, struct arena *arena) {
    ARRAY(struct pending) stack = {0};

    graph->visit++;
    graph->values.count = 0;
    ARRAY_FOREACH (output, &graph->outputs) {
        *output = value_resolve(*output);
        if (first_use(*output, graph->visit))
            ARRAY_PUSH(arena, &stack, (struct pending){.value = *output});

        while (stack.count > 0) {
            struct pending *top = &stack.items[stack.count - 1];
            if (top->next_input == top->value->input_count) {
                top->value->index = (uint32_t)graph->values.count;
                ARRAY_PUSH(arena, &graph->values, top->value);
                stack.count--;
                continue;
            }
            struct value **input = &top->value->inputs[top->next_input++];
            *input = value_resolve(*input);
            if (first_use(*input, graph->visit))
                ARRAY_PUSH(arena, &stack, (struct pending){.value = *input});
        }
    }
}

static const char *flaw_of_input(const struct value *value, const struct value *input) {
    if (input->index >= value->index)
        return "comes before its input";
    if (value->known && !input->known)
        return "is known but its input is not";
    if ((value_is_view(value) || value->kind == VALUE_CONCAT) && input->dtype != value->dtype)
        return "changes the type";
    if (value->kind == VALUE_ELEMENTWISE && !shape_equal(&input->shape, &value->shape))
        return "changes the shape";
    if ((value->kind == VALUE_RESHAPE || value->kind == VALUE_PERMUTE) &&
        value_count(input) != value_count(value))
        return "changes the number of elements";
    return NULL;
}

int value_graph_validate(const struct value_graph *graph, struct error *err) {
    ARRAY_FOREACH (item, &graph->values) {
        const struct value *value = *item;
        for (uint32_t i = 0; i < value->input_count; i++) {
            const char *flaw = flaw_of_input(value, value->inputs[i]);
            if (flaw)
                return error_set(err, ERROR_INTERNAL, "value %" PRIu32 " %s", value->index, flaw);
        }
    }
    return 0;
}
