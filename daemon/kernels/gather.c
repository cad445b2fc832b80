#include "kernels/gather.h"

#include <inttypes.h>

#include "kernels/host.h"
#include "kernels/launch.h"
#include "shaders/gather/parameters.h"

extern const struct shader gather_shader;

enum {
    KNOB_LANES
};

enum {
    /* From so many for each compute unit, lanes that each have an index are worth a thread. */
    PLENTY_OF_ELEMENTS = 2048,
    /* Of halves, they fill a sector of the cache. */
    STRIP_COLUMNS = 16,
};

/* The table's elements at index 0, in the output's shape. */
static struct view table_track(const struct view *table, int axis, const struct view *output) {
    int added = output->rank - table->rank;
    struct view track = *table;

    track.rank = output->rank;
    for (int i = 0; i < output->rank; i++) {
        int source = i < axis ? i : i - added;
        bool moves = (i < axis || i > axis + added) && table->dims[source] > 1;
        track.dims[i] = output->dims[i];
        track.strides[i] = moves ? table->strides[source] : 0;
    }
    return track;
}

static struct view index_track(const struct view *indices, const struct view *output) {
    struct shape shape = view_shape(output);

    return view_broadcast(indices, &shape);
}

/* The output has a rank. */
static int column_axis(const struct view *output) {
    int order[LIMIT_RANK] = {0};

    view_order(output, order);
    return order[output->rank - 1];
}

static bool columns_share_index(const struct problem *problem) {
    const struct view *output = &problem->output;

    return output->rank == 0 ||
           index_track(&problem->inputs[1], output).strides[column_axis(output)] == 0;
}

/* Lanes that share an index must stay aligned whatever it is. */
static uint32_t most_lanes(const struct problem *problem) {
    const struct gather_attributes *attributes = problem->attributes;
    const struct view *output = &problem->output;
    struct problem without_indices = *problem;

    without_indices.input_count = 1;
    if (output->rank == 0 || problem_is_wide(&without_indices))
        return 1;

    uint32_t sizes = output->dims[column_axis(output)];
    if (!columns_share_index(problem))
        return sizes % 4 == 0 ? 4 : 1;
    sizes |= problem->inputs[0].strides[attributes->axis];
    if (sizes % 4 != 0)
        return 1;
    return sizes % 8 == 0 ? 8 : 4;
}

static bool has_plenty(const struct problem *problem, const struct caps *caps) {
    return view_count(&problem->output) >= (int64_t)caps->compute_units * PLENTY_OF_ELEMENTS;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    key_detail(key, " lanes=%" PRIu32 "%s", most_lanes(problem),
               columns_share_index(problem) ? "" : " apart");
    *flops = (double)view_count(&problem->output);
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    uint32_t most = most_lanes(problem);
    bool takes_several = columns_share_index(problem) || has_plenty(problem, caps);
    uint32_t lanes[] = {takes_several ? MIN(most, 4) : 1, most, 1};

    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        offer_workgroups(variants, caps, effort, (struct variant){.knobs = {lanes[i]}}, 128, true);
}

/* The frame's axis along which an operand lies that does not lie along the columns, or 0. */
static uint32_t crossing_axis(const struct frame_parameters *frame) {
    for (uint32_t slot = 1; slot < SLOTS; slot++)
        for (uint32_t axis = 1; axis < frame->rank; axis++)
            if (AT(frame->strides, FRAME_AXES * slot) > 1 &&
                AT(frame->strides, FRAME_AXES * slot + axis) == 1)
                return axis;
    return 0;
}

/* A workgroup then takes a narrow strip of columns and many positions of that axis, so that it uses
 * whole sectors of the cache either way. */
static void take_strips(struct frame_parameters *frame) {
    const struct frame_parameters whole = *frame;
    uint32_t along = crossing_axis(frame);

    if (along == 0 || whole.rank == FRAME_AXES || whole.dims[0][0] % STRIP_COLUMNS != 0)
        return;

    frame->rank++;
    frame->dims[0][0] = STRIP_COLUMNS;
    frame->rows *= whole.dims[0][0] / STRIP_COLUMNS;
    for (uint32_t axis = 1; axis < frame->rank; axis++) {
        uint32_t source = axis == 1 ? along : axis - 1 - (axis - 1 <= along);
        uint32_t step = source == 0 ? STRIP_COLUMNS : 1;
        AT(frame->dims, axis) = AT(whole.dims, source) / step;
        for (uint32_t slot = 0; slot < SLOTS; slot++)
            AT(frame->strides, FRAME_AXES * slot + axis) =
                AT(whole.strides, FRAME_AXES * slot + source) * step;
    }
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct gather_attributes *attributes = problem->attributes;
    const struct view *table = &problem->inputs[0];
    struct view source = table_track(table, attributes->axis, &problem->output);
    struct view indices = index_track(&problem->inputs[1], &problem->output);
    struct gather_parameters parameters = {
        .size = attributes->size,
        .first = attributes->first,
        .count = table->dims[attributes->axis],
        .stride = table->strides[attributes->axis],
    };

    launch_track(launch, 1, &source);
    launch_track(launch, 2, &indices);
    launch_status(launch, GATHER_STATUS_SLOT);
    launch_moves_only(launch);
    launch->bytes = (double)view_count(&problem->output) *
                    (double)(dtype_size(table->dtype) + dtype_size(problem->output.dtype));
    launch_parameters(launch, &parameters, sizeof parameters);
    launch_items(launch, launch->variant->knobs[KNOB_LANES]);
    launch->constants[0] = launch->lanes == 1 || columns_share_index(problem);
    if (has_plenty(problem, launch->caps))
        take_strips(&launch->frame);
    return 0;
}

static int fold(const void *data, const struct host_tensor *inputs,
                const struct host_tensor *output, struct error *err) {
    const struct gather_attributes *attributes = data;
    const struct view *table = &inputs[0].view;
    struct view source = table_track(table, attributes->axis, &output->view);
    struct view indices = index_track(&inputs[1].view, &output->view);
    const struct view *views[] = {&output->view, &source, &indices};
    size_t size = dtype_size(table->dtype);
    struct walk walk;

    for (walk_start(&walk, views, COUNT_OF(views)); !walk.done; walk_next_run(&walk)) {
        for (int64_t i = 0; i < walk.run; i++) {
            int64_t position;
            if (host_position(&inputs[1], walk_index(&walk, 2, i), attributes->size, &position,
                              err) < 0)
                return -1;
            position = MIN(MAX(position - attributes->first, 0), table->dims[attributes->axis] - 1);
            int64_t from = walk_index(&walk, 1, i) + position * table->strides[attributes->axis];
            memcpy((char *)output->data + walk_index(&walk, 0, i) * size,
                   (const char *)inputs[0].data + from * size, size);
        }
    }
    return 0;
}

const struct kernel gather_kernel = {
    .name = "gather",
    .shaders = {&gather_shader},
    .program_operands = SLOTS - 1 - GATHER_STATUS_SLOT,
    .input_narrowing = {NARROW_LIKE_INPUT},
    .output_narrowing = NARROW_LIKE_INPUT,
    .index_inputs = 1 << 1,
    .fault = "an index is out of range",
    .describe = describe,
    .offer = offer,
    .prepare = prepare,
    .fold = fold,
};
