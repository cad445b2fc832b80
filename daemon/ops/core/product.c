#include "ops/core/product.h"

#include <inttypes.h>
#include <math.h>

#include "kernels/convolution.h"
#include "ops/core/pad.h"

/* Two axes of the matrices, and the kernel's batch axes. */
enum {
    MATMUL_RANK_MAX = 6
};
/* Of each pixel along one axis, for a convolution to take them in. */
enum {
    REPEATS_MAX = 64
};

static void expect_one_type(struct builder *b, const struct value *x, const struct value *y) {
    if (x->dtype != y->dtype || x->dtype == DTYPE_BOOL)
        fail_invalid(b, "cannot multiply %s by %s", dtype_name(x->dtype), dtype_name(y->dtype));
}

static struct value *with_batch(struct builder *b, struct value *x, struct shape batch) {
    int rank = x->shape.rank;
    struct shape shape = shape_with_axis(b, batch, batch.rank, x->shape.dims[rank - 2]);

    x = broadcast(b, x, shape_with_axis(b, shape, shape.rank, x->shape.dims[rank - 1]));
    if (x->shape.rank <= MATMUL_RANK_MAX)
        return x;
    return reshape(
        b, x, SHAPE(shape_count(&batch), x->shape.dims[batch.rank], x->shape.dims[batch.rank + 1]));
}

struct matmul_form matmul_form(struct builder *b, struct value *left, struct value *right) {
    expect_rank(b, left, "the left operand", 1, LIMIT_RANK);
    expect_rank(b, right, "the right operand", 1, LIMIT_RANK);
    if (right->shape.rank == 1) {
        struct matmul_form form = matmul_form(b, left, unsqueeze(b, right, 1));
        form.result = shape_without_axis(form.result, form.result.rank - 1);
        return form;
    }
    if (left->shape.rank == 1) {
        struct matmul_form form = matmul_form(b, unsqueeze(b, left, 0), right);
        form.result = shape_without_axis(form.result, form.result.rank - 2);
        return form;
    }

    struct shape left_batch = left->shape;
    struct shape right_batch = right->shape;
    left_batch.rank -= 2;
    right_batch.rank -= 2;
    int64_t depth = left->shape.dims[left_batch.rank + 1];
    if (depth != right->shape.dims[right_batch.rank])
        fail(b, ERROR_INVALID_ARGUMENT, "cannot multiply the matrices %s and %s",
             SHAPE_TEXT(&left->shape), SHAPE_TEXT(&right->shape));

    struct shape batch = broadcast_shapes(b, left_batch, right_batch);
    struct shape shape = shape_with_axis(b, batch, batch.rank, left->shape.dims[left_batch.rank]);
    shape = shape_with_axis(b, shape, shape.rank, right->shape.dims[right_batch.rank + 1]);
    struct matmul_form form = {.matrices = shape, .result = shape};
    if (depth == 0)
        return form;

    /* A vocabulary's weights for each of many sequences would be past the limit, even as a view. */
    if (shape_count(&right_batch) == 1 &&
        (double)shape_count(&batch) * (double)value_count(right) > LIMIT_TENSOR_ELEMENTS) {
        left = reshape(b, left, SHAPE(value_count(left) / depth, depth));
        right = reshape(b, right, SHAPE(depth, value_columns(right)));
        batch.rank = right_batch.rank = 0;
    }
    form.right = with_batch(b, move_axis(b, right, right_batch.rank, right_batch.rank + 1), batch);
    form.left = with_batch(b, left, batch);
    form.computed = form.left->shape;
    form.computed.dims[form.computed.rank - 1] = shape.dims[shape.rank - 1];
    return form;
}

struct value *matmul(struct builder *b, struct value *left, struct value *right) {
    expect_one_type(b, left, right);
    struct matmul_form form = matmul_form(b, left, right);

    if (!form.left)
        return filled(b, left->dtype, form.result, 0);
    return reshape(b,
                   kernel_value(b, &matmul_kernel, NULL, 0, VALUES(form.left, form.right),
                                left->dtype, form.computed),
                   form.result);
}

static bool is_tiled_type(enum dtype dtype) {
    return dtype == DTYPE_F32 || dtype == DTYPE_F16;
}

/* A Pad of the spatial axes alone becomes the convolution's margin. Returns what it padded. */
static struct value *take_in_pad(struct value *x, struct conv_attributes *conv) {
    if (!value_is_kernel(x, &pad_kernel) || !is_tiled_type(x->dtype))
        return x;

    const struct pad_attributes *pad = x->kernel.attributes;
    struct value *source = x->inputs[0];
    double fill = scalar_load(x->dtype, &pad->fill, 0).f;
    if (source->shape.dims[0] != x->shape.dims[0] || source->shape.dims[1] != x->shape.dims[1] ||
        fabs(fill) >= HALF_OVERFLOW)
        return x;
    for (int axis = 2; axis < x->shape.rank; axis++) {
        int i = axis + 2 - x->shape.rank;
        conv->margin_before[i] = pad->before[axis];
        conv->margin_after[i] =
            (int32_t)(x->shape.dims[axis] - source->shape.dims[axis]) - pad->before[axis];
        conv->before[i] += pad->before[axis];
    }
    conv->border = pad->border;
    conv->fill = (float)fill;
    return source;
}

struct value *source_of_repeats(struct builder *b, struct value *x, int32_t ret_bits[2]) {
    if (x->kind != VALUE_RESHAPE || x->inputs[0]->kind != VALUE_BROADCAST || x->known ||
        !is_tiled_type(x->dtype))
        return x;

    const struct shape *repeated = &x->inputs[0]->shape;
    struct value *source = x->inputs[0]->inputs[0];
    struct shape shape = x->shape;
    int32_t bits[2] = {0};
    int next = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (next == repeated->rank || source->shape.dims[next] != repeated->dims[next])
            return x;
        shape.dims[axis] = repeated->dims[next++];
        if (shape.dims[axis] == x->shape.dims[axis])
            continue;
        int64_t times = next < repeated->rank ? repeated->dims[next] : 0;
        if (axis < 2 || shape.dims[axis] * times != x->shape.dims[axis] || times > REPEATS_MAX ||
            (times & (times - 1)) != 0 || source->shape.dims[next++] != 1)
            return x;
        bits[axis + 2 - shape.rank] = __builtin_ctzll(times);
    }
    memcpy(ret_bits, bits, sizeof bits);
    return reshape(b, source, shape);
}

static struct value *depthwise(struct builder *b, struct value *x, struct value *weights,
                               const struct conv_attributes *conv, struct shape shape) {
    const int64_t *dims = x->shape.dims;
    int64_t outputs = shape.dims[1];

    /* With several filters a channel, each gets its own copy of the channel. */
    struct shape repeated = SHAPE(dims[0], dims[1], outputs / dims[1], dims[2], dims[3]);
    x = reshape(b, broadcast(b, unsqueeze(b, x, 2), repeated),
                SHAPE(dims[0], outputs, dims[2], dims[3]));
    weights = cast(b, weights, x->dtype);
    weights =
        move_axis(b, reshape(b, weights, SHAPE(outputs, value_count(weights) / outputs)), 0, 1);
    return kernel_value(b, &depthwise_kernel, conv, sizeof *conv, VALUES(x, weights), x->dtype,
                        shape);
}

static struct value *general(struct builder *b, struct value *x, struct value *weights,
                             const struct conv_attributes *conv, int64_t groups,
                             struct shape shape) {
    const int64_t *dims = x->shape.dims;
    int64_t channels = dims[1] / groups;
    int64_t padded = (int64_t)round_up(channels, channels <= 4 || groups > 1 ? 4 : 8);

    /* One group's padding is masked as it is read; between groups it has to be there. */
    if (groups > 1 && padded != channels) {
        x = reshape(b, x, SHAPE(dims[0], groups, channels, dims[2], dims[3]));
        x = pad_axis(b, x, 2, 0, padded - channels);
        x = reshape(b, x, SHAPE(dims[0], groups * padded, dims[2], dims[3]));
    }
    weights = pad_axis(b, move_axis(b, weights, 1, 3), 3, 0, padded - channels);
    weights = reshape(b, weights,
                      SHAPE(groups, shape.dims[1] / groups, value_count(weights) / shape.dims[1]));
    return kernel_value(b, &conv_kernel, conv, sizeof *conv, VALUES(x, weights), x->dtype, shape);
}

/* One or two spatial axes. */
static struct value *convolve_planes(struct builder *b, struct value *x, struct value *weights,
                                     const struct window *window, int64_t groups,
                                     struct shape shape) {
    struct conv_attributes conv = {.size = {1},
                                   .stride = {1},
                                   .dilation = {1},
                                   .exact = window->exact,
                                   .of_bytes = window->of_bytes};
    struct shape computed = shape;

    for (int axis = 0; axis < window->rank; axis++) {
        int i = axis + 2 - window->rank;
        conv.size[i] = (int32_t)window->size[axis];
        conv.stride[i] = (int32_t)window->stride[axis];
        conv.dilation[i] = (int32_t)window->dilation[axis];
        conv.before[i] = (int32_t)window->before[axis];
    }
    x = source_of_repeats(b, take_in_pad(x, &conv), conv.repeat_bits);
    if (window->rank == 1) {
        x = unsqueeze(b, x, 2);
        weights = unsqueeze(b, weights, 2);
        computed = shape_with_axis(b, shape, 2, 1);
    }
    if (groups > 1 && groups == x->shape.dims[1] && is_tiled_type(x->dtype))
        return reshape(b, depthwise(b, x, weights, &conv, computed), shape);
    return reshape(b, general(b, x, weights, &conv, groups, computed), shape);
}

static bool visits_each_position(const struct window *window, int axis) {
    return window->size[axis] == 1 && window->stride[axis] == 1 && window->before[axis] == 0 &&
           window->after[axis] == 0;
}

/* A window along the depth alone, as video models have along time: each plane is one long row. */
static struct value *convolve_depth(struct builder *b, struct value *x, struct value *weights,
                                    const struct window *window, int64_t groups,
                                    struct shape shape) {
    struct window line = *window;
    const int64_t *dims = x->shape.dims;

    line.rank = 2;
    x = reshape(b, x, SHAPE(dims[0], dims[1], dims[2], dims[3] * dims[4]));
    return reshape(b, convolve(b, x, squeeze(b, weights, 4), &line, groups), shape);
}

/* A sum of plane convolutions, one for each slice of the window, with depth as more batch. */
static struct value *convolve_volumes(struct builder *b, struct value *x, struct value *weights,
                                      const struct window *window, int64_t groups,
                                      struct shape shape) {
    struct window plane = {.rank = 2, .exact = window->exact, .of_bytes = window->of_bytes};
    int64_t depth = shape.dims[2];
    struct value *sum = NULL;

    for (int axis = 0; axis < 2; axis++) {
        plane.size[axis] = window->size[axis + 1];
        plane.stride[axis] = window->stride[axis + 1];
        plane.dilation[axis] = window->dilation[axis + 1];
        plane.before[axis] = window->before[axis + 1];
        plane.after[axis] = window->after[axis + 1];
    }
    x = move_axis(b, pad_axis(b, x, 2, window->before[0], window->after[0]), 2, 1);
    const int64_t *dims = x->shape.dims;
    for (int64_t tap = 0; tap < window->size[0]; tap++) {
        struct value *planes =
            strided_slice(b, x, 1, tap * window->dilation[0], window->stride[0], depth);
        planes = reshape(b, planes, SHAPE(dims[0] * depth, dims[2], dims[3], dims[4]));
        struct value *part = convolve(b, planes, pick(b, weights, 2, tap), &plane, groups);
        sum = sum ? add(b, sum, part) : part;
    }
    sum = reshape(b, sum, SHAPE(dims[0], depth, shape.dims[1], shape.dims[3], shape.dims[4]));
    return move_axis(b, sum, 1, 2);
}

struct value *convolve(struct builder *b, struct value *x, struct value *weights,
                       const struct window *window, int64_t groups) {
    struct shape shape = x->shape;

    if (x->dtype != DTYPE_F32 || weights->dtype != DTYPE_I8)
        expect_one_type(b, x, weights);
    expect_rank(b, x, "the input", window->rank + 2, window->rank + 2);
    expect_rank(b, weights, "the weight tensor", shape.rank, shape.rank);
    if (groups < 1 || groups > INT32_MAX || weights->shape.dims[0] % groups != 0)
        fail_invalid(b, "%" PRId64 " groups do not divide %" PRId64 " output channels", groups,
                     weights->shape.dims[0]);
    if (shape.dims[1] != weights->shape.dims[1] * groups)
        fail(b, ERROR_INVALID_ARGUMENT, "the input %s has %" PRId64 " channels, expected %" PRId64,
             SHAPE_TEXT(&shape), shape.dims[1], weights->shape.dims[1] * groups);

    shape.dims[1] = weights->shape.dims[0];
    for (int axis = 0; axis < window->rank; axis++)
        shape.dims[2 + axis] = window_count(b, window, axis, x->shape.dims[2 + axis]);
    if (value_count(x) == 0 || value_count(weights) == 0)
        return filled(b, x->dtype, shape, 0);
    if (window->rank == 3 && visits_each_position(window, 1) && visits_each_position(window, 2))
        return convolve_depth(b, x, weights, window, groups, shape);
    if (window->rank == 3)
        return convolve_volumes(b, x, weights, window, groups, shape);
    return convolve_planes(b, x, weights, window, groups, shape);
}

bool is_product(const struct value *value) {
    return value_is_kernel(value, &conv_kernel) || value_is_kernel(value, &depthwise_kernel) ||
           value_is_kernel(value, &matmul_kernel);
}

struct value *scale_product(struct builder *b, struct value *product, struct value *scale) {
    const struct kernel *family = product->kernel.family;
    struct value *weights = product->inputs[1];
    int axis = family == &matmul_kernel ? product->shape.rank - 1 : 1;
    const struct conv_attributes *conv =
        family == &matmul_kernel ? NULL : product->kernel.attributes;

    scale = value_without_broadcast(scale);
    if (!value_is_fixed(weights) || (conv && conv->exact) || weights->dtype != product->dtype ||
        scale->varies || value_count(scale) == 1 || value_count(scale) != scale->shape.dims[axis])
        return NULL;
    if (family == &conv_kernel)
        scale = reshape(b, scale, SHAPE(weights->shape.dims[0], weights->shape.dims[1], 1));
    else
        scale = along_axis(b, scale, family == &depthwise_kernel, 2);
    return kernel_value(b, family, product->kernel.attributes, product->kernel.attribute_bytes,
                        VALUES(product->inputs[0], multiply(b, weights, scale)), product->dtype,
                        product->shape);
}
