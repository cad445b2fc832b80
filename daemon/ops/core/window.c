#include "ops/core/window.h"

#include <inttypes.h>

enum auto_pad auto_pad_attribute(struct builder *b) {
    int choice =
        choice_attribute(b, "auto_pad", CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""));

    return choice > AUTO_PAD_SAME_LOWER ? AUTO_PAD_NOTSET : (enum auto_pad)choice;
}

/* `count` numbers, each at least `least`, which is also what an absent attribute gives. */
static void read_list(struct builder *b, const char *name, int count, int64_t least,
                      int64_t *list) {
    struct ints given = ints_attribute(b, name);

    if (given.count != 0 && given.count != (size_t)count)
        fail_invalid(b, "%s has %zu numbers, expected %d", name, given.count, count);
    for (int i = 0; i < count; i++) {
        list[i] = given.count > 0 ? given.items[i] : least;
        if (list[i] < least || list[i] > INT32_MAX / 4)
            fail_invalid(b, "%s holds %" PRId64 ", which is out of range", name, list[i]);
    }
}

struct window window_attributes(struct builder *b, int rank, const int64_t *sizes) {
    struct window window = {.rank = rank};
    int64_t pads[2 * WINDOW_AXES] = {0};

    if (rank < 1 || rank > WINDOW_AXES)
        fail_unsupported(b, "%d spatial dimensions are not supported, only 1 to %d", rank,
                         WINDOW_AXES);
    if (!sizes)
        required_attribute(b, "kernel_shape", ATTRIBUTE_INTS);
    read_list(b, "kernel_shape", rank, 1, window.size);
    read_list(b, "strides", rank, 1, window.stride);
    read_list(b, "dilations", rank, 1, window.dilation);
    read_list(b, "pads", 2 * rank, 0, pads);

    for (int axis = 0; axis < rank; axis++) {
        if (sizes && ints_attribute(b, "kernel_shape").count > 0 &&
            window.size[axis] != sizes[axis])
            fail_invalid(b, "kernel_shape does not match the weights");
        window.size[axis] = sizes ? sizes[axis] : window.size[axis];
        window.before[axis] = pads[axis];
        window.after[axis] = pads[rank + axis];
        if (window.size[axis] < 1 || window_reach(&window, axis) > INT32_MAX / 4)
            fail_invalid(b, "the window's size is out of range");
    }
    return window;
}

struct window window_over(struct builder *b, const struct shape *input, const int64_t *sizes) {
    struct window window = window_attributes(b, input->rank - 2, sizes);
    enum auto_pad mode = auto_pad_attribute(b);

    for (int axis = 0; axis < window.rank && mode != AUTO_PAD_NOTSET; axis++) {
        int64_t size = input->dims[2 + axis];
        int64_t last = ((int64_t)ceil_div(size, window.stride[axis]) - 1) * window.stride[axis];
        int64_t total =
            mode == AUTO_PAD_VALID ? 0 : MAX(last + window_reach(&window, axis) - size, 0);
        window.before[axis] = (total + (mode == AUTO_PAD_SAME_LOWER)) / 2;
        window.after[axis] = total - window.before[axis];
    }
    return window;
}

int64_t window_count(struct builder *b, const struct window *window, int axis, int64_t size) {
    int64_t padded = size + window->before[axis] + window->after[axis];

    if (padded < window_reach(window, axis))
        fail(b, ERROR_INVALID_ARGUMENT,
             "a window of %" PRId64 " does not fit an axis of %" PRId64 " with its padding",
             window_reach(window, axis), padded);
    return (padded - window_reach(window, axis)) / window->stride[axis] + 1;
}
