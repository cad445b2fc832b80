/* Launches matrix products, and convolutions as products whose rows are windows. */
#include "kernels/product.h"

#include "base/half.h"
#include "kernels/launch.h"
#include "kernels/quantised_product.h"
#include "plan/fast_paths.h"

extern const struct shader product_tiled_shader, product_matrix_shader, product_direct_shader;
extern const struct shader product_textured_shader, product_packed_shader, product_winograd_shader;
extern const struct shader product_texels_shader, product_few_rows_shader;
extern const struct shader product_few_rows_matrix_shader;

#define LARGE_PRODUCTS 4e6
/* In bytes a second. A product then waits more for a load to come back than for its bytes. */
#define FAST_MEMORY 300e9
/* A shallower sum waits only once or twice. */
#define TOUCHED_DEPTH_MIN 512

static void add_batch_axis(struct product_parameters *parameters, int *count, int32_t size,
                           int32_t left_pitch, int32_t right_pitch) {
    if (size == 1)
        return;
    parameters->batch_dims[*count] = size;
    parameters->left_batch_pitches[*count] = left_pitch;
    parameters->right_batch_pitches[(*count)++] = right_pitch;
}

static struct product_parameters conv_parameters(const struct problem *problem, int32_t chunk) {
    const struct conv_attributes *conv = problem->attributes;
    const struct view *weights = &problem->inputs[1];
    int32_t channels = problem->inputs[0].dims[1] / weights->dims[0];
    struct product_parameters parameters = {
        .left = picture_of(problem, chunk),
        .rows = view_count(&problem->output) / problem->output.dims[1],
        .columns = weights->dims[1],
        .depth = weights->dims[2],
        .channels = channels,
        .padded_channels = weights->dims[2] / (conv->size[0] * conv->size[1]),
        .right_offset = weights->offset / chunk,
        .right_pitch = weights->strides[1] / chunk,
        .fill = fill_bits(problem),
    };
    int axes = 0;

    add_batch_axis(&parameters, &axes, weights->dims[0], channels / chunk,
                   weights->strides[0] / chunk);
    return parameters;
}

/* Leading axes that share the right operand become more rows, where the left one's allow. */
static struct product_parameters matmul_parameters(const struct problem *problem, int32_t chunk) {
    const struct view *left = &problem->inputs[0];
    const struct view *right = &problem->inputs[1];
    int last = left->rank - 1;
    int32_t pitch = left->strides[last - 1];
    struct product_parameters parameters = {
        .left.offset = left->offset / chunk,
        .rows = left->dims[last - 1],
        .columns = right->dims[last - 1],
        .depth = round_up(left->dims[last], chunk),
        .channels = left->dims[last],
        .right_offset = right->offset / chunk,
        .right_pitch = right->strides[last - 1] / chunk,
    };

    for (int axis = last - 2, axes = 0; axis >= 0; axis--) {
        if (parameters.rows == 1)
            pitch = left->strides[axis];
        if (axes == 0 && right->strides[axis] == 0 &&
            left->strides[axis] == (int64_t)pitch * parameters.rows)
            parameters.rows *= left->dims[axis];
        else
            add_batch_axis(&parameters, &axes, left->dims[axis], left->strides[axis] / chunk,
                           right->strides[axis] / chunk);
    }
    parameters.padded_channels = parameters.depth;
    parameters.left.pixel_pitch = pitch / chunk;
    return parameters;
}

static bool is_conv(const struct problem *problem) {
    return problem->kernel == &conv_kernel;
}

static struct product_parameters parameters_of(const struct problem *problem, int32_t chunk) {
    return is_conv(problem) ? conv_parameters(problem, chunk) : matmul_parameters(problem, chunk);
}

struct product_extent product_extent(const struct problem *problem) {
    struct product_parameters parameters = parameters_of(problem, 1);
    struct product_extent extent = {parameters.rows, parameters.columns, parameters.depth};

    extent.batches =
        (view_count(&problem->output) << problem->paired) / (extent.rows * extent.columns);
    extent.paired = problem->paired;
    extent.loader = problem->loader;
    extent.unsplit =
        loader_forbids_splits(problem->loader) || problem->kernel == &quantised_matmul_kernel;
    return extent;
}

bool product_is_large(const struct problem *problem) {
    const struct view *right = &problem->inputs[1];

    return (double)view_count(&problem->output) * right->dims[right->rank - 1] >= LARGE_PRODUCTS;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    struct product_extent extent = product_extent(problem);

    key->global_size[0] = extent.rows;
    key->global_size[1] = extent.columns;
    key->global_size[2] = extent.batches;
    key_detail(key, " depth=%ju", (uintmax_t)extent.depth);
    if (is_conv(problem))
        describe_window(problem, key);
    if (problem->blocked)
        key_detail(key, " blocked");
    if (problem->paired)
        key_detail(key, " paired");
    *flops = 2.0 * (double)(extent.batches * extent.rows * extent.columns) * (double)extent.depth;
}

static int32_t chunk_of(const struct problem *problem, uint32_t algorithm) {
    const struct view *left = &problem->inputs[0];
    const struct view *right = &problem->inputs[1];

    if (product_reads_weights_once(algorithm) ? right->dtype == DTYPE_F32
                                              : !product_stages_halves(algorithm))
        return product_has_floats(problem) ? 4 : 1;
    bool whole = !is_conv(problem) || conv_parameters(problem, 1).padded_channels % 8 == 0;
    return whole && view_is_aligned(left, is_conv(problem) ? 1 : left->rank - 1, 8) &&
                   view_is_aligned(right, right->rank - 1, 8)
               ? 8
               : 4;
}

/* A 1x1 window that visits every pixel of evenly spaced ones is a plain matrix. */
static bool flatten_rows(const struct problem *problem, int32_t chunk,
                         struct picture_parameters *picture) {
    struct view pixels = view_slice(&problem->inputs[0], 1, 0, 1, 1);

    if (picture->window_width * picture->window_height != 1 || edges_of(problem) != EDGES_NONE ||
        picture->width != picture->out_width || picture->height != picture->out_height ||
        !view_reshape(&pixels, &SHAPE(view_count(&pixels)), &pixels))
        return false;
    picture->pixel_pitch = pixels.strides[0] / chunk;
    return true;
}

static void lay_out_frame(struct launch *launch, uint32_t lanes) {
    const struct view *output = &launch->problem->output;

    if (!is_conv(launch->problem)) {
        launch_frame(launch, (int[LIMIT_RANK]){0, 1, 2, 3, 4, 5, 6, 7}, true, lanes);
        return;
    }
    int32_t groups = launch->problem->inputs[1].dims[0];
    launch_reshape(launch, SHAPE(output->dims[0], groups, output->dims[1] / groups, output->dims[2],
                                 output->dims[3]));
    launch_frame(launch, (int[LIMIT_RANK]){1, 0, 3, 4, 2}, true, lanes);
}

static void divide_work(const struct variant *variant, struct product_parameters *parameters) {
    const uint32_t *knobs = variant->knobs;

    parameters->splits = knobs[KNOB_SPLITS];
    parameters->split_steps =
        ceil_div(ceil_div(parameters->depth, knobs[KNOB_TILE_DEPTH]), parameters->splits);
    parameters->per_splits = reciprocal_of(parameters->splits);
    parameters->per_column_tiles =
        reciprocal_of(ceil_div(parameters->columns, knobs[KNOB_TILE_COLUMNS]));
}

void product_launch_unsplit(struct launch *launch, int32_t chunk, uint32_t lanes) {
    struct product_parameters parameters = matmul_parameters(launch->problem, chunk);
    struct product_extent extent = product_extent(launch->problem);
    uint32_t *constants = launch->constants;

    constants[PRODUCT_CHUNK] = chunk;
    constants[PRODUCT_RAGGED_CHANNELS] = parameters.channels != parameters.padded_channels;
    constants[PRODUCT_BATCHED] = extent.batches > 1;
    memcpy(constants + PRODUCT_KNOBS, launch->variant->knobs, KNOB_SPLITS * sizeof(uint32_t));
    divide_work(launch->variant, &parameters);
    launch_parameters(launch, &parameters, sizeof parameters);
    lay_out_frame(launch, lanes);
    launch->loop_turns = product_loop_turns(&extent, launch->variant);
    launch->group_count = product_tile_count(&extent, launch->variant);
}

void product_launch_tiles(struct launch *launch, uint64_t tiles, uint64_t partial_bytes) {
    const struct variant *variant = launch->variant;

    memcpy(launch->constants + PRODUCT_KNOBS, variant->knobs, KNOB_SPLITS * sizeof(uint32_t));
    lay_out_frame(launch,
                  product_uses_matrix(variant->algorithm) && !launch->problem->paired ? 8 : 4);
    launch->group_count = tiles * variant->knobs[KNOB_SPLITS];
    launch->constants[PRODUCT_SPLIT] = variant->knobs[KNOB_SPLITS] > 1;
    if (launch->constants[PRODUCT_SPLIT]) {
        launch_own_memory(launch, PRODUCT_PARTIALS_SLOT, SPACE_ARENA,
                          launch->group_count * partial_bytes);
        launch_own_memory(launch, PRODUCT_COUNTERS_SLOT, SPACE_COUNTERS, tiles * sizeof(uint32_t));
    }
}

void product_launch_fragments(struct launch *launch, bool streams) {
    const struct caps *caps = launch->caps;
    const struct fragment_layout *right = &caps->fragments.right;
    uint32_t *constants = launch->constants;

    constants[PRODUCT_SUBGROUP] = caps->subgroup_size;
    memcpy(constants + PRODUCT_FRAGMENT, &caps->matrix, sizeof caps->matrix);
    launch_fragment_layout(launch);
    if (streams) {
        constants[PRODUCT_RIGHT_GRID] =
            right->column_lanes | right->column_run << 8 | right->row_run << 16;
        constants[PRODUCT_RIGHT_ORDER] = right->order;
    }
}

/* Among the first three operands; 0 if none has an element of its own for each result. */
static uint32_t residual_slot(const struct problem *problem) {
    for (uint32_t i = 0; i < MIN(problem->program.operand_count, 3); i++) {
        const struct view *operand = &problem->program.operands[i];
        if (operand->storage != NO_STORAGE && view_extent(operand) >= view_count(operand))
            return SLOTS - 1 - i;
    }
    return 0;
}

/* What the shader asks for before it needs it. */
static uint32_t early_loads(const struct launch *launch, const struct product_extent *extent) {
    const struct problem *problem = launch->problem;
    bool touches_weights = problem->has_weights && extent->batches == 1;

    if (launch->caps->bytes_per_second < FAST_MEMORY || extent->depth < TOUCHED_DEPTH_MIN)
        return 0;
    return (touches_weights ? RIGHT_TOUCHED : 0) | residual_slot(problem) << RIGHT_RESIDUAL_AT;
}

static void prepare_tiles(struct launch *launch, const struct product_extent *extent) {
    const struct variant *variant = launch->variant;
    const struct caps *caps = launch->caps;

    if (product_uses_matrix(variant->algorithm)) {
        product_launch_fragments(launch, variant->algorithm == PRODUCT_STREAMED);
        launch->constants[PRODUCT_RIGHT_FORMAT] |= early_loads(launch, extent);
    }
    if (variant->algorithm == PRODUCT_PACKED) {
        launch->range_checks |= CHECK_OPERANDS;
        launch->paths |= PATH_PACKED_HALVES;
    }
    if (extent->loader && !product_normalises(extent) && product_stages_halves(variant->algorithm))
        launch->range_checks |= CHECK_OPERANDS;
    product_launch_tiles(launch, product_tile_count(extent, variant),
                         product_partial_bytes(variant, caps));
}

bool product_loads_eight_halves(const struct problem *problem) {
    return problem->inputs[0].dtype == DTYPE_F16 && chunk_of(problem, PRODUCT_FEW_ROWS) == 8;
}

static bool is_textured(const struct variant *variant) {
    return variant->algorithm == PRODUCT_TEXTURED || variant->algorithm == PRODUCT_TEXELS;
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct variant *variant = launch->variant;
    int32_t chunk = chunk_of(problem, variant->algorithm);
    struct product_parameters parameters = parameters_of(problem, chunk);
    struct product_extent extent = product_extent(problem);

    launch->constants[PRODUCT_CHUNK] = chunk;
    launch->constants[PRODUCT_RAGGED_CHANNELS] = parameters.channels != parameters.padded_channels;
    if (is_conv(problem)) {
        launch->constants[PRODUCT_WINDOWED] = !flatten_rows(problem, chunk, &parameters.left);
        launch->constants[PRODUCT_EDGES] = edges_of(problem);
        parameters.per_channels = reciprocal_of(parameters.padded_channels);
        parameters.per_window_width = reciprocal_of(parameters.left.window_width);
        parameters.per_out_width = reciprocal_of(parameters.left.out_width);
        parameters.per_out_height = reciprocal_of(parameters.left.out_height);
    }
    launch->constants[PRODUCT_RIGHT_FORMAT] =
        (problem->blocked ? RIGHT_BLOCKED : 0) | (problem->paired ? RIGHT_PAIRED : 0);
    if (problem->loader) {
        launch->constants[PRODUCT_NORM_KIND] = problem->loader->norm;
        launch->constants[PRODUCT_NORM_EPSILON] = float_to_bits(problem->loader->epsilon);
    }
    launch->loop_turns = product_loop_turns(&extent, variant);
    launch->constants[PRODUCT_BATCHED] = extent.batches > 1;

    if (chunk == 1) {
        launch->constants[PRODUCT_KNOBS] = 1;
        launch->constants[PRODUCT_KNOBS + 1] = problem->inputs[0].dtype;
        lay_out_frame(launch, 1);
        launch->group_count = ceil_div(launch_item_count(launch), variant->workgroup[0]);
    } else if (variant->algorithm == PRODUCT_DIRECT || is_textured(variant)) {
        lay_out_frame(launch, chunk);
        product_launch_untiled(launch, &extent);
    } else if (variant->algorithm == PRODUCT_WINOGRAD) {
        product_launch_winograd(launch, &parameters);
    } else if (product_reads_weights_once(variant->algorithm)) {
        divide_work(variant, &parameters);
        lay_out_frame(launch, 1);
        product_launch_few_rows(launch, chunk);
    } else {
        divide_work(variant, &parameters);
        prepare_tiles(launch, &extent);
    }
    launch_parameters(launch, &parameters, sizeof parameters);
    return 0;
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    if (!product_runs_untiled(problem, caps)) {
        product_offer(problem, caps, effort, variants);
        if (is_conv(problem))
            product_offer_winograd(problem, caps, effort, variants);
    }
    product_offer_untiled(problem, caps, effort, variants);
    if (is_conv(problem))
        product_offer_textured(problem, caps, effort, variants);
    else
        product_offer_few_rows(problem, caps, effort, variants);
}

static bool accepts(const struct problem *problem, const struct caps *caps,
                    const struct variant *variant) {
    if (variant->algorithm == PRODUCT_WINOGRAD)
        return is_conv(problem) && product_accepts_winograd(problem, caps, variant);
    if (product_reads_weights_once(variant->algorithm))
        return product_accepts_few_rows(problem, caps, variant);
    if (variant->algorithm == PRODUCT_DIRECT)
        return product_accepts_untiled(problem, caps, variant);
    if (is_textured(variant))
        return is_conv(problem) && product_accepts_textured(problem, caps, variant);
    return product_accepts(problem, caps, variant);
}

#define PRODUCT_KERNEL(kernel_name, layout)                                                   \
    {                                                                                         \
        .name = (kernel_name),                                                                \
        .shaders = {&product_tiled_shader,    &product_matrix_shader,                         \
                    &product_direct_shader,   &product_textured_shader,                       \
                    &product_matrix_shader,   &product_packed_shader,                         \
                    &product_winograd_shader, &product_texels_shader,                         \
                    &product_few_rows_shader, &product_few_rows_matrix_shader},               \
        .sampling_algorithms = 1 << PRODUCT_TEXTURED | 1 << PRODUCT_TEXELS,                   \
        .waits_for_weights = (layout) == LAYOUT_ROWS,                                         \
        .program_operands = SLOTS - 1 - PRODUCT_COUNTERS_SLOT,                                \
        .input_layouts = {layout, LAYOUT_ROWS}, .output_layout = (layout),                    \
        .input_narrowing = {NARROW_ALWAYS, NARROW_ALWAYS}, .output_narrowing = NARROW_ALWAYS, \
        .describe = describe, .offer = offer, .accepts = accepts, .prepare = prepare,         \
    }

const struct kernel matmul_kernel = PRODUCT_KERNEL("matmul", LAYOUT_ROWS);
const struct kernel conv_kernel = PRODUCT_KERNEL("conv", LAYOUT_CHANNELS);
