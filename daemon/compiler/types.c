/* Chooses the type that each value is stored in. Under fp16 an fp32 value is narrowed when it is an
 * activation, or when only the matrix units read it. Anything that may leave the range of a half,
 * or that ends up as a coordinate, a rank or a softmax score, stays wide. So does what exactness.c
 * has marked, products included. */
#include <math.h>

#include "compiler/compilation.h"
#include "compiler/passes.h"

/* In rising order of what wins when they meet. */
enum range {
    RANGE_NEUTRAL,
    RANGE_ACTIVATION,
    RANGE_UNBOUNDED
};

struct usage {
    enum range range;
    bool must_be_wide;
    bool has_plain_reader; /* one that is not the matrix units */
};

static enum range range_of_argument(const struct usage *usages, const struct value *argument) {
    union scalar element;

    if (argument->dtype == DTYPE_F32 && is_uniform(argument, &element))
        return fabs(element.f) > LARGE_NUMBER ? RANGE_UNBOUNDED : RANGE_NEUTRAL;
    return argument->dtype == DTYPE_F32 ? usages[argument->index].range : RANGE_NEUTRAL;
}

static enum range joint_range(const struct usage *usages, const struct value *value) {
    enum range range = RANGE_NEUTRAL;

    for (uint32_t i = 0; i < value->input_count; i++)
        range = MAX(range, range_of_argument(usages, value->inputs[i]));
    return range;
}

static enum range range_of_step(const struct usage *usages, const struct value *value) {
    enum range range = joint_range(usages, value);

    switch (value->opcode) {
    case OP_SIGMOID:
    case OP_TANH:
    case OP_ERF:
    case OP_LOG1P:
        return MIN(range, RANGE_ACTIVATION);
    case OP_EXP:
    case OP_POW:
        return RANGE_UNBOUNDED;
    case OP_MUL:
        return value->inputs[0] == value->inputs[1] ? RANGE_UNBOUNDED : range;
    case OP_DIV:
        return value->inputs[1]->folded ? range : RANGE_UNBOUNDED;
    default:
        return range;
    }
}

static enum range range_of(const struct usage *usages, const struct value *value) {
    if (value->folded)
        return RANGE_NEUTRAL;
    if (value->kind == VALUE_ELEMENTWISE)
        return range_of_step(usages, value);
    if (value->kind != VALUE_KERNEL)
        return joint_range(usages, value);

    enum narrowing narrowing = value->kernel.family->output_narrowing;
    if (narrowing == NARROW_LIKE_INPUT)
        return range_of_argument(usages, value->inputs[0]);
    return narrowing == NARROW_ALWAYS ? RANGE_ACTIVATION : RANGE_UNBOUNDED;
}

static bool is_rounding(const struct value *value) {
    return value->kind == VALUE_ELEMENTWISE && value->opcode >= OP_FLOOR &&
           value->opcode <= OP_ROUND;
}

static void tell_input(struct usage *usages, const struct value *value, uint32_t i) {
    const struct usage *own = &usages[value->index];
    struct usage *input = &usages[value->inputs[i]->index];

    if (value->kind == VALUE_KERNEL) {
        const struct kernel *family = value->kernel.family;
        input->has_plain_reader |= family->input_narrowing[i] != NARROW_ALWAYS;
        input->must_be_wide |= family->input_narrowing[i] == NARROW_NEVER ||
                               (own->must_be_wide && family->output_narrowing == NARROW_LIKE_INPUT);
    } else if (value->kind == VALUE_ELEMENTWISE) {
        bool rounds = dtype_is_int(value->dtype) || is_rounding(value) || value->opcode == OP_SIN ||
                      value->opcode == OP_COS;
        input->has_plain_reader = true;
        input->must_be_wide |= rounds || (own->must_be_wide && value->dtype == DTYPE_F32);
    } else {
        input->has_plain_reader |= own->has_plain_reader;
        input->must_be_wide |= own->must_be_wide;
    }
}

static void narrow(struct compilation *c) {
    struct usage *usages = ARENA_NEW(c->builder.arena, struct usage, c->graph.values.count);

    ARRAY_FOREACH (value, &c->graph.values)
        usages[(*value)->index].range = range_of(usages, *value);
    ARRAY_FOREACH (output, &c->graph.outputs)
        usages[(*output)->index].has_plain_reader = true;

    for (size_t i = c->graph.values.count; i-- > 0;) {
        const struct value *value = c->graph.values.items[i];
        const struct usage *usage = &usages[i];
        if (value->folded)
            continue;
        bool exact = c->placements[i].exact;
        for (uint32_t j = 0; j < value->input_count; j++) {
            tell_input(usages, value, j);
            placement_of(c, value->inputs[j])->exact |= exact;
        }
        if (value->dtype == DTYPE_F32 && !usage->must_be_wide && !exact &&
            (usage->range == RANGE_ACTIVATION || !usage->has_plain_reader))
            c->placements[i].stored = DTYPE_F16;
    }
}

void choose_types(struct compilation *c) {
    ARRAY_FOREACH (value, &c->graph.values) {
        bool widened = c->options.precision == PRECISION_FP32 && (*value)->dtype == DTYPE_F16;
        placement_of(c, *value)->stored = widened ? DTYPE_F32 : (*value)->dtype;
    }
    if (c->options.precision == PRECISION_FP16)
        narrow(c);
}

enum dtype required_type(const struct compilation *c, const struct value *kernel, uint32_t input) {
    bool narrowed = c->options.precision == PRECISION_FP16 && !placement_of(c, kernel)->exact &&
                    kernel->inputs[input]->dtype == DTYPE_F32 &&
                    kernel->kernel.family->input_narrowing[input] == NARROW_ALWAYS;

    return narrowed ? DTYPE_F16 : DTYPE_NONE;
}

bool reads_halves(const struct compilation *c, const struct value *kernel, uint32_t input) {
    return required_type(c, kernel, input) == DTYPE_F16 ||
           (kernel->inputs[input]->dtype == DTYPE_F16 && c->options.precision != PRECISION_FP32);
}
