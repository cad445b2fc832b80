#include "compiler/separable.h"

#include "kernels/attention.h"
#include "kernels/byte_product.h"
#include "kernels/convolution.h"
#include "kernels/fourier.h"
#include "kernels/gather.h"
#include "kernels/minifloat.h"
#include "kernels/normalise.h"
#include "kernels/pad.h"
#include "kernels/pool.h"
#include "kernels/quantised_product.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/resample.h"
#include "kernels/scan.h"
#include "kernels/sort.h"

typedef int axis_rule(const struct value *value, int axis, uint32_t input);

static int any_axis(const struct value *value, int axis, uint32_t input) {
    return axis;
}

static int first_axis(const struct value *value, int axis, uint32_t input) {
    return axis == 0 ? axis : AXIS_MIXED;
}

static int all_but_the_last(const struct value *value, int axis, uint32_t input) {
    return axis < value->shape.rank - 1 ? axis : AXIS_MIXED;
}

static int of_attention(const struct value *value, int axis, uint32_t input) {
    return axis < value->shape.rank - 2 ? axis : AXIS_MIXED;
}

static int of_convolution(const struct value *value, int axis, uint32_t input) {
    if (axis != 0)
        return AXIS_MIXED;
    return input == 0 ? axis : AXIS_ABSENT;
}

/* Rows come from the left operand, and columns from the rows of the right one. */
static int of_matmul(const struct value *value, int axis, uint32_t input) {
    int rows = value->shape.rank - 2;

    if (axis < rows)
        return axis;
    return axis == rows + (int)input ? rows : AXIS_ABSENT;
}

/* The zero points have the result's shape. */
static int of_byte_matmul(const struct value *value, int axis, uint32_t input) {
    return input < 2 ? of_matmul(value, axis, input) : axis;
}

static int of_gather(const struct value *value, int axis, uint32_t input) {
    const struct gather_attributes *gather = value->kernel.attributes;
    int added = value->shape.rank - value->inputs[0]->shape.rank;

    if (input == 1 || axis < gather->axis)
        return axis;
    return axis <= gather->axis + added ? AXIS_ABSENT : axis - added;
}

static int of_moments(const struct value *value, int axis, uint32_t input) {
    return axis == 0 ? AXIS_MIXED : axis - (value->shape.rank - value->inputs[0]->shape.rank);
}

static int of_pad(const struct value *value, int axis, uint32_t input) {
    const struct pad_attributes *pad = value->kernel.attributes;
    bool is_padded = value->inputs[0]->shape.dims[axis] != value->shape.dims[axis];

    return is_padded || pad->before[axis] != 0 ? AXIS_MIXED : axis;
}

static int of_pool(const struct value *value, int axis, uint32_t input) {
    const struct pool_attributes *pool = value->kernel.attributes;

    return axis < 2 && pool->mode != POOL_ARGMAX ? axis : AXIS_MIXED;
}

static int of_recurrent(const struct value *value, int axis, uint32_t input) {
    static const int batch_axes[RECURRENT_INPUTS] = {
        [RECURRENT_PROJECTED] = 2, [RECURRENT_WEIGHTS] = AXIS_ABSENT,
        [RECURRENT_PADDING] = 0,   [RECURRENT_HIDDEN] = 1,
        [RECURRENT_MEMORY] = 1,    [RECURRENT_EXTRA] = AXIS_ABSENT,
    };

    return axis == batch_axes[RECURRENT_PROJECTED] ? batch_axes[input] : AXIS_MIXED;
}

static int of_resize(const struct value *value, int axis, uint32_t input) {
    const struct resample_attributes *resample = value->kernel.attributes;

    for (uint32_t i = 0; i < resample->axis_count; i++)
        if (resample->axes[i].axis == axis)
            return AXIS_MIXED;
    return axis;
}

/* A family that is not listed counts as mixing along every axis. */
static const struct {
    const struct kernel *family;
    axis_rule *rule;
} kernel_rules[] = {
    {&attention_kernel, of_attention},
    {&byte_matmul_kernel, of_byte_matmul},
    {&conv_kernel, of_convolution},
    {&depthwise_kernel, of_convolution},
    {&fourier_kernel, of_convolution},
    {&gather_kernel, of_gather},
    {&log_softmax_kernel, all_but_the_last},
    {&matmul_kernel, of_matmul},
    {&merge_runs_kernel, first_axis},
    {&minifloat_kernel, any_axis},
    {&moments_kernel, of_moments},
    {&normalise_kernel, all_but_the_last},
    {&pad_kernel, of_pad},
    {&pool_kernel, of_pool},
    {&quantised_matmul_kernel, of_convolution},
    {&recurrent_kernel, of_recurrent},
    /* What these reduce has size one in the result, so it is never asked about. */
    {&reduce_kernel, any_axis},
    {&reduce_scores_kernel, any_axis},
    {&reduce_total_kernel, any_axis},
    {&resize_kernel, of_resize},
    {&scan_kernel, all_but_the_last},
    {&softmax_kernel, all_but_the_last},
    {&sort_runs_kernel, first_axis},
    {&warp_kernel, first_axis},
};

static int corresponding_axis(const struct value *value, int axis, uint32_t input) {
    switch (value->kind) {
    case VALUE_PERMUTE:
        return value->axes[axis];
    case VALUE_SLICE:
        return axis == value->slice.axis ? AXIS_MIXED : axis;
    case VALUE_CONCAT:
        return axis == value->axis ? AXIS_MIXED : axis;
    case VALUE_BROADCAST:
    case VALUE_ELEMENTWISE:
        return axis;
    case VALUE_KERNEL:
        for (size_t i = 0; i < COUNT_OF(kernel_rules); i++)
            if (kernel_rules[i].family == value->kernel.family)
                return kernel_rules[i].rule(value, axis, input);
        return AXIS_MIXED;
    default:
        return AXIS_MIXED;
    }
}

int source_axis(const struct value *value, int axis, uint32_t input) {
    int source = corresponding_axis(value, axis, input);

    if (source < 0)
        return source;
    int64_t size = value->inputs[input]->shape.dims[source];
    if (size == 1)
        return AXIS_ABSENT;
    return size == value->shape.dims[axis] ? source : AXIS_MIXED;
}

static int64_t axis_stride(const struct value *value, int axis) {
    return shape_span(&value->shape, axis + 1, value->shape.rank);
}

int axis_of_parts(const struct value *value, int64_t stride, int64_t count) {
    for (int axis = 0; axis < value->shape.rank; axis++) {
        int64_t step = axis_stride(value, axis);
        if (stride % step == 0 && step * value->shape.dims[axis] % (stride * count) == 0)
            return axis;
    }
    return AXIS_MIXED;
}

int64_t source_stride(const struct value *value, int64_t stride, int64_t count, uint32_t input) {
    int axis = axis_of_parts(value, stride, count);

    if (axis == AXIS_MIXED || value->kind == VALUE_RESHAPE)
        return axis == AXIS_MIXED ? -1 : stride;
    int source = source_axis(value, axis, input);
    if (source < 0)
        return source == AXIS_ABSENT ? 0 : -1;
    return stride / axis_stride(value, axis) * axis_stride(value->inputs[input], source);
}

struct value *rebuild(struct builder *b, const struct value *value, struct value **inputs,
                      struct shape shape) {
    switch (value->kind) {
    case VALUE_RESHAPE:
        return reshape(b, inputs[0], shape);
    case VALUE_PERMUTE:
        return permute(b, inputs[0], value->axes);
    case VALUE_SLICE:
        return strided_slice(b, inputs[0], (int)value->slice.axis, value->slice.start,
                             value->slice.step, shape.dims[value->slice.axis]);
    case VALUE_BROADCAST:
        return broadcast(b, inputs[0], shape);
    case VALUE_ELEMENTWISE:
        return elementwise(b, value->opcode, value->dtype, inputs);
    case VALUE_CONCAT:
        return concat(b, inputs, value->input_count, value->axis);
    default:
        return kernel_value(b, value->kernel.family, value->kernel.attributes,
                            value->kernel.attribute_bytes, inputs, value->input_count, value->dtype,
                            shape);
    }
}
