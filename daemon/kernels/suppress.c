#include "kernels/suppress.h"

#include "kernels/launch.h"

extern const struct shader suppress_shader;

enum {
    INPUT_LISTS,
    INPUT_BOXES,
    INPUT_ORDER,
    THREADS_MAX = 512,
};

static uint32_t thread_count(const struct caps *caps) {
    return MIN(caps->max_invocations, THREADS_MAX) / SUPPRESS_CHUNK * SUPPRESS_CHUNK;
}

uint64_t suppress_chunk_turns(const struct caps *caps, uint64_t first, uint64_t most_kept) {
    uint64_t tiles = ceil_div(MIN(first, most_kept), thread_count(caps));
    uint64_t within_chunk = 2 * (SUPPRESS_CHUNK + 2) + 2;

    return tiles * (SUPPRESS_CHUNK / SUPPRESS_UNROLL + 2) + within_chunk;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct suppress_attributes *attributes = problem->attributes;

    key->global_size[0] = attributes->end - attributes->first;
    key->global_size[1] = problem->output.dims[0];
    *flops = (double)key->global_size[0] * (double)view_count(&problem->output);
}

/* The work depends on the data, so there is nothing for the tuner to compare. */
static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    offer_variant(variants, caps, (struct variant){.workgroup = {thread_count(caps)}});
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct suppress_attributes *attributes = problem->attributes;
    const struct view *order = &problem->inputs[INPUT_ORDER];
    struct suppress_parameters parameters = {
        .box_count = order->dims[1],
        .class_count = order->dims[0] / problem->inputs[INPUT_BOXES].dims[0],
        .most_kept = problem->output.dims[1] - 1,
        .first = attributes->first,
        .end = attributes->end,
        .order_offset = order->offset,
        .order_row_stride = order->strides[0],
        .order_stride = order->strides[1],
    };

    launch->constants[0] = attributes->centred;
    launch->constants[1] = attributes->has_score_threshold;
    launch->group_count = order->dims[0];
    for (uint64_t first = attributes->first; first < attributes->end; first += SUPPRESS_CHUNK)
        launch->loop_turns += suppress_chunk_turns(launch->caps, first, parameters.most_kept);
    launch_parameters(launch, &parameters, sizeof parameters);
    return 0;
}

const struct kernel suppress_kernel = {
    .name = "suppress",
    .shaders = {&suppress_shader},
    .input_layouts = {LAYOUT_ANY, LAYOUT_DENSE, LAYOUT_ANY, LAYOUT_DENSE, LAYOUT_DENSE},
    .output_layout = LAYOUT_DENSE,
    .updates_input = true,
    .describe = describe,
    .offer = offer,
    .prepare = prepare,
};
