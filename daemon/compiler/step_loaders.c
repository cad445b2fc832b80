/* Norms, sums and depthwise convolutions take in the steps before them. They compute in fp32, so
 * what they load need not fit in halves. The first two load each element once, and always gain. */
#include "compiler/loader_program.h"
#include "kernels/convolution.h"
#include "kernels/normalise.h"
#include "kernels/reduce.h"

static bool is_norm(const struct value *value) {
    return value_is_kernel(value, &normalise_kernel) || value_is_kernel(value, &softmax_kernel) ||
           value_is_kernel(value, &log_softmax_kernel);
}

static bool is_sum(const struct value *value) {
    return (value_is_kernel(value, &reduce_kernel) ||
            value_is_kernel(value, &reduce_total_kernel) ||
            value_is_kernel(value, &reduce_scores_kernel)) &&
           value->input_count == 1;
}

/* A comparison's lanes would not line up with those of a sum's loads. */
static bool has_only_floats(const struct group *group) {
    for (uint32_t i = 0; i < group->step_count; i++)
        for (uint32_t j = 0; j < group->steps[i]->input_count; j++)
            if (!dtype_is_float(group->steps[i]->dtype) ||
                !dtype_is_float(group->steps[i]->inputs[j]->dtype))
                return false;
    return true;
}

/* A problem with a loader is not split into windows. */
static bool fit_descriptors(const struct compilation *c, const struct value *kernel,
                            const struct absorbed_group *absorbed) {
    struct view view;

    for (uint32_t i = 0; i < absorbed->loader.program.operand_count; i++) {
        struct value *operand = value_without_broadcast(absorbed->operands[i]);
        if (!operand->folded && !find_stored_view(c, operand, &view))
            return false;
    }
    return find_stored_view(c, placement_of(c, kernel)->group->root, &view) &&
           (uint64_t)value_count(kernel->inputs[0]) * sizeof(float) <=
               c->builder.caps->max_buffer_range;
}

/* The first operand of floats that is stored without repeats. */
static struct value *find_source(const struct compilation *c, const struct group *group) {
    struct group_sources sources;
    struct view view;

    find_sources(group, &sources);
    for (uint32_t i = 0; i < sources.operand_count; i++)
        if (sources.operands[i]->kind != VALUE_BROADCAST &&
            dtype_is_float(sources.operands[i]->dtype) &&
            find_stored_view(c, sources.operands[i], &view))
            return sources.operands[i];
    return NULL;
}

/* Its shader walks one operand, along one axis. */
static bool suits_sum(const struct value *sum, const struct absorbed_group *absorbed) {
    uint32_t operands = absorbed->loader.program.operand_count;
    int axes = 0;

    for (int axis = 0; axis < sum->shape.rank; axis++)
        axes += sum->shape.dims[axis] != sum->inputs[0]->shape.dims[axis];
    return operands == 0 || (operands == 1 && axes == 1);
}

static bool suits_depthwise(const struct compilation *c, const struct value *depthwise,
                            const struct absorbed_group *absorbed) {
    const struct conv_attributes *conv = depthwise->kernel.attributes;
    const struct view *source = &absorbed->source;

    return !conv->of_bytes && source->dims[1] % LOADED_CHANNEL_MULTIPLE == 0 &&
           view_is_aligned(source, 1, 4) &&
           depthwise_loader_pays(
               &absorbed->loader, (double)value_count(depthwise) * conv->size[0] * conv->size[1],
               (double)view_count(source) * (double)dtype_size(source->dtype), c->builder.caps);
}

static bool suits(const struct compilation *c, const struct value *kernel,
                  const struct absorbed_group *absorbed) {
    if (is_norm(kernel))
        return view_is_aligned(&absorbed->source, kernel->shape.rank - 1, 4);
    return is_sum(kernel) ? suits_sum(kernel, absorbed) : suits_depthwise(c, kernel, absorbed);
}

bool absorb_steps(struct compilation *c, const struct value *kernel) {
    bool is_depthwise = value_is_kernel(kernel, &depthwise_kernel);

    if (!is_depthwise && !is_norm(kernel) && !is_sum(kernel))
        return false;

    const struct value *input = kernel->inputs[0];
    struct group *group = placement_of(c, input)->group;
    if (!group || group->anchor || input->use_count != 1 || input->turn != kernel->turn ||
        value_count(input) == 0 || !dtype_is_float(input->dtype) ||
        (is_sum(kernel) && !has_only_floats(group)))
        return true;

    struct group steps = *group;
    struct absorbed_group absorbed = {0};
    steps.seed = is_depthwise ? find_source_beside_lists(group, 1) : find_source(c, group);
    if (encode_loader(c, kernel, &steps, is_depthwise, &absorbed) &&
        find_stored_view(c, steps.seed, &absorbed.source) &&
        fit_descriptors(c, kernel, &absorbed) && suits(c, kernel, &absorbed)) {
        placement_of(c, kernel)->group->absorbed =
            arena_copy(c->builder.arena, &absorbed, sizeof absorbed);
        group->absorbed_uses = 1;
    }
    return true;
}
