/* Col2Im adds sliding blocks back into a picture. Each pixel gathers what lands on it, one spatial
 * axis at a time. */
#include <inttypes.h>

#include "ops/core/gather.h"
#include "ops/core/reduce.h"
#include "ops/core/window.h"

/* From [outer, taps, middle, blocks, inner] to [outer, 1, middle, size, inner]. */
static struct value *add_blocks(struct builder *b, struct value *x, const struct window *window,
                                int axis, int64_t size) {
    struct shape shape = x->shape;
    double blocks = (double)shape.dims[3];
    double stride = (double)window->stride[axis];

    shape.dims[3] = size;
    struct value *offset = add(b, coordinates(b, shape, 3),
                               affine(b, coordinates(b, shape, 1), -(double)window->dilation[axis],
                                      (double)window->before[axis]));
    struct value *block = clamp(b, with_number(b, OP_DIV, offset, stride), 0, blocks - 1);
    struct value *lands = binary(b, OP_EQUAL, with_number(b, OP_MUL, block, stride), offset);

    x = where(b, lands, gather_elements(b, x, block, 3), number(b, x->dtype, 0));
    return reduce(b, REDUCE_SUM, x, axis_bit(1));
}

static struct value *col2im(struct builder *b) {
    struct value *x = input(b, 0);
    struct shape picture = shape_from_ints(b, known_ints(b, input(b, 1)));
    struct shape taps = shape_from_ints(b, known_ints(b, input(b, 2)));
    struct shape blocks = picture;

    expect_rank(b, x, "the input", 3, 3);
    check_shape(b, &picture, x->dtype);
    check_shape(b, &taps, x->dtype);
    if (taps.rank != picture.rank)
        fail_invalid(b, "image_shape and block_shape differ in length");
    struct window window = window_attributes(b, taps.rank, taps.dims);
    for (int axis = 0; axis < blocks.rank; axis++)
        blocks.dims[axis] = window_count(b, &window, axis, picture.dims[axis]);
    check_shape(b, &blocks, x->dtype);
    if (x->shape.dims[1] % shape_count(&taps) != 0 || x->shape.dims[2] != shape_count(&blocks))
        fail(b, ERROR_INVALID_ARGUMENT, "the input %s does not hold %s blocks of %s",
             SHAPE_TEXT(&x->shape), SHAPE_TEXT(&blocks), SHAPE_TEXT(&taps));

    struct shape result = shape_with_axis(b, picture, 0, x->shape.dims[1] / shape_count(&taps));
    result = shape_with_axis(b, result, 0, x->shape.dims[0]);
    for (int axis = 0; axis < picture.rank; axis++) {
        int64_t middle = shape_span(&taps, axis + 1, taps.rank) * shape_span(&picture, 0, axis);
        x = reshape(b, x,
                    SHAPE(shape_span(&result, 0, 2), taps.dims[axis], middle, blocks.dims[axis],
                          shape_span(&blocks, axis + 1, blocks.rank)));
        x = add_blocks(b, x, &window, axis, picture.dims[axis]);
    }
    return reshape(b, x, result);
}

/* clang-format off */
OP_FAMILY(col2im,
    {"Col2Im", 18, 3, 3, col2im, .deciding_inputs = 1 << 1 | 1 << 2, .note = "1 to 3 dimensions"},
);
/* clang-format on */
