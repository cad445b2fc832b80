/* A transposed convolution is an ordinary convolution and a shuffle.
 *
 * With a stride of s, output q * s + r takes only the weights r, r + s, r + 2s, ... So each of the
 * s phases r is a convolution of stride 1 over the input. All phases run as one, with s times the
 * channels, and are then interleaved. No product with an inserted zero is computed. */
#include "ops/core/transposed.h"

#include "ops/core/pad.h"
#include "ops/core/product.h"

/* With fewer, the time goes into reading the weights, which doubling makes more. */
#define DOUBLED_PIXELS_MIN 1024
/* For each result: the shuffle's copy, and a pass for the steps that the product cannot take. */
#define SHUFFLE_BYTES 8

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

struct value *convolve_transposed(struct builder *b, struct value *x, struct value *weights,
                                  struct value *bias, const struct window *window,
                                  const int64_t *sizes, int64_t groups) {
    int64_t outputs = weights->shape.dims[1] * groups;
    int64_t starts[WINDOW_AXES] = {0};
    struct window inner = *window;

    weights = phase_weights(b, weights, window, groups);
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t stride = window->stride[axis];
        inner.size[axis] = weights->shape.dims[2 + axis];
        inner.stride[axis] = 1;
        inner.dilation[axis] = stride == 1 ? window->dilation[axis] : 1;

        /* Only the steps q that reach the part which is kept. */
        int64_t first = MIN(window->before[axis] / stride, window_reach(&inner, axis) - 1);
        int64_t end = (window->before[axis] + sizes[axis] - 1) / stride + 1;
        inner.before[axis] = window_reach(&inner, axis) - 1 - first;
        inner.after[axis] = MAX(end - x->shape.dims[2 + axis], 0);
        starts[axis] = window->before[axis] - first * stride;
    }

    struct value *y = convolve(b, x, weights, &inner, groups);
    if (bias) {
        expect_shape(b, bias, "the bias", SHAPE(outputs));
        y = add_bias(b, y, bias, groups);
    }
    y = interleave(b, y, window, groups, outputs);
    for (int axis = 0; axis < window->rank; axis++)
        y = slice(b, y, 2 + axis, starts[axis], sizes[axis]);
    return y;
}

static bool has_plain_taps(const struct window *window) {
    for (int axis = 0; axis < window->rank; axis++)
        if (window->stride[axis] != 1 || window->dilation[axis] != 1 ||
            MAX(window->before[axis], window->after[axis]) >= window->size[axis])
            return false;
    return true;
}

/* Products reach about half of the peak, and each tap takes two operations. */
static bool doubling_pays(const struct caps *caps, const struct shape *source,
                          const struct window *window) {
    int64_t saved_taps =
        window->size[0] * window->size[1] - (window->size[0] / 2 + 1) * (window->size[1] / 2 + 1);

    return shape_count(source) >= DOUBLED_PIXELS_MIN * source->dims[1] &&
           4 * (double)saved_taps * (double)source->dims[1] / caps->matrix_flops >
               SHUFFLE_BYTES / caps->bytes_per_second;
}

/* Neighbouring taps that fall on one pixel are added up. Of a 3x3 window, 2x2 taps are left. */
struct value *convolve_doubled(struct builder *b, struct value *x, struct value *weights,
                               struct value *bias, const struct window *window) {
    int32_t bits[2] = {0};
    struct value *source = window->rank == 2 ? source_of_repeats(b, x, bits) : x;
    struct window transposed = *window;
    int64_t sizes[WINDOW_AXES] = {0};

    if (bits[0] != 1 || bits[1] != 1 || !value_is_fixed(weights) || weights->dtype != x->dtype ||
        weights->shape.dims[1] != x->shape.dims[1] || !has_plain_taps(window) ||
        !doubling_pays(b->caps, &source->shape, window))
        return NULL;
    weights = cast(b, move_axis(b, weights, 0, 1), DTYPE_F32);
    for (int axis = 0; axis < 2; axis++) {
        weights = reversed(b, weights, 2 + axis);
        weights =
            add(b, pad_axis(b, weights, 2 + axis, 0, 1), pad_axis(b, weights, 2 + axis, 1, 0));
        sizes[axis] = window_count(b, window, axis, x->shape.dims[2 + axis]);
        transposed.size[axis]++;
        transposed.stride[axis] = 2;
        transposed.before[axis] = window->size[axis] - 1 - window->before[axis];
    }
    return convolve_transposed(b, source, cast(b, weights, x->dtype), bias, &transposed, sizes, 1);
}
