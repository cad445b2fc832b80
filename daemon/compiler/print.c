/* Writes the graph of primitives to the log, a value a line:
 *
 *     %7 = add(%5, %6) float32 [1,8], from 'bias' (Add) */
#include <inttypes.h>

#include "base/log.h"
#include "compiler/passes.h"

enum {
    INPUTS_SHOWN = 12
};

/* clang-format off */
static const char *const kind_names[] = {
    [VALUE_INPUT] = "input", [VALUE_CONSTANT] = "constant", [VALUE_IOTA] = "iota",
    [VALUE_RESHAPE] = "reshape", [VALUE_PERMUTE] = "permute", [VALUE_SLICE] = "slice",
    [VALUE_BROADCAST] = "broadcast", [VALUE_CONCAT] = "concat",
    [VALUE_CARRIED] = "carry", [VALUE_REPEAT] = "repeat", [VALUE_RESULT] = "result",
};

static const char *const opcode_names[] = {
    [OP_CAST] = "cast", [OP_BITCAST] = "bitcast", [OP_NEG] = "neg", [OP_ABS] = "abs",
    [OP_FLOOR] = "floor", [OP_CEIL] = "ceil", [OP_ROUND] = "round", [OP_SQRT] = "sqrt",
    [OP_EXP] = "exp", [OP_EXPM1] = "expm1", [OP_LOG] = "log", [OP_LOG1P] = "log1p",
    [OP_SIN] = "sin", [OP_COS] = "cos", [OP_ATAN] = "atan", [OP_TANH] = "tanh", [OP_ERF] = "erf",
    [OP_SIGMOID] = "sigmoid", [OP_ERFC] = "erfc", [OP_DIV_EXACT] = "exact_div", [OP_ADD] = "add", [OP_SUB] = "sub",
    [OP_MUL] = "mul", [OP_DIV] = "div", [OP_REM] = "rem", [OP_POW] = "pow", [OP_MIN] = "min",
    [OP_MAX] = "max", [OP_AND] = "and", [OP_OR] = "or", [OP_XOR] = "xor",
    [OP_SHIFT_LEFT] = "shift_left", [OP_SHIFT_RIGHT] = "shift_right", [OP_EQUAL] = "equal",
    [OP_LESS] = "less", [OP_LESS_EQUAL] = "less_equal", [OP_SELECT] = "select",
};
/* clang-format on */

static const char *name_of(const struct value *value) {
    if (value->kind == VALUE_KERNEL)
        return value->kernel.family->name;
    return value->kind == VALUE_ELEMENTWISE ? opcode_names[value->opcode] : kind_names[value->kind];
}

static const char *format_inputs(struct arena *arena, const struct value *value) {
    const char *text = "";

    for (uint32_t i = 0; i < MIN(value->input_count, INPUTS_SHOWN); i++)
        text = arena_printf(arena, "%s%s%%%u", text, i > 0 ? ", " : "", value->inputs[i]->index);
    return value->input_count > INPUTS_SHOWN ? arena_printf(arena, "%s, ...", text) : text;
}

static const char *format_detail(struct arena *arena, const struct value *value) {
    struct shape axes = {.rank = value->shape.rank};
    union scalar number;

    if (value->kind == VALUE_CONSTANT && is_uniform(value, &number))
        return dtype_is_float(value->dtype) ? arena_printf(arena, " %g", number.f)
                                            : arena_printf(arena, " %" PRId64, number.i);
    if (value->kind == VALUE_SLICE)
        return arena_printf(arena, " axis %" PRId64 " from %" PRId64 " by %" PRId64,
                            value->slice.axis, value->slice.start, value->slice.step);
    if (value->kind == VALUE_CONCAT)
        return arena_printf(arena, " axis %d", value->axis);
    if (value->kind != VALUE_PERMUTE)
        return "";
    for (int axis = 0; axis < axes.rank; axis++)
        axes.dims[axis] = value->axes[axis];
    return arena_printf(arena, " axes %s", SHAPE_TEXT(&axes));
}

void print_graph(struct arena *arena, const struct value_graph *graph, const char *pass) {
    log_info("the graph after %s:", pass);
    ARRAY_FOREACH (item, &graph->values) {
        const struct value *value = *item;
        const struct node *node = value->origin;
        log_info("  %%%u = %s(%s)%s %s %s%s%s", value->index, name_of(value),
                 format_inputs(arena, value), format_detail(arena, value), dtype_name(value->dtype),
                 SHAPE_TEXT(&value->shape), value->folded ? ", folded" : "",
                 node ? arena_printf(arena, ", from '%.100s' (%.50s)", node->name, node->op_type)
                      : "");
    }
    ARRAY_FOREACH (output, &graph->outputs)
        log_info("  output %%%u", (*output)->index);
}
