/* Operators that read pictures at positions which come with the job. */
#include <float.h>
#include <inttypes.h>

#include "kernels/regions.h"
#include "kernels/resample.h"
#include "ops/core/product.h"

static void expect_picture(struct builder *b, const struct value *x, int max_rank) {
    expect_rank(b, x, "the input", max_rank == 4 ? 4 : 3, max_rank);
    if (shape_span(&x->shape, 2, x->shape.rank) == 0)
        fail(b, ERROR_INVALID_ARGUMENT, "cannot sample the empty %s", SHAPE_TEXT(&x->shape));
}

/* The grid holds positions in elements. */
static struct resample_attributes warp_attributes(const struct value *x, uint32_t filter) {
    struct resample_attributes attributes = {
        .dtype = x->dtype,
        .filter = filter,
        .border = BORDER_CONSTANT,
        .cubic_slope = -0.75F,
        .axis_count = x->shape.rank - 2,
    };

    for (int i = 0; i < x->shape.rank - 2; i++)
        attributes.axes[i] =
            (struct resample_axis){.axis = 2 + i, .factor = 1, .rounding = NEAREST_HALF_EVEN};
    return attributes;
}

static struct value *warp(struct builder *b, struct value *x, struct value *grid,
                          const struct resample_attributes *attributes) {
    struct shape expected = grid->shape;

    expected.dims[0] = x->shape.dims[0];
    expected.dims[x->shape.rank - 1] = x->shape.rank - 2;
    expected.rank = x->shape.rank;
    expect_shape(b, grid, "the grid", expected);

    struct shape shape = shape_without_axis(expected, expected.rank - 1);
    return kernel_value(b, &warp_kernel, attributes, sizeof *attributes, VALUES(x, grid), x->dtype,
                        shape_with_axis(b, shape, 1, x->shape.dims[1]));
}

static struct value *grid_sample(struct builder *b) {
    static const uint32_t filters[] = {FILTER_LINEAR, FILTER_LINEAR, FILTER_NEAREST, FILTER_CUBIC,
                                       FILTER_CUBIC};
    struct value *x = input(b, 0);
    struct value *grid = input(b, 1);
    bool corners = int_attribute(b, "align_corners", 0) != 0;
    uint32_t borders[] = {BORDER_CONSTANT, BORDER_EDGE, corners ? BORDER_REFLECT : BORDER_MIRROR};
    uint32_t filter = filters[choice_attribute(
        b, "mode", CHOICES("linear", "bilinear", "nearest", "cubic", "bicubic"))];

    expect_picture(b, x, 2 + RESAMPLE_AXES);
    expect_float(b, grid, "the grid");
    if (filter != FILTER_NEAREST)
        expect_float(b, x, "the input");

    struct resample_attributes attributes = warp_attributes(x, filter);
    attributes.border =
        borders[choice_attribute(b, "padding_mode", CHOICES("zeros", "border", "reflection"))];
    for (uint32_t i = 0; i < attributes.axis_count; i++) {
        attributes.axes[i].before = 1;
        attributes.axes[i].factor = (float)(x->shape.dims[2 + i] - corners) / 2;
        attributes.axes[i].after = corners ? 0 : -0.5F;
    }
    return warp(b, x, grid, &attributes);
}

/* From -1 to 1, at the centres or the outer edges of the end elements. */
static struct value *unit_coordinates(struct builder *b, enum dtype dtype, struct shape shape,
                                      int axis) {
    bool corners = int_attribute(b, "align_corners", 0) != 0;
    double step = 2 / (double)MAX(shape.dims[axis] - corners, 1);

    return affine(b, cast(b, coordinates(b, shape, axis), dtype), step,
                  corners ? -1 : step / 2 - 1);
}

/* Sums of products rather than a matmul, which would round the positions under fp16. */
static struct value *affine_grid(struct builder *b) {
    struct value *theta = input(b, 0);
    struct shape shape = shape_from_ints(b, known_ints(b, input(b, 1)));
    enum dtype wide = theta->dtype == DTYPE_F16 ? DTYPE_F32 : theta->dtype;
    int count = shape.rank - 2;

    expect_float(b, theta, "theta");
    if (count != 2 && count != 3)
        fail(b, ERROR_INVALID_ARGUMENT, "size has %d numbers, expected 4 or 5", shape.rank);
    expect_shape(b, theta, "theta", SHAPE(shape.dims[0], count, count + 1));
    shape = shape_with_axis(b, shape_without_axis(shape, 1), count + 1, count);

    struct value *matrix = cast(b, theta, wide);
    for (int axis = 0; axis < count; axis++)
        matrix = unsqueeze(b, matrix, 1);
    struct value *grid = pick(b, matrix, count + 2, count);
    for (int i = 0; i < count; i++)
        grid = add(b, grid,
                   multiply(b, pick(b, matrix, count + 2, i),
                            unit_coordinates(b, wide, shape, count - i)));
    return cast(b, broadcast(b, grid, shape), theta->dtype);
}

static struct value *pool_regions(struct builder *b, struct value *boxes, struct value *pictures,
                                  struct regions_attributes attributes, const int64_t *bins) {
    struct value *x = input(b, 0);

    expect_picture(b, x, 4);
    expect_float(b, x, "the input");
    expect_float(b, boxes, "rois");
    expect_shape(b, boxes, "rois", SHAPE(value_count(pictures), 4));
    attributes.scale = (float)float_attribute(b, "spatial_scale", 1);
    pictures = reshape(b, cast(b, pictures, DTYPE_I64), SHAPE(value_count(pictures)));
    return kernel_value(b, &regions_kernel, &attributes, sizeof attributes,
                        VALUES(x, boxes, pictures), x->dtype,
                        SHAPE(boxes->shape.dims[0], x->shape.dims[1], bins[0], bins[1]));
}

static struct value *roi_align(struct builder *b) {
    int64_t bins[] = {int_attribute(b, "output_height", 1), int_attribute(b, "output_width", 1)};
    int64_t samples = int_attribute(b, "sampling_ratio", 0);
    bool shifted =
        opset(b) >= 16 && choice_attribute(b, "coordinate_transformation_mode",
                                           CHOICES("half_pixel", "output_half_pixel")) == 0;
    struct regions_attributes attributes = {
        .mode = choice_attribute(b, "mode", CHOICES("avg", "max")),
        .samples = (uint32_t)MIN(MAX(samples, 0), INT32_MAX),
        .shift = shifted ? -0.5F : 0,
        .least_size = shifted ? -FLT_MAX : 1,
    };

    return pool_regions(b, input(b, 1), input(b, 2), attributes, bins);
}

static struct value *max_roi_pool(struct builder *b) {
    struct value *rois = input(b, 1);
    struct ints bins = ints_attribute(b, "pooled_shape");

    if (bins.count != 2)
        fail_invalid(b, "pooled_shape has %zu numbers, expected 2", bins.count);
    expect_shape(b, rois, "rois", SHAPE(rois->shape.dims[0], 5));
    return pool_regions(b, slice(b, rois, 1, 1, 4), pick(b, rois, 1, 0),
                        (struct regions_attributes){.mode = REGIONS_WHOLE_MAX}, bins.items);
}

/* Where the plain convolution would read on one axis, as int32 [taps, output's spatial...]. */
static struct value *regular_positions(struct builder *b, const struct window *window, int axis,
                                       struct shape shape) {
    int64_t inner_taps = 1;

    for (int inner = axis + 1; inner < window->rank; inner++)
        inner_taps *= window->size[inner];
    struct value *tap = with_number(b, OP_DIV, coordinates(b, shape, 0), (double)inner_taps);
    tap = with_number(b, OP_REM, tap, (double)window->size[axis]);
    return add(b, with_number(b, OP_MUL, tap, (double)window->dilation[axis]),
               affine(b, coordinates(b, shape, 1 + axis), (double)window->stride[axis],
                      (double)-window->before[axis]));
}

/* A grid for `pictures` pictures, with the taps one after another on its first spatial axis. `taps`
 * is the shape [taps, output's spatial...]. */
static struct value *deformed_grid(struct builder *b, struct value *offsets, int64_t pictures,
                                   const struct window *window, struct shape taps) {
    enum dtype wide = offsets->dtype == DTYPE_F16 ? DTYPE_F32 : offsets->dtype;
    struct shape shape = shape_with_axis(b, taps, 0, pictures);
    struct value *positions[WINDOW_AXES] = {0};

    offsets = reshape(b, cast(b, offsets, wide), shape_with_axis(b, shape, 2, window->rank));
    for (int axis = 0; axis < window->rank; axis++) {
        struct value *regular = cast(b, regular_positions(b, window, axis, taps), wide);
        struct value *moved = add(b, pick(b, offsets, 2, axis), regular);
        positions[window->rank - 1 - axis] = unsqueeze(b, moved, shape.rank);
    }

    struct value *grid = concat(b, positions, window->rank, shape.rank);
    shape = shape_without_axis(grid->shape, 1);
    shape.dims[1] *= taps.dims[0];
    return reshape(b, grid, shape);
}

/* What every tap reads, as [batch, channels, taps, output positions]. */
static struct value *deformed_taps(struct builder *b, struct value *x, const struct window *window,
                                   struct shape taps) {
    struct value *mask = nonempty_input(b, 4);
    int64_t groups = int_attribute(b, "offset_group", 1);
    int64_t batch = x->shape.dims[0];
    int64_t channels = x->shape.dims[1];
    struct shape shape = shape_with_axis(b, taps, 0, batch);

    if (groups < 1 || groups > channels || channels % groups != 0)
        fail_invalid(b, "offset_group does not divide the %" PRId64 " channels", channels);
    shape.dims[1] *= groups;
    if (mask)
        expect_shape(b, mask, "the mask", shape);
    shape.dims[1] *= window->rank;
    expect_shape(b, input(b, 2), "the offset", shape);

    shape = x->shape;
    shape.dims[0] *= groups;
    shape.dims[1] /= groups;
    struct resample_attributes attributes = warp_attributes(x, FILTER_LINEAR);
    struct value *grid = deformed_grid(b, input(b, 2), shape.dims[0], window, taps);
    struct value *read = warp(b, reshape(b, x, shape), grid, &attributes);

    int64_t positions = shape_span(&taps, 1, taps.rank);
    read = reshape(b, read, SHAPE(shape.dims[0], shape.dims[1], taps.dims[0], positions));
    if (mask)
        read =
            multiply(b, read, reshape(b, mask, SHAPE(shape.dims[0], 1, taps.dims[0], positions)));
    return reshape(b, read, SHAPE(batch, channels, taps.dims[0], positions));
}

static struct value *deform_conv(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *weights = input(b, 1);
    struct value *bias = nonempty_input(b, 3);
    int rank = x->shape.rank;

    expect_picture(b, x, 2 + WINDOW_AXES);
    expect_float(b, x, "the input");
    expect_float(b, input(b, 2), "the offset");
    expect_rank(b, weights, "the weights", rank, rank);
    struct window window = window_attributes(b, rank - 2, weights->shape.dims + 2);
    struct shape taps = SHAPE(shape_span(&weights->shape, 2, rank));
    for (int axis = 0; axis < window.rank; axis++)
        taps.dims[taps.rank++] = window_count(b, &window, axis, x->shape.dims[2 + axis]);

    struct window column = {
        .rank = 2, .size = {taps.dims[0], 1}, .stride = {1, 1}, .dilation = {1, 1}};
    struct shape shape = weights->shape;
    weights = reshape(b, weights, SHAPE(shape.dims[0], shape.dims[1], taps.dims[0], 1));
    struct value *y = convolve(b, deformed_taps(b, x, &window, taps), weights, &column,
                               int_attribute(b, "group", 1));
    if (bias) {
        expect_shape(b, bias, "the bias", SHAPE(shape.dims[0]));
        y = add(b, y, along_axis(b, bias, 1, y->shape.rank));
    }
    taps.dims[0] = shape.dims[0];
    return reshape(b, y, shape_with_axis(b, taps, 0, x->shape.dims[0]));
}

/* clang-format off */
OP_FAMILY(warping,
    {"AffineGrid", 20, 2, 2, affine_grid, .deciding_inputs = 1 << 1},
    {"DeformConv", 19, 3, 5, deform_conv, .note = "1 to 3 spatial dimensions"},
    {"GridSample", 16, 2, 2, grid_sample,
     .note = "1 to 3 spatial dimensions; integers only in the mode nearest"},
    {"MaxRoiPool", 1, 2, 2, max_roi_pool},
    {"RoiAlign", 10, 3, 3, roi_align},
);
/* clang-format on */
