#include "kernels/pad.h"

#include "kernels/host.h"
#include "kernels/launch.h"

extern const struct shader pad_shader;

static int prepare(struct launch *launch, struct error *err) {
    const struct pad_attributes *attributes = launch->problem->attributes;
    const struct view *output = &launch->problem->output;
    struct view source = launch->problem->inputs[0];
    uint64_t fill = register_bits(attributes->dtype, attributes->fill);
    struct pad_parameters parameters = {
        .sizes = {1, 1, 1},
        .fill = {(uint32_t)fill, (uint32_t)(fill >> 32)},
    };

    for (int axis = 0, padded = 0; axis < source.rank; axis++) {
        if (source.dims[axis] == output->dims[axis])
            continue;
        struct view position = view_coordinate(output, axis);
        position.offset = -attributes->before[axis];
        launch_track(launch, 2 + padded, &position);
        parameters.sizes[padded] = source.dims[axis];
        parameters.strides[padded++] = source.strides[axis];
        source.strides[axis] = 0;
    }
    launch_track(launch, 1, &source);
    launch->constants[0] = attributes->border;
    launch_moves_only(launch);
    launch_parameters(launch, &parameters, sizeof parameters);
    launch_items(launch, 1);
    return 0;
}

static struct host_tensor slab(const struct host_tensor *tensor, int axis, int start, int count) {
    return (struct host_tensor){view_slice(&tensor->view, axis, start, 1, count), tensor->data};
}

/* Copies the input to its place, then grows that block one axis at a time. */
static int fold(const void *data, const struct host_tensor *inputs,
                const struct host_tensor *output, struct error *err) {
    const struct pad_attributes *attributes = data;
    struct host_tensor block = *output;

    for (int axis = 0; axis < block.view.rank; axis++)
        block = slab(&block, axis, attributes->before[axis], inputs->view.dims[axis]);
    host_copy(&block, inputs);

    for (int axis = 0; axis < block.view.rank; axis++) {
        int before = attributes->before[axis];
        int size = inputs->view.dims[axis];
        block.view.offset -= before * block.view.strides[axis];
        block.view.dims[axis] = output->view.dims[axis];
        for (int at = -before; at < block.view.dims[axis] - before; at++) {
            int position = border_position(attributes->border, at, size);
            if (position == at && at >= 0)
                continue;
            struct host_tensor to = slab(&block, axis, before + at, 1);
            struct host_tensor from = slab(&block, axis, before + MAX(position, 0), 1);
            if (position < 0) {
                from.data = (void *)&attributes->fill;
                from.view.offset = 0;
                memset(from.view.strides, 0, sizeof from.view.strides);
            }
            host_copy(&to, &from);
        }
    }
    return 0;
}

const struct kernel pad_kernel = {
    .name = "pad",
    .shaders = {&pad_shader},
    .input_layouts = {LAYOUT_LIKE_OUTPUT},
    .input_narrowing = {NARROW_LIKE_INPUT},
    .output_narrowing = NARROW_LIKE_INPUT,
    .prepare = prepare,
    .fold = fold,
};
