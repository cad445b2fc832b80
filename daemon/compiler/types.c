/* Chooses the type that each value is stored in. Under fp16 an fp32 value is narrowed when it is an
 * activation, or when only the matrix units read it. Anything that may leave the range of a half,
 * or that ends up as a coordinate, an angle, a rank or a softmax score, stays wide. So does what
 * exactness.c has marked, and what earlier jobs have found not to fit. */
#include <math.h>

#include "compiler/compilation.h"
#include "compiler/passes.h"
#include "kernels/attention.h"
#include "kernels/convolution.h"
#include "kernels/gather.h"
#include "ops/core/product.h"

/* Smaller tables, and those of short rows, save little and may well hold coordinates. */
enum {
    EMBEDDING_ELEMENTS_MIN = 1 << 16,
    EMBEDDING_WIDTH_MIN = 32
};

/* In rising order of what wins when they meet. */
enum range {
    RANGE_NEUTRAL,
    RANGE_ACTIVATION,
    RANGE_UNBOUNDED
};

/* How far into a network a value lies. Linear maps of inputs and constants make coordinates and
 * angles, and are few. Features are what the matrix units are for. */
enum stage {
    STAGE_GIVEN,
    STAGE_LINEAR,
    STAGE_FEATURE
};

struct usage {
    enum range range;
    enum stage stage;
    bool must_be_wide;
    bool has_plain_reader; /* one that is not the matrix units */
    bool is_carried;       /* into a repeat's next turn, where errors add up */
    bool is_passed_on;     /* to an output, by copies alone */
};

/* Whether its elements are those of its inputs. */
static bool only_copies(const struct value *value) {
    return value_is_view(value) || value->kind == VALUE_CONCAT || value->kind == VALUE_CARRIED ||
           value->kind == VALUE_RESULT || value_is_op(value, OP_SELECT) ||
           (value->kind == VALUE_KERNEL &&
            value->kernel.family->output_narrowing == NARROW_LIKE_INPUT);
}

static bool feeds_matrix_units(const struct value *value, uint32_t input) {
    return value->kind == VALUE_KERNEL &&
           value->kernel.family->input_narrowing[input] == NARROW_ALWAYS;
}

static bool looks_up_embeddings(const struct value *value) {
    if (!value_is_kernel(value, &gather_kernel))
        return false;

    const struct gather_attributes *gather = value->kernel.attributes;
    const struct value *table = value->inputs[0];
    return value_is_fixed(table) && table->shape.rank == 2 && gather->axis == 0 &&
           value_count(table) >= EMBEDDING_ELEMENTS_MIN &&
           value_columns(table) >= EMBEDDING_WIDTH_MIN;
}

static bool narrows_operand(const struct value *value, uint32_t input) {
    return feeds_matrix_units(value, input) || (input == 0 && looks_up_embeddings(value));
}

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

/* What was exact is not rounded for lying beside an activation. A constant is, as weights are,
 * unless it goes out as it is. */
static enum range range_of_parts(const struct usage *usages, const struct value *value) {
    enum range range = joint_range(usages, value);

    for (uint32_t i = 0; i < value->input_count && range == RANGE_ACTIVATION; i++) {
        const struct value *part = value->inputs[i];
        if (part->dtype == DTYPE_F32 && usages[part->index].range == RANGE_NEUTRAL &&
            (!part->folded || usages[value->index].is_passed_on))
            range = RANGE_NEUTRAL;
    }
    return range;
}

static enum range range_of_step(const struct usage *usages, const struct value *value) {
    enum range range = joint_range(usages, value);

    switch (value->opcode) {
    case OP_SIGMOID:
    case OP_TANH:
    case OP_ERF:
    case OP_ERFC:
    case OP_LOG1P:
        return MIN(range, RANGE_ACTIVATION);
    case OP_EXP:
    case OP_POW:
        return RANGE_UNBOUNDED;
    case OP_MUL:
        return value->inputs[0] == value->inputs[1] ? RANGE_UNBOUNDED : range;
    case OP_DIV:
        return value->inputs[1]->folded ? range : RANGE_UNBOUNDED;
    case OP_SELECT:
        return range_of_parts(usages, value);
    default:
        return range;
    }
}

static enum range range_of(const struct usage *usages, const struct value *value) {
    if (value->kind == VALUE_ELEMENTWISE)
        return range_of_step(usages, value);
    if (value->kind == VALUE_CARRIED)
        return RANGE_UNBOUNDED;
    if (value->kind != VALUE_KERNEL)
        return range_of_parts(usages, value);

    enum narrowing narrowing = value->kernel.family->output_narrowing;
    if (narrowing == NARROW_LIKE_INPUT)
        return range_of_argument(usages, value->inputs[0]);
    return narrowing == NARROW_ALWAYS ? RANGE_ACTIVATION : RANGE_UNBOUNDED;
}

static bool is_arithmetic(uint32_t opcode) {
    return opcode == OP_ADD || opcode == OP_SUB || opcode == OP_MUL || opcode == OP_DIV ||
           opcode == OP_NEG || opcode == OP_CAST || opcode == OP_SELECT;
}

static enum stage stage_of(const struct usage *usages, const struct value *value) {
    enum stage stage = STAGE_GIVEN;

    for (uint32_t i = 0; i < value->input_count; i++)
        stage = MAX(stage, usages[value->inputs[i]->index].stage);
    if (is_product(value))
        return MAX(stage, STAGE_LINEAR);
    if (value->kind == VALUE_KERNEL && value->kernel.family->output_narrowing == NARROW_ALWAYS)
        return STAGE_FEATURE;
    if (value->kind == VALUE_ELEMENTWISE && stage == STAGE_LINEAR && !is_arithmetic(value->opcode))
        return STAGE_FEATURE;
    return stage;
}

/* The need of a value that gets rounded, or of an angle, whose error grows with its size. */
static bool magnifies_errors(const struct value *step) {
    return dtype_is_int(step->dtype) || (step->opcode >= OP_FLOOR && step->opcode <= OP_ROUND) ||
           step->opcode == OP_SIN || step->opcode == OP_COS;
}

static void tell_input(struct compilation *c, struct usage *usages, const struct value *value,
                       uint32_t i) {
    const struct usage *own = &usages[value->index];
    struct usage *input = &usages[value->inputs[i]->index];

    if (value->kind == VALUE_KERNEL) {
        const struct kernel *family = value->kernel.family;
        bool passes_need =
            family->output_narrowing == NARROW_LIKE_INPUT || own->stage == STAGE_LINEAR;
        input->has_plain_reader |=
            !feeds_matrix_units(value, i) || placement_of(c, value)->reads_wide;
        input->must_be_wide |=
            family->input_narrowing[i] == NARROW_NEVER || (own->must_be_wide && passes_need);
    } else if (value->kind == VALUE_ELEMENTWISE) {
        input->has_plain_reader = true;
        input->must_be_wide |=
            magnifies_errors(value) || (own->must_be_wide && value->dtype == DTYPE_F32);
    } else if (value->kind == VALUE_REPEAT) {
        input->is_carried |= i < 2 * value->repeat.state_count;
        input->has_plain_reader |= input->is_carried;
    } else {
        input->is_carried |= own->is_carried && value_is_view(value);
        input->has_plain_reader |= own->has_plain_reader;
        input->must_be_wide |= own->must_be_wide;
    }
}

static struct usage *survey(struct compilation *c) {
    struct usage *usages = ARENA_NEW(c->builder.arena, struct usage, c->graph.values.count);

    ARRAY_FOREACH (output, &c->graph.outputs)
        usages[(*output)->index] = (struct usage){.has_plain_reader = true, .is_passed_on = true};
    for (size_t i = c->graph.values.count; i-- > 0;) {
        const struct value *value = c->graph.values.items[i];
        for (uint32_t j = 0; j < value->input_count && usages[i].is_passed_on; j++)
            usages[value->inputs[j]->index].is_passed_on |= only_copies(value);
    }
    ARRAY_FOREACH (value, &c->graph.values) {
        if ((*value)->folded)
            continue;
        usages[(*value)->index].range = range_of(usages, *value);
        usages[(*value)->index].stage = stage_of(usages, *value);
    }
    return usages;
}

static void narrow(struct compilation *c) {
    struct usage *usages = survey(c);

    for (size_t i = c->graph.values.count; i-- > 0;) {
        const struct value *value = c->graph.values.items[i];
        const struct usage *usage = &usages[i];
        struct placement *placement = &c->placements[i];
        if (value->folded)
            continue;
        placement->reads_wide |=
            placement->exact || (usage->must_be_wide && usage->stage == STAGE_LINEAR) ||
            ((usage->must_be_wide || usage->is_passed_on) && looks_up_embeddings(value));
        for (uint32_t j = 0; j < value->input_count; j++) {
            tell_input(c, usages, value, j);
            placement_of(c, value->inputs[j])->exact |= placement->exact;
        }
        if (value->dtype == DTYPE_F32 && !usage->must_be_wide && !usage->is_carried &&
            !placement->exact && !placement->misfits &&
            (usage->range == RANGE_ACTIVATION || !usage->has_plain_reader))
            placement->stored = DTYPE_F16;
    }
}

site_id site_of(const struct node *node, enum site_kind kind) {
    for (size_t i = 0; node && i < node->output_count; i++)
        if (node->outputs[i] != NO_SYMBOL)
            return site_at(node->outputs[i], kind);
    return SITE_EVERYWHERE;
}

/* Whether a result is about as large as the largest argument, so that a job need not find that out.
 */
static bool keeps_magnitude(const struct value *value) {
    return only_copies(value) || value_is_op(value, OP_ADD) || value_is_op(value, OP_SUB) ||
           value_is_op(value, OP_CAST);
}

static void follow_misfits(struct compilation *c, const struct value *value) {
    const struct sites *sites = c->options.wide;
    struct placement *placement = placement_of(c, value);
    bool misfits = sites_have(sites, site_of(value->origin, SITE_RESULTS));

    for (uint32_t i = 0; i < value->input_count; i++) {
        bool input_misfits = placement_of(c, value->inputs[i])->misfits;
        misfits |= input_misfits && keeps_magnitude(value);
        placement->reads_misfits |=
            narrows_operand(value, i) &&
            (input_misfits || sites_have(sites, site_of(value->origin, SITE_OPERANDS)));
    }
    placement->misfits = misfits && (value->dtype == DTYPE_F16 || value->dtype == DTYPE_F32);
    placement->reads_wide = placement->reads_misfits;
}

static bool convolves_bytes(const struct value *value) {
    return (value_is_kernel(value, &conv_kernel) || value_is_kernel(value, &depthwise_kernel)) &&
           ((const struct conv_attributes *)value->kernel.attributes)->of_bytes &&
           value->dtype == DTYPE_F32;
}

/* Halves lose nothing of them, so it is no matter what else reads them. */
static void narrow_whole_numbers(struct compilation *c, const struct value *value) {
    while (value_is_view(value))
        value = value->inputs[0];
    if (value->kind == VALUE_ELEMENTWISE && !value->folded)
        placement_of(c, value)->stored = DTYPE_F16;
}

void choose_types(struct compilation *c) {
    ARRAY_FOREACH (value, &c->graph.values) {
        struct placement *placement = placement_of(c, *value);
        if (c->options.wide && !(*value)->folded)
            follow_misfits(c, *value);
        bool widened = c->options.precision == PRECISION_FP32 || placement->misfits;
        placement->stored = widened && (*value)->dtype == DTYPE_F16 ? DTYPE_F32 : (*value)->dtype;
    }
    if (c->options.precision == PRECISION_FP16)
        narrow(c);
    ARRAY_FOREACH (value, &c->graph.values)
        if (convolves_bytes(*value))
            narrow_whole_numbers(c, (*value)->inputs[0]);
}

enum dtype required_type(const struct compilation *c, const struct value *kernel, uint32_t input) {
    const struct placement *placement = placement_of(c, kernel);
    const struct value *operand = kernel->inputs[input];

    if (convolves_bytes(kernel))
        return operand->dtype == DTYPE_F32 ? DTYPE_F16 : DTYPE_NONE;
    /* See CHECK_OPERANDS. */
    if (placement->reads_misfits && input == 0 && operand->dtype == DTYPE_F16 && !operand->folded)
        return DTYPE_F32;
    /* To narrow a cache would cost more than to read it. */
    if (value_is_kernel(kernel, &attention_kernel) &&
        kernel->shape.dims[kernel->shape.rank - 2] <= ATTENTION_FEW_QUERIES)
        return DTYPE_NONE;
    bool narrowed = c->options.precision == PRECISION_FP16 && !placement->reads_wide &&
                    operand->dtype == DTYPE_F32 && narrows_operand(kernel, input);
    return narrowed ? DTYPE_F16 : DTYPE_NONE;
}

bool reads_halves(const struct compilation *c, const struct value *kernel, uint32_t input) {
    return required_type(c, kernel, input) == DTYPE_F16 ||
           (kernel->inputs[input]->dtype == DTYPE_F16 && c->options.precision != PRECISION_FP32 &&
            !placement_of(c, kernel)->reads_misfits);
}
