/* ConvTranspose, as an ordinary convolution and a shuffle.
 *
 * With a stride of s, output q * s + r takes only the weights r, r + s, r + 2s, ... So each of the
 * s phases r is a convolution of stride 1 over the input. All phases run as one, with s times the
 * channels, and are then interleaved. No product with an inserted zero is computed. */
#include <inttypes.h>

#include "ops/core/pad.h"
#include "ops/core/product.h"

/* Sets the padding that is cut from the front of the full result, and returns the size left. */
static int64_t output_size(struct builder *b, struct window *window, int axis, int64_t size) {
    struct ints extra = ints_attribute(b, "output_padding");
    struct ints wanted = ints_attribute(b, "output_shape");
    enum auto_pad mode = auto_pad_attribute(b);
    size_t rank = window->rank;

    if ((extra.count != 0 && extra.count != rank) ||
        (wanted.count != 0 && wanted.count != rank && wanted.count != rank + 2))
        fail_invalid(b, "output_padding and output_shape need a number for each spatial axis");
    int64_t padding = extra.count > 0 ? extra.items[axis] : 0;
    if (padding < 0 || padding > INT32_MAX)
        fail_invalid(b, "output_padding holds %" PRId64 ", which is out of range", padding);

    int64_t full = (size - 1) * window->stride[axis] + window_reach(window, axis) + padding;
    int64_t result = full - window->before[axis] - window->after[axis];
    if (wanted.count > 0)
        result = wanted.items[wanted.count - rank + axis];
    else if (mode != AUTO_PAD_NOTSET)
        result = mode == AUTO_PAD_VALID ? full : MIN(size * window->stride[axis], full);
    if (size < 1 || result < 1 || result > LIMIT_TENSOR_ELEMENTS)
        fail(b, ERROR_INVALID_ARGUMENT, "an axis of %" PRId64 " would give one of %" PRId64, size,
             result);
    if (wanted.count > 0 || mode != AUTO_PAD_NOTSET)
        window->before[axis] = (MAX(full - result, 0) + (mode != AUTO_PAD_SAME_UPPER)) / 2;
    return result;
}

/* Puts zeros between the elements of an axis. */
static struct value *dilate(struct builder *b, struct value *x, int axis, int64_t dilation) {
    struct shape shape = x->shape;

    shape.dims[axis] *= dilation;
    x = pad_axis(b, unsqueeze(b, x, axis + 1), axis + 1, 0, dilation - 1);
    return slice(b, reshape(b, x, shape), axis, 0, shape.dims[axis] - dilation + 1);
}

/* The weights are [groups, outputs, inputs, window...]. Moves the phases of one of the window's
 * axes in front of the outputs, and reverses the taps that are left. */
static struct value *split_phases(struct builder *b, struct value *weights, int axis,
                                  int64_t stride) {
    struct shape shape = weights->shape;
    int64_t taps = (int64_t)ceil_div(shape.dims[axis], stride);

    weights = pad_axis(b, weights, axis, 0, taps * stride - shape.dims[axis]);
    shape.dims[axis] = taps;
    weights = reshape(b, weights, shape_with_axis(b, shape, axis + 1, stride));
    weights = reversed(b, weights, axis);
    shape.dims[1] *= stride;
    return reshape(b, move_axis(b, weights, axis + 1, 1), shape);
}

/* Weights whose outputs are [groups, phases..., outputs of a group]. */
static struct value *phase_weights(struct builder *b, struct value *weights,
                                   const struct window *window, int64_t groups) {
    struct shape shape = weights->shape;

    shape.dims[0] /= groups;
    weights = move_axis(b, reshape(b, weights, shape_with_axis(b, shape, 0, groups)), 2, 1);
    for (int axis = window->rank - 1; axis >= 0; axis--) {
        if (window->stride[axis] > 1 && window->dilation[axis] > 1)
            weights = dilate(b, weights, 3 + axis, window->dilation[axis]);
        weights = split_phases(b, weights, 3 + axis, window->stride[axis]);
    }
    shape = shape_without_axis(weights->shape, 0);
    shape.dims[0] *= groups;
    return reshape(b, weights, shape);
}

static struct value *add_bias(struct builder *b, struct value *phases, struct value *bias,
                              int64_t groups) {
    int64_t width = value_count(bias) / groups;
    struct shape repeated = SHAPE(groups, phases->shape.dims[1] / value_count(bias), width);

    bias = broadcast(b, reshape(b, bias, SHAPE(groups, 1, width)), repeated);
    return add(b, phases, along_axis(b, bias, 1, phases->shape.rank));
}

static struct value *interleave(struct builder *b, struct value *phases,
                                const struct window *window, int64_t groups, int64_t outputs) {
    int rank = window->rank;
    struct shape split = {.rank = 2 + 2 * rank, .dims = {phases->shape.dims[0] * groups}};
    struct shape shape = phases->shape;
    int axes[LIMIT_RANK] = {0, 1 + rank};

    split.dims[1 + rank] = outputs / groups;
    shape.dims[1] = outputs;
    for (int axis = 0; axis < rank; axis++) {
        split.dims[1 + axis] = window->stride[axis];
        split.dims[2 + rank + axis] = shape.dims[2 + axis];
        axes[2 + 2 * axis] = 2 + rank + axis;
        axes[3 + 2 * axis] = 1 + axis;
        shape.dims[2 + axis] *= window->stride[axis];
    }
    return reshape(b, permute(b, reshape(b, phases, split), axes), shape);
}

static struct value *conv_transpose(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *weights = input(b, 1);
    struct value *bias = nonempty_input(b, 2);
    int64_t groups = int_attribute(b, "group", 1);
    int64_t starts[WINDOW_AXES] = {0};
    int64_t sizes[WINDOW_AXES] = {0};

    expect_rank(b, x, "the input", 3, LIMIT_RANK);
    expect_rank(b, weights, "the weights", x->shape.rank, x->shape.rank);
    int64_t channels = x->shape.dims[1];
    if (groups < 1 || groups > channels || channels % groups != 0 ||
        weights->shape.dims[0] != channels)
        fail(b, ERROR_INVALID_ARGUMENT,
             "the weights %s in %" PRId64 " groups do not fit the input %s",
             SHAPE_TEXT(&weights->shape), groups, SHAPE_TEXT(&x->shape));
    int64_t outputs = weights->shape.dims[1] * groups;
    struct window window = window_attributes(b, x->shape.rank - 2, weights->shape.dims + 2);
    struct window inner = window;

    weights = phase_weights(b, weights, &window, groups);
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t stride = window.stride[axis];
        sizes[axis] = output_size(b, &window, axis, x->shape.dims[2 + axis]);
        inner.size[axis] = weights->shape.dims[2 + axis];
        inner.stride[axis] = 1;
        inner.dilation[axis] = stride == 1 ? window.dilation[axis] : 1;

        /* Only the steps q that reach the part which is kept. */
        int64_t first = MIN(window.before[axis] / stride, window_reach(&inner, axis) - 1);
        int64_t end = (window.before[axis] + sizes[axis] - 1) / stride + 1;
        inner.before[axis] = window_reach(&inner, axis) - 1 - first;
        inner.after[axis] = MAX(end - x->shape.dims[2 + axis], 0);
        starts[axis] = window.before[axis] - first * stride;
    }

    struct value *y = convolve(b, x, weights, &inner, groups);
    if (bias) {
        expect_shape(b, bias, "the bias", SHAPE(outputs));
        y = add_bias(b, y, bias, groups);
    }
    y = interleave(b, y, &window, groups, outputs);
    for (int axis = 0; axis < window.rank; axis++)
        y = slice(b, y, 2 + axis, starts[axis], sizes[axis]);
    return y;
}

/* clang-format off */
OP_FAMILY(conv_transpose,
    {"ConvTranspose", 1, 2, 3, conv_transpose, .upsamples = true,
     .note = "1 to 3 spatial dimensions"},
);
/* clang-format on */
