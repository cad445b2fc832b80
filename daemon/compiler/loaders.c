/* Has kernels compute the group before them as they load its result, where that is faster than to
 * store it. A product takes in a norm, or steps whose other operands are lists of channels. A norm
 * that others read too then runs beside later dispatches. An append takes in any steps.
 * step_loaders.c has the other kernels. */
#include <math.h>

#include "compiler/compilation.h"
#include "compiler/loader_program.h"
#include "compiler/passes.h"
#include "kernels/append.h"
#include "kernels/convolution.h"
#include "kernels/host.h"
#include "kernels/normalise.h"
#include "ops/core/evaluate.h"

/* A product, and the group that makes its left operand. */
struct candidate {
    const struct value *product;
    struct product_outline outline;
    struct group *group;
    int channel_axis; /* in the group's shape */
    bool is_alone;    /* nothing else reads the reshapes between the two */

    struct group steps; /* the group, with its source as the seed */
    struct absorbed_group absorbed;
};

static int channel_axis_of(const struct candidate *candidate, const struct value *value) {
    return candidate->outline.is_conv ? 1 : value->shape.rank - 1;
}

static bool keeps_channels(const struct candidate *candidate, const struct value *reshaped) {
    const struct value *source = reshaped->inputs[0];

    if (!candidate->outline.is_conv)
        return source->shape.rank > 0 && value_columns(source) == value_columns(reshaped);
    return source->shape.rank > 1 && source->shape.dims[0] == reshaped->shape.dims[0] &&
           source->shape.dims[1] == reshaped->shape.dims[1];
}

static bool find_group(const struct compilation *c, struct candidate *candidate) {
    const struct value *value = candidate->product->inputs[0];

    candidate->is_alone = true;
    while (value->kind == VALUE_RESHAPE && keeps_channels(candidate, value)) {
        candidate->is_alone &= value->use_count == 1;
        value = value->inputs[0];
    }
    candidate->group = placement_of(c, value)->group;
    candidate->channel_axis = channel_axis_of(candidate, value);
    if (!candidate->group || value->turn != candidate->product->turn ||
        value->shape.dims[candidate->channel_axis] % LOADED_CHANNEL_MULTIPLE != 0)
        return false;
    if (candidate->group->anchor)
        return value_is_kernel(candidate->group->anchor, &normalise_kernel) &&
               !candidate->group->absorbed;
    return candidate->is_alone && value->use_count == 1;
}

static bool encode_for_product(const struct compilation *c, struct candidate *candidate) {
    candidate->steps = *candidate->group;
    candidate->steps.seed = find_source_beside_lists(candidate->group, candidate->channel_axis);
    return encode_loader(c, candidate->product, &candidate->steps, true, &candidate->absorbed);
}

static bool find_source_view(const struct compilation *c, struct candidate *candidate) {
    const struct value *left = candidate->product->inputs[0];
    const struct value *source = candidate->steps.seed;
    struct view *view = &candidate->absorbed.source;

    if (candidate->group->anchor)
        source = source->inputs[0];
    return find_stored_view(c, source, view) && view_reshape(view, &left->shape, view) &&
           view_is_aligned(view, channel_axis_of(candidate, left), 4);
}

/* A product makes halves of a norm's results with no check. Before the scale, their squares add up
 * to no more than the row's length. */
static bool norm_stays_in_range(struct compilation *c, const struct candidate *candidate) {
    static const uint32_t opcodes[LOADER_OPERANDS] = {OP_MUL, OP_ADD};
    const struct program *program = &candidate->absorbed.loader.program;
    struct builder *b = &c->builder;
    double largest[LOADER_OPERANDS] = {1, 0};

    if (program->step_count != program->operand_count || program->step_count > LOADER_OPERANDS)
        return false;
    for (uint32_t i = 0; i < program->step_count; i++) {
        uint32_t step = program->steps[i];
        uint32_t before = i == 0 ? 0 : REGISTER_STEPS;
        struct host_tensor row;
        if (STEP_OPCODE(step) != opcodes[i] ||
            (1U << STEP_ARGUMENT(step, 0) | 1U << STEP_ARGUMENT(step, 1)) !=
                (1U << before | 1U << (SLOTS - 1 - i)) ||
            !value_is_fixed(candidate->absorbed.operands[i]))
            return false;
        if (evaluate(b->arena, candidate->absorbed.operands[i], &row, b->err) < 0)
            fail_with_error(b);
        largest[i] = host_largest_magnitude(&row);
    }
    return largest[0] >= 1 / LARGE_NUMBER &&
           largest[0] * sqrt((double)candidate->outline.depth) + largest[1] < HALF_OVERFLOW / 2;
}

/* By the builder, which computes on small constants at once. */
static bool keeps_zero(struct builder *b, const struct group *steps) {
    struct value *results[PROGRAM_STEPS];

    for (uint32_t i = 0; i < steps->step_count; i++) {
        const struct value *step = steps->steps[i];
        struct value *arguments[3] = {0};
        for (uint32_t j = 0; j < step->input_count; j++) {
            struct value *input = step->inputs[j];
            arguments[j] =
                input == steps->seed ? number(b, input->dtype, 0) : value_without_broadcast(input);
            for (uint32_t k = 0; k < i; k++)
                arguments[j] = steps->steps[k] == input ? results[k] : arguments[j];
        }
        results[i] = elementwise(b, step->opcode, step->dtype, arguments);
    }
    return steps->step_count == 0 || is_number(results[steps->step_count - 1], 0);
}

static bool suits_padding(struct compilation *c, const struct candidate *candidate) {
    const struct value *product = candidate->product;
    const struct conv_attributes *conv = product->kernel.attributes;

    if (!candidate->outline.is_conv ||
        !conv_has_padding(conv, &product->inputs[0]->shape, &product->shape))
        return true;
    return conv->fill == 0 && candidate->absorbed.loader.program.operand_count == 0 &&
           keeps_zero(&c->builder, &candidate->steps);
}

/* See check_loaded_range() in the shaders. */
static bool can_mark_its_results(const struct compilation *c, const struct value *product) {
    const struct placement *root = placement_of(c, placement_of(c, product)->group->root);

    return root->view.dtype == DTYPE_F16 && lies_in(c, &root->view, SPACE_ARENA) && !root->misfits;
}

static bool is_safe(struct compilation *c, struct candidate *candidate) {
    bool has_halves = candidate->absorbed.source.dtype == DTYPE_F16;

    if (has_halves && !reads_halves(c, candidate->product, 0))
        return false;
    if (candidate->group->anchor)
        return norm_stays_in_range(c, candidate);
    return has_halves == candidate->outline.has_halves && suits_padding(c, candidate) &&
           !placement_of(c, candidate->group->root)->misfits &&
           (!has_halves || can_mark_its_results(c, candidate->product));
}

static void absorb_into_product(struct compilation *c, const struct value *product) {
    struct candidate candidate = {product};
    struct loader *loader = &candidate.absorbed.loader;

    if (!outline_product(c, product, &candidate.outline) || !find_group(c, &candidate) ||
        !encode_for_product(c, &candidate) || !find_source_view(c, &candidate))
        return;
    if (candidate.group->anchor) {
        const struct normalise_attributes *norm = candidate.group->anchor->kernel.attributes;
        loader->norm = norm->kind;
        loader->epsilon = norm->epsilon;
    }

    struct product_outline loading = candidate.outline;
    loading.has_halves &= candidate.absorbed.source.dtype == DTYPE_F16;
    if (!loader_pays(loader, &loading, c->builder.caps) || !is_safe(c, &candidate))
        return;
    placement_of(c, product)->group->absorbed =
        arena_copy(c->builder.arena, &candidate.absorbed, sizeof candidate.absorbed);
    candidate.group->absorbed_uses += candidate.is_alone;
}

/* The rows may have their last axis split, as those of a rotary embedding do. */
static void absorb_into_append(struct compilation *c, const struct value *append) {
    const struct append_attributes *attributes = append->kernel.attributes;
    const struct value *rows = append->inputs[1];
    const struct value *made = rows->kind == VALUE_RESHAPE ? rows->inputs[0] : rows;
    struct group *source = placement_of(c, made)->group;
    struct group *own = placement_of(c, append)->group;
    int last = rows->shape.rank - 1;
    struct group_sources sources;

    if (!source || source->anchor || rows->use_count != 1 || made->use_count != 1 ||
        made->turn != append->turn || has_wide_steps(source) || attributes->axis == last ||
        made->shape.rank < rows->shape.rank ||
        memcmp(made->shape.dims, rows->shape.dims, last * sizeof rows->shape.dims[0]) != 0)
        return;
    find_sources(source, &sources);
    if (sources.operand_count == 0 || sources.operand_count > 1 + APPEND_OPERANDS)
        return;
    own->seed = sources.operands[0];
    own->step_count = source->step_count;
    memcpy(own->steps, source->steps, sizeof own->steps);
    source->absorbed_uses = 1;
}

static void split_like(const struct value *seed, struct view *view) {
    struct shape shape = seed->shape;

    for (int axis = 0; axis < view->rank - 1; axis++)
        shape.dims[axis] = view->dims[axis];
    view_reshape(view, &shape, view);
}

void split_for_append(const struct group *group, struct view *output, struct view *inputs) {
    if (!group->seed || !value_is_kernel(group->anchor, &append_kernel))
        return;
    split_like(group->seed, output);
    split_like(group->seed, &inputs[0]);
    split_like(group->seed, &inputs[2]);
}

void choose_loaders(struct compilation *c) {
    ARRAY_FOREACH (item, &c->graph.values) {
        const struct value *value = *item;
        c->builder.node = value->origin;
        if (value->kind != VALUE_KERNEL || value->folded)
            continue;
        if (value->kernel.family == &append_kernel)
            absorb_into_append(c, value);
        else if (!absorb_steps(c, value))
            absorb_into_product(c, value);
    }
    c->builder.node = NULL;
}
