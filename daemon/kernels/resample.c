#include "kernels/resample.h"

#include <math.h>

#include "base/half.h"
#include "kernels/sampling.h"

extern const struct shader resample_shader;

enum {
    CONSTANT_AXES,
    CONSTANT_FILTER,
    CONSTANT_BORDER,
    CONSTANT_FROM_GRID,
    CONSTANT_NORMALISES,
    CONSTANT_EXTRAPOLATES,
    CONSTANT_STRETCHED,
};

static uint64_t tap_count(const struct resample_attributes *attributes) {
    if (attributes->stretch > 1)
        return 2 * (uint64_t)ceilf((float)attributes->filter * attributes->stretch);
    return UINT64_C(1) << (attributes->filter * attributes->axis_count);
}

static uint32_t axis_mask(const struct resample_attributes *attributes) {
    uint32_t mask = 0;

    for (uint32_t i = 0; i < attributes->axis_count; i++)
        mask |= 1U << attributes->axes[i].axis;
    return mask;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct resample_attributes *attributes = problem->attributes;

    sampling_describe(problem, key);
    key_detail(key, " axes=%x filter=%u border=%u%s", axis_mask(attributes), attributes->filter,
               attributes->border, attributes->stretch > 1 ? " stretched" : "");
    *flops = 2 * (double)view_count(&problem->output) * (double)tap_count(attributes);
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    sampling_offer(problem, axis_mask(problem->attributes), true, caps, effort, variants);
}

static struct resample_parameters track_source(struct launch *launch) {
    const struct resample_attributes *attributes = launch->problem->attributes;
    const struct view *source = &launch->problem->inputs[0];
    uint64_t fill = register_bits(attributes->dtype, attributes->fill);
    struct resample_parameters parameters = {
        .fill = {(uint32_t)fill, (uint32_t)(fill >> 32)},
        .cubic_slope = float_to_bits(attributes->cubic_slope),
        .stretch = float_to_bits(attributes->stretch),
    };

    launch_track(launch, 1, source);
    for (uint32_t i = 0; i < attributes->axis_count; i++) {
        const struct resample_axis *axis = &attributes->axes[i];
        parameters.sizes[i] = source->dims[axis->axis];
        parameters.strides[i] = launch_free_axis(launch, 1, axis->axis);
        parameters.before[i] = float_to_bits(axis->before);
        parameters.factor[i] = float_to_bits(axis->factor);
        parameters.divisor[i] = float_to_bits(axis->divisor);
        parameters.after[i] = float_to_bits(axis->after);
        parameters.rounding[i] = axis->rounding;
    }
    return parameters;
}

static void finish_launch(struct launch *launch, const struct resample_parameters *parameters) {
    const struct resample_attributes *attributes = launch->problem->attributes;

    launch->constants[CONSTANT_AXES] = attributes->axis_count;
    launch->constants[CONSTANT_FILTER] = attributes->filter;
    launch->constants[CONSTANT_BORDER] = attributes->border;
    launch->constants[CONSTANT_NORMALISES] = attributes->normalises;
    launch->constants[CONSTANT_EXTRAPOLATES] = attributes->extrapolates;
    launch->constants[CONSTANT_STRETCHED] = attributes->stretch > 1;
    launch->loop_turns = tap_count(attributes) + 1;
    launch_parameters(launch, parameters, sizeof *parameters);
    launch_items(launch, launch->variant->knobs[SAMPLING_KNOB_LANES]);
}

static int prepare_resize(struct launch *launch, struct error *err) {
    const struct resample_attributes *attributes = launch->problem->attributes;
    struct resample_parameters parameters = track_source(launch);

    for (uint32_t i = 0; i < attributes->axis_count; i++) {
        struct view coordinate =
            view_coordinate(&launch->problem->output, attributes->axes[i].axis);
        launch_track(launch, 2 + (int)i, &coordinate);
    }
    if (attributes->filter == FILTER_NEAREST)
        launch_moves_only(launch);
    finish_launch(launch, &parameters);
    return 0;
}

static int prepare_warp(struct launch *launch, struct error *err) {
    const struct view *grid = &launch->problem->inputs[1];
    struct resample_parameters parameters = track_source(launch);
    struct view points = launch->problem->output;

    points.offset = grid->offset;
    points.strides[0] = grid->strides[0];
    points.strides[1] = 0;
    for (int axis = 2; axis < points.rank; axis++)
        points.strides[axis] = grid->strides[axis - 1];
    launch_track(launch, 2, &points);
    parameters.grid_stride = grid->strides[grid->rank - 1];
    launch->constants[CONSTANT_FROM_GRID] = true;
    finish_launch(launch, &parameters);
    return 0;
}

const struct kernel resize_kernel = {
    .name = "resize",
    .shaders = {&resample_shader},
    .program_operands = SLOTS - 2 - RESAMPLE_AXES,
    .input_layouts = {LAYOUT_LIKE_OUTPUT},
    .input_narrowing = {NARROW_LIKE_INPUT},
    .output_narrowing = NARROW_LIKE_INPUT,
    .describe = describe,
    .offer = offer,
    .prepare = prepare_resize,
};

const struct kernel warp_kernel = {
    .name = "warp",
    .shaders = {&resample_shader},
    .program_operands = SLOTS - 3,
    .input_layouts = {LAYOUT_CHANNELS, LAYOUT_ANY},
    .output_layout = LAYOUT_CHANNELS,
    .input_narrowing = {NARROW_LIKE_INPUT, NARROW_NEVER},
    .output_narrowing = NARROW_LIKE_INPUT,
    .describe = describe,
    .offer = offer,
    .prepare = prepare_warp,
};
