#include "kernels/regions.h"

#include "kernels/sampling.h"

extern const struct shader regions_shader;

enum {
    /* The boxes come with the job, so the shader checks this. */
    BIN_SAMPLES_MAX = 1 << 20,
    SAMPLE_FLOPS = 16,
};

/* The boxes are not known yet, so each is taken to cover its picture. */
static double samples_along(const struct problem *problem, int axis) {
    const struct regions_attributes *attributes = problem->attributes;

    if (attributes->samples > 0)
        return attributes->samples;
    return 1 + (double)problem->inputs[0].dims[axis] / problem->output.dims[axis];
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct regions_attributes *attributes = problem->attributes;

    sampling_describe(problem, key);
    key_detail(key, " mode=%u samples=%u", attributes->mode, attributes->samples);
    *flops = (double)view_count(&problem->output) * SAMPLE_FLOPS *
             MIN(samples_along(problem, 2) * samples_along(problem, 3), BIN_SAMPLES_MAX);
}

/* A track that gives the row of `list` for each box. */
static void track_by_box(struct launch *launch, int slot, const struct view *list) {
    struct view track = view_coordinate(&launch->problem->output, 0);

    track.offset = list->offset;
    track.strides[0] = list->strides[0];
    launch_track(launch, slot, &track);
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct regions_attributes *attributes = problem->attributes;
    const struct view *source = &problem->inputs[0];
    struct regions_parameters parameters = {
        .bins_across = problem->output.dims[3],
        .bins_down = problem->output.dims[2],
        .samples = attributes->samples,
        .sample_limit = MIN(BIN_SAMPLES_MAX, launch->caps->max_loop_turns / 2),
        .scale = attributes->scale,
        .shift = attributes->shift,
        .least_size = attributes->least_size,
    };
    const int free_axes[] = {3, 2, 0};

    launch_track(launch, 1, source);
    for (size_t i = 0; i < COUNT_OF(free_axes); i++) {
        parameters.sizes[i] = source->dims[free_axes[i]];
        parameters.strides[i] = launch_free_axis(launch, 1, free_axes[i]);
    }
    parameters.strides[3] = problem->inputs[1].strides[1];
    track_by_box(launch, 2, &problem->inputs[1]);
    track_by_box(launch, 3, &problem->inputs[2]);
    for (int i = 0; i < 2; i++) {
        struct view bin = view_coordinate(&problem->output, free_axes[i]);
        launch_track(launch, 4 + i, &bin);
    }

    launch_status(launch, REGIONS_STATUS_SLOT);
    launch->constants[0] = attributes->mode;
    launch->loop_turns = parameters.sample_limit;
    launch_parameters(launch, &parameters, sizeof parameters);
    launch_items(launch, launch->variant->knobs[SAMPLING_KNOB_LANES]);
    return 0;
}

/* The pictures' numbers have 64 bits, but one serves all lanes. */
static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    struct problem lanes = *problem;

    lanes.input_count = 2;
    sampling_offer(&lanes, ~2U, false, caps, effort, variants);
}

const struct kernel regions_kernel = {
    .name = "regions",
    .shaders = {&regions_shader},
    .program_operands = SLOTS - 1 - REGIONS_STATUS_SLOT,
    .input_layouts = {LAYOUT_CHANNELS},
    .output_layout = LAYOUT_CHANNELS,
    .input_narrowing = {NARROW_LIKE_INPUT, NARROW_NEVER},
    .output_narrowing = NARROW_LIKE_INPUT,
    .fault = "a box's batch index is out of range, or one of its bins is past the limit of samples",
    .describe = describe,
    .offer = offer,
    .prepare = prepare,
};
