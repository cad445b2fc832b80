#include "kernels/convolution.h"
#include "kernels/launch.h"
#include "shaders/depthwise/parameters.h"

extern const struct shader depthwise_shader;

enum {
    KNOB_LANES,
    KNOB_ACROSS,
    KNOB_DOWN,
    KNOB_ROLLED, /* the window is a loop, though it could be unrolled */
};
enum {
    UNROLLED_TAPS = 49,
    UNROLLED_STRIDE = 2,
    BLOCK_REGISTERS = 96, /* that a thread needs for two pixels by two */
    UNROLLED_REGISTERS = 48,
};

static bool unrolls(const struct problem *problem) {
    const struct conv_attributes *conv = problem->attributes;

    return conv->size[0] * conv->size[1] <= UNROLLED_TAPS && conv->dilation[0] == 1 &&
           conv->dilation[1] == 1 && MAX(conv->stride[0], conv->stride[1]) <= UNROLLED_STRIDE;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct view *output = &problem->output;

    key->global_size[0] = output->dims[1];
    key->global_size[1] = output->dims[3];
    key->global_size[2] = output->dims[0] * output->dims[2];
    describe_window(problem, key);
    *flops = 2.0 * (double)view_count(output) * problem->inputs[1].dims[0];
}

/* Larger blocks load less, but pay only when there are threads to spare. */
static bool has_plenty(const struct problem *problem, const struct caps *caps) {
    return view_count(&problem->output) > (int64_t)caps->compute_units * 4096;
}

static void offer_block(const struct caps *caps, enum effort effort, struct variant variant,
                        struct variants *variants) {
    uint32_t smallest = effort == EFFORT_HEAVY ? 32 : 64;
    uint32_t step = effort == EFFORT_HEAVY ? 2 : 4;

    variant.baked = 1;
    for (variant.workgroup[0] = smallest; variant.workgroup[0] <= 512; variant.workgroup[0] *= step)
        offer_variant(variants, caps, variant);
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    static const uint32_t blocks[][2] = {{1, 1}, {2, 1}, {2, 2}, {4, 1}, {4, 2}, {7, 1}};
    const struct view *inputs = problem->inputs;
    bool eight = inputs[0].dtype == DTYPE_F16 && inputs[1].dtype == DTYPE_F16 &&
                 view_is_aligned(&inputs[0], 1, 8) && view_is_aligned(&inputs[1], 1, 8);
    bool large = unrolls(problem) && has_plenty(problem, caps) && caps->vendor != VENDOR_SOFTWARE &&
                 (caps->registers == 0 || caps->registers >= BLOCK_REGISTERS);
    bool rolled = unrolls(problem) && caps->registers != 0 && caps->registers < UNROLLED_REGISTERS;
    struct variant standard = {.knobs = {4, large ? 2 : 1, large ? 2 : 1, rolled}};

    offer_workgroups(variants, caps, EFFORT_OFF, standard, 128, false);
    for (size_t i = 0; i < (unrolls(problem) ? COUNT_OF(blocks) : 1) && effort != EFFORT_OFF; i++) {
        bool likely = large ? i >= 2 : i <= 2;
        if (!likely && (effort == EFFORT_WIDE || caps->vendor == VENDOR_SOFTWARE))
            continue;
        for (uint32_t lanes = 4; lanes <= (eight ? 8 : 4); lanes += 4)
            offer_block(caps, effort,
                        (struct variant){.knobs = {lanes, blocks[i][0], blocks[i][1]}}, variants);
    }
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct conv_attributes *conv = problem->attributes;
    const struct view *output = &problem->output;
    const struct view *weights = &problem->inputs[1];
    const uint32_t *knobs = launch->variant->knobs;
    int32_t lanes = (int32_t)knobs[KNOB_LANES];
    struct depthwise_parameters parameters = {
        .picture = picture_of(problem, lanes),
        .weight_offset = weights->offset / lanes,
        .weight_pitch = weights->strides[0] / lanes,
        .images = output->dims[0],
        .fill = fill_bits(problem),
    };

    launch->constants[DEPTHWISE_EDGES] = edges_of(problem);
    launch->constants[DEPTHWISE_PIXELS_ACROSS] = knobs[KNOB_ACROSS];
    launch->constants[DEPTHWISE_PIXELS_DOWN] = knobs[KNOB_DOWN];
    if (unrolls(problem) && !knobs[KNOB_ROLLED]) {
        launch->constants[DEPTHWISE_WINDOW_WIDTH] = conv->size[1];
        launch->constants[DEPTHWISE_WINDOW_HEIGHT] = conv->size[0];
        launch->constants[DEPTHWISE_STRIDE_X] = conv->stride[1];
        launch->constants[DEPTHWISE_STRIDE_Y] = conv->stride[0];
    }
    launch->loop_turns = (uint64_t)conv->size[0] * (conv->size[1] + 2);
    launch_parameters(launch, &parameters, sizeof parameters);
    launch_frame(launch, (int[LIMIT_RANK]){0, 2, 3, 1}, true, lanes);

    uint64_t threads = output->dims[0] * ceil_div(output->dims[1], lanes) *
                       ceil_div(output->dims[2], knobs[KNOB_DOWN]) *
                       ceil_div(output->dims[3], knobs[KNOB_ACROSS]);
    launch->group_count = ceil_div(threads, launch->variant->workgroup[0]);
    return 0;
}

const struct kernel depthwise_kernel = {
    .name = "depthwise",
    .shaders = {&depthwise_shader},
    .program_operands = 5,
    .input_layouts = {LAYOUT_CHANNELS, LAYOUT_ROWS},
    .output_layout = LAYOUT_CHANNELS,
    .input_narrowing = {NARROW_ALWAYS, NARROW_ALWAYS},
    .output_narrowing = NARROW_ALWAYS,
    .describe = describe,
    .offer = offer,
    .prepare = prepare,
};
