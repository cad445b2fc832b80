#include "kernels/launch.h"

#include "base/half.h"

_Static_assert(sizeof(struct frame_parameters) == (size_t)FRAME_WORDS * 4, "FRAME_WORDS is stale");
_Static_assert(FRAME_AXES == LIMIT_RANK, "a frame holds any tensor");

void launch_track(struct launch *launch, int slot, const struct view *track) {
    launch->slots[slot].tracked = true;
    launch->slots[slot].track = *track;
}

int32_t launch_free_axis(struct launch *launch, int slot, int axis) {
    struct view *track = &launch->slots[slot].track;
    int32_t stride = track->dims[axis] > 1 ? track->strides[axis] : 0;

    launch->slots[slot].free_strides |= (uint32_t)stride;
    launch->slots[slot].free_reach += (int64_t)MAX(stride, 0) * (track->dims[axis] - 1);
    track->strides[axis] = 0;
    return stride;
}

void launch_reshape(struct launch *launch, struct shape shape) {
    for (struct slot *slot = launch->slots; slot < launch->slots + SLOTS; slot++)
        if (slot->tracked)
            view_reshape(&slot->track, &shape, &slot->track);
}

void launch_own_memory(struct launch *launch, int slot, enum space space, uint64_t bytes) {
    launch->slots[slot].space = space;
    launch->slots[slot].bytes = bytes;
}

void launch_parameters(struct launch *launch, const void *parameters, size_t bytes) {
    memcpy(launch->parameters, parameters, bytes);
    launch->parameter_bytes = bytes;
}

void launch_fragment_layout(struct launch *launch) {
    struct fragment_layout layout = launch->caps->fragments.sum;

    layout.column_run = MAX(layout.column_run, 1);
    layout.row_run = MAX(layout.row_run, 1);
    memcpy(launch->constants + FRAGMENT_LAYOUT_CONSTANTS, &layout, sizeof layout);
    launch->constants[FRAGMENT_LAYOUT_CONSTANTS + 4] = launch->caps->fragments.left_order;
}

void launch_moves_only(struct launch *launch) {
    const struct program *program = &launch->problem->program;

    launch->needs_f64 = false;
    for (uint32_t i = 0; i < program->step_count; i++)
        launch->needs_f64 |=
            STEP_FROM(program->steps[i]) == DTYPE_F64 || STEP_TO(program->steps[i]) == DTYPE_F64;
}

/* Whether stepping `axis` carries on where the frame's axis `last` ends, in every track. */
static bool continues(const struct launch *launch, int axis, uint32_t last) {
    const struct frame_parameters *frame = &launch->frame;

    for (uint32_t i = 0; i < SLOTS; i++)
        if (launch->slots[i].tracked &&
            (uint32_t)launch->slots[i].track.strides[axis] !=
                AT(frame->strides, FRAME_AXES * i + last) * AT(frame->dims, last))
            return false;
    return true;
}

static void add_axis(struct launch *launch, int axis) {
    struct frame_parameters *frame = &launch->frame;

    for (uint32_t i = 0; i < SLOTS; i++)
        if (launch->slots[i].tracked)
            AT(frame->strides, FRAME_AXES * i + frame->rank) = launch->slots[i].track.strides[axis];
    AT(frame->dims, frame->rank) = launch->slots[0].track.dims[axis];
    frame->rank++;
}

void launch_frame(struct launch *launch, const int *order, bool own_columns, uint32_t lanes) {
    const struct view *shape = &launch->slots[0].track;
    struct frame_parameters *frame = &launch->frame;

    launch->lanes = lanes;
    frame->dims[0][0] = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        int axis = order[i];
        if (shape->dims[axis] == 1 && !(own_columns && frame->rank == 0))
            continue;
        if (frame->rank > (own_columns ? 1 : 0) && continues(launch, axis, frame->rank - 1))
            AT(frame->dims, frame->rank - 1) *= shape->dims[axis];
        else
            add_axis(launch, axis);
    }
    frame->rows = view_count(shape) / frame->dims[0][0];
    for (uint32_t i = 0; i < SLOTS; i++)
        AT(frame->offsets, i) = launch->slots[i].track.offset;
}

bool frame_is_aligned(const struct frame_parameters *frame, uint32_t slot, uint32_t lanes) {
    uint32_t starts = AT(frame->offsets, slot);

    for (uint32_t axis = 1; axis < frame->rank; axis++)
        starts |= AT(frame->strides, FRAME_AXES * slot + axis);
    return AT(frame->strides, FRAME_AXES * slot) == 1 && starts % lanes == 0;
}

uint64_t launch_item_count(const struct launch *launch) {
    return launch->frame.rows * ceil_div(launch->frame.dims[0][0], launch->lanes);
}

void launch_items(struct launch *launch, uint32_t lanes) {
    int order[LIMIT_RANK] = {0};

    view_order(&launch->slots[0].track, order);
    launch_frame(launch, order, false, lanes);
    launch->group_count = ceil_div(launch_item_count(launch), launch->variant->workgroup[0]);
}

bool problem_is_wide(const struct problem *problem) {
    const struct program *program = &problem->program;
    bool wide = dtype_size(problem->output.dtype) == 8;

    for (uint32_t i = 0; i < problem->input_count; i++)
        wide |= dtype_size(problem->inputs[i].dtype) == 8;
    for (uint32_t i = 0; i < program->operand_count; i++)
        wide |= dtype_size(program->operands[i].dtype) == 8;
    for (uint32_t i = 0; i < program->step_count; i++)
        wide |= dtype_size(STEP_FROM(program->steps[i])) == 8 ||
                dtype_size(STEP_TO(program->steps[i])) == 8;
    return wide;
}

uint32_t reciprocal_of(uint64_t divisor) {
    uint64_t power = 1;

    while (power < divisor)
        power *= 2;
    return (uint32_t)(((power - divisor) << 32) / divisor + 1);
}

uint64_t register_bits(enum dtype dtype, uint64_t stored) {
    switch (dtype) {
    case DTYPE_F16:
        return float_to_bits(half_to_float((uint16_t)stored));
    case DTYPE_I8:
        return (uint32_t)(int32_t)(int8_t)stored;
    case DTYPE_I16:
        return (uint32_t)(int32_t)(int16_t)stored;
    default:
        return stored;
    }
}
