#include "kernels/attention.h"

#include "base/half.h"
#include "kernels/launch.h"
#include "shaders/attention/parameters.h"

extern const struct shader attention_tiled_shader, attention_matrix_shader, attention_staged_shader,
    attention_rows_shader;

enum {
    INPUT_QUERIES,
    INPUT_KEYS,
    INPUT_VALUES,
    INPUT_MASK,
    /* Of a step. */
    INPUT_ANGLES,
    INPUT_NEWEST,
};

struct attention_extent attention_extent(const struct problem *problem) {
    const struct view *output = &problem->output;
    const struct view *keys = &problem->inputs[INPUT_KEYS];
    int last = output->rank - 1;
    struct attention_extent extent = {
        .queries = output->dims[last - 1],
        .keys = keys->dims[last - 1],
        .key_size = keys->dims[last],
        .value_size = output->dims[last],
    };

    extent.batches = view_count(output) / (extent.queries * extent.value_size);
    return extent;
}

static int32_t row_stride(const struct view *view) {
    return view->dims[view->rank - 2] > 1 ? view->strides[view->rank - 2] : 0;
}

static uint32_t mask_kind(const struct problem *problem) {
    const struct attention_attributes *attributes = problem->attributes;

    if (problem->kernel == &step_attention_kernel ||
        problem->input_count - attributes->bounded <= INPUT_MASK)
        return MASK_NONE;
    return !attributes->bias && row_stride(&problem->inputs[INPUT_MASK]) == 0 ? MASK_KEYS
                                                                              : MASK_FULL;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct attention_attributes *attributes = problem->attributes;
    struct attention_extent extent = attention_extent(problem);

    key->global_size[0] = extent.queries;
    key->global_size[1] = extent.keys;
    key->global_size[2] = extent.batches;
    key_detail(key, " sizes=%ju,%ju mask=%u", (uintmax_t)extent.key_size,
               (uintmax_t)extent.value_size, mask_kind(problem));
    if (attributes->bias)
        key_detail(key, " bias=%u", attributes->bias);
    if (attributes->bounded)
        key_detail(key, " window=%u", attributes->window);
    *flops = 2.0 * (double)(extent.batches * extent.queries) * (double)extent.keys *
             (double)(extent.key_size + extent.value_size);
}

/* An input moves with the frame from batch to batch; the shader walks its last two axes. */
static void track_batches(struct launch *launch, uint32_t input) {
    struct view track = launch->problem->inputs[input];

    for (int axis = track.rank - 2; axis < track.rank; axis++) {
        track.dims[axis] = launch->problem->output.dims[axis];
        track.strides[axis] = 0;
    }
    launch_track(launch, 1 + (int)input, &track);
}

static bool uses_matrix_units(const struct variant *variant) {
    return variant->algorithm == ATTENTION_MATRIX || variant->algorithm == ATTENTION_STAGED;
}

/* Whether a step's newest row can be read through the queries' slot, which frees its own. */
static bool newest_lies_with_queries(const struct problem *problem) {
    const struct view *queries = &problem->inputs[INPUT_QUERIES];
    const struct view *newest = &problem->inputs[INPUT_NEWEST];

    return newest->storage == queries->storage && newest->dtype == queries->dtype;
}

/* The memory for it takes the last two slots. */
static uint32_t split_keys(struct launch *launch, const struct attention_extent *extent) {
    const struct problem *problem = launch->problem;
    uint64_t rows = extent->batches * extent->queries;

    if (launch->variant->algorithm != ATTENTION_ROWS || problem->program.operand_count > 0 ||
        (problem->kernel == &step_attention_kernel && !newest_lies_with_queries(problem)))
        return 1;

    uint32_t splits = attention_row_splits(extent, launch->variant, launch->caps);
    if (splits > 1) {
        launch_own_memory(launch, ATTENTION_SCRATCH_SLOT, SPACE_ARENA,
                          rows * splits * (extent->value_size + 4) * sizeof(float));
        launch_own_memory(launch, ATTENTION_COUNTERS_SLOT, SPACE_COUNTERS, rows * sizeof(uint32_t));
    }
    return splits;
}

/* Under bounds, tiles differ in length. While all are in flight at once anyway, the longest of
 * every batch start first, and each gets a compute unit to itself. */
static uint32_t batches_abreast(const struct launch *launch,
                                const struct attention_extent *extent) {
    const uint64_t groups_per_unit = 4;

    if (launch->variant->algorithm == ATTENTION_ROWS ||
        attention_group_count(extent, launch->variant) >
            groups_per_unit * launch->caps->compute_units)
        return 1;
    return extent->batches;
}

static void set_constants(struct launch *launch, const struct attention_extent *extent) {
    const struct attention_attributes *attributes = launch->problem->attributes;
    uint32_t *constants = launch->constants;

    constants[ATTENTION_KEY_SIZE] = extent->key_size;
    constants[ATTENTION_VALUE_SIZE] = extent->value_size;
    constants[ATTENTION_MASK] = mask_kind(launch->problem);
    constants[ATTENTION_REPLACES] = attributes->replaces;
    constants[ATTENTION_GUARDED] = attributes->guarded;
    constants[ATTENTION_BOUNDED] = attributes->bounded;
    constants[ATTENTION_ADDS_KEY_MASK] = attributes->bias == BIAS_BESIDE_KEYS;
    memcpy(constants + ATTENTION_KNOBS, launch->variant->knobs,
           ATTENTION_KNOB_COUNT * sizeof(uint32_t));
    if (launch->problem->kernel == &step_attention_kernel) {
        const struct view *angles = &launch->problem->inputs[INPUT_ANGLES];
        constants[ATTENTION_ROTATED_PAIRS] = angles->dims[angles->rank - 1] / 2;
        constants[ATTENTION_NEWEST_WITH_QUERIES] = newest_lies_with_queries(launch->problem);
    }
    if (uses_matrix_units(launch->variant)) {
        constants[ATTENTION_SUBGROUP] = launch->caps->subgroup_size;
        constants[ATTENTION_FRAGMENT_ROWS] = launch->caps->matrix.m;
        constants[ATTENTION_FRAGMENT_COLUMNS] = launch->caps->matrix.n;
        constants[ATTENTION_FRAGMENT_DEPTH] = launch->caps->matrix.k;
        launch_fragment_layout(launch);
        constants[ATTENTION_LOCKSTEP] = launch->caps->vendor == VENDOR_SOFTWARE;
    }
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct attention_attributes *attributes = problem->attributes;
    struct attention_extent extent = attention_extent(problem);
    int32_t lanes = uses_matrix_units(launch->variant) ? 8 : 4;
    struct attention_parameters parameters = {
        .queries = extent.queries,
        .keys = extent.keys,
        .scale = float_to_bits(attributes->scale),
        .query_pitch = row_stride(&problem->inputs[INPUT_QUERIES]) / lanes,
        .key_pitch = row_stride(&problem->inputs[INPUT_KEYS]) / lanes,
        .value_pitch = row_stride(&problem->inputs[INPUT_VALUES]) / lanes,
        .tail_stride = attributes->bounded && extent.queries > 1
                           ? row_stride(&problem->inputs[problem->input_count - 1])
                           : 0,
        .window = attributes->window,
        .splits = split_keys(launch, &extent),
        .batches_abreast = batches_abreast(launch, &extent),
    };

    if (mask_kind(problem) != MASK_NONE) {
        const struct view *mask = &problem->inputs[INPUT_MASK];
        parameters.mask_query_stride = row_stride(mask);
        parameters.mask_key_stride = mask->strides[mask->rank - 1];
    }
    if (problem->kernel == &step_attention_kernel)
        parameters.newest_pitch = row_stride(&problem->inputs[INPUT_NEWEST]);
    for (uint32_t input = 0; input < problem->input_count; input++)
        track_batches(launch, input);
    if (attributes->bias) {
        uint32_t stride = parameters.mask_key_stride;
        launch->slots[1 + INPUT_MASK].track.offset += (int32_t)((parameters.queries - 1) * stride);
        parameters.mask_query_stride = -stride;
    }
    set_constants(launch, &extent);
    launch_parameters(launch, &parameters, sizeof parameters);
    launch_frame(launch, (int[LIMIT_RANK]){0, 1, 2, 3, 4, 5, 6, 7}, true, lanes);
    launch->group_count = attention_group_count(&extent, launch->variant) * parameters.splits;
    launch->loop_turns = attention_loop_turns(&extent, launch->variant);
    return 0;
}

const struct kernel attention_kernel = {
    .name = "attention",
    .shaders = {&attention_tiled_shader, &attention_matrix_shader, &attention_staged_shader,
                &attention_rows_shader},
    .program_operands = SLOTS - ATTENTION_SCRATCH_SLOT,
    .input_layouts = {LAYOUT_ROWS, LAYOUT_ROWS, LAYOUT_ROWS, LAYOUT_ANY},
    .output_layout = LAYOUT_ROWS,
    .input_narrowing = {NARROW_ALWAYS, NARROW_ALWAYS, NARROW_ALWAYS, NARROW_NEVER},
    .output_narrowing = NARROW_ALWAYS,
    .describe = describe,
    .offer = attention_offer,
    .prepare = prepare,
};

static void offer_for_step(const struct problem *problem, const struct caps *caps,
                           enum effort effort, struct variants *variants) {
    struct attention_extent extent = attention_extent(problem);

    attention_offer_rows(&extent, caps, EFFORT_OFF, variants);
    if (effort != EFFORT_OFF)
        attention_offer_rows(&extent, caps, effort, variants);
}

bool step_attention_supports(const struct caps *caps, int64_t keys, int64_t size, int64_t pairs) {
    struct variants variants;

    if (pairs <= 0 || pairs % 4 != 0 || 2 * pairs > size || size % 4 != 0 ||
        size > ATTENTION_SIZE_MAX)
        return false;
    variants.count = 0;
    attention_offer_rows(&(struct attention_extent){1, 1, keys, size, size}, caps, EFFORT_OFF,
                         &variants);
    return variants.count > 0;
}

const struct kernel step_attention_kernel = {
    .name = "step_attention",
    .shaders = {[ATTENTION_ROWS] = &attention_rows_shader},
    .program_operands = 1,
    .input_layouts = {LAYOUT_ROWS, LAYOUT_ROWS, LAYOUT_ROWS, LAYOUT_ANY, LAYOUT_ROWS, LAYOUT_ROWS},
    .output_layout = LAYOUT_ROWS,
    .input_narrowing = {NARROW_LIKE_INPUT, NARROW_LIKE_INPUT, NARROW_LIKE_INPUT, NARROW_NEVER,
                        NARROW_NEVER, NARROW_LIKE_INPUT},
    .output_narrowing = NARROW_ALWAYS,
    .describe = describe,
    .offer = offer_for_step,
    .prepare = prepare,
};
