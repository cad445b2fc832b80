#include <inttypes.h>

#include "ops/core/transposed.h"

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

static struct value *conv_transpose(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *weights = input(b, 1);
    struct value *bias = nonempty_input(b, 2);
    int64_t groups = int_attribute(b, "group", 1);
    int64_t sizes[WINDOW_AXES] = {0};

    expect_rank(b, x, "the input", 3, LIMIT_RANK);
    expect_rank(b, weights, "the weights", x->shape.rank, x->shape.rank);
    int64_t channels = x->shape.dims[1];
    if (groups < 1 || groups > channels || channels % groups != 0 ||
        weights->shape.dims[0] != channels)
        fail(b, ERROR_INVALID_ARGUMENT,
             "the weights %s in %" PRId64 " groups do not fit the input %s",
             SHAPE_TEXT(&weights->shape), groups, SHAPE_TEXT(&x->shape));
    struct window window = window_attributes(b, x->shape.rank - 2, weights->shape.dims + 2);

    for (int axis = 0; axis < window.rank; axis++)
        sizes[axis] = output_size(b, &window, axis, x->shape.dims[2 + axis]);
    return convolve_transposed(b, x, weights, bias, &window, sizes, groups);
}

/* clang-format off */
OP_FAMILY(conv_transpose,
    {"ConvTranspose", 1, 2, 3, conv_transpose, .upsamples = true,
     .note = "1 to 3 spatial dimensions"},
);
/* clang-format on */
