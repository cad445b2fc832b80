#include "kernels/sort.h"

#include <inttypes.h>

#include "kernels/launch.h"

extern const struct shader sort_runs_shader, merge_runs_shader;

enum {
    /* Steps of the bitonic network over SORT_BLOCK entries, with loading and storing. */
    BLOCK_STEPS = 57,
    SEARCH_STEPS_MAX = 32,
};

static struct sort_parameters start_pass(struct launch *launch) {
    const struct sort_attributes *attributes = launch->problem->attributes;
    const struct view *input = &launch->problem->inputs[0];
    const struct view *output = &launch->problem->output;
    struct sort_parameters parameters = {
        .rows = input->dims[0],
        .count = input->dims[1],
        .run = attributes->run,
        .kept = attributes->kept,
        .result_count = output->dims[1],
        .offset = input->offset,
        .row_stride = input->strides[0],
        .stride = input->strides[1],
    };

    launch->constants[0] = output->dims[2] == sort_entry_words(DTYPE_I64);
    launch->constants[1] = attributes->descending;
    launch_moves_only(launch);
    launch_parameters(launch, &parameters, sizeof parameters);
    return parameters;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct sort_attributes *attributes = problem->attributes;

    key->global_size[0] = problem->inputs[0].dims[1];
    key->global_size[1] = problem->inputs[0].dims[0];
    key_detail(key, " run=%" PRIu32, attributes->run);
    *flops = (double)BLOCK_STEPS * key->global_size[0] * key->global_size[1];
}

static void offer_runs(const struct problem *problem, const struct caps *caps, enum effort effort,
                       struct variants *variants) {
    uint32_t threads = caps->vendor == VENDOR_SOFTWARE ? 64 : SORT_BLOCK / 2;

    offer_workgroups(variants, caps, effort, (struct variant){0}, threads, false);
}

static int prepare_runs(struct launch *launch, struct error *err) {
    struct sort_parameters pass = start_pass(launch);

    launch->group_count =
        ceil_div(pass.rows * ceil_div(pass.count, pass.run), SORT_BLOCK / pass.run);
    launch->loop_turns = BLOCK_STEPS * (ceil_div(SORT_BLOCK, launch->variant->workgroup[0]) + 2);
    return 0;
}

static int prepare_merge(struct launch *launch, struct error *err) {
    struct sort_parameters pass = start_pass(launch);

    launch->group_count = ceil_div((uint64_t)pass.rows * pass.count, launch->variant->workgroup[0]);
    launch->loop_turns = SEARCH_STEPS_MAX;
    return 0;
}

const struct kernel sort_runs_kernel = {
    .name = "sort_runs",
    .shaders = {&sort_runs_shader},
    .output_layout = LAYOUT_DENSE,
    .describe = describe,
    .offer = offer_runs,
    .prepare = prepare_runs,
};

const struct kernel merge_runs_kernel = {
    .name = "merge_runs",
    .shaders = {&merge_runs_shader},
    .input_layouts = {LAYOUT_DENSE},
    .output_layout = LAYOUT_DENSE,
    .describe = describe,
    .prepare = prepare_merge,
};
