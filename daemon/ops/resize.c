/* Resize and Upsample. Sizes and positions are worked out in fp32, in the order of the
 * specification's formulas, because that decides which neighbour wins a tie. */
#include <inttypes.h>
#include <math.h>

#include "kernels/resample.h"
#include "ops/core/op.h"
#include "ops/core/rounding.h"

enum transform {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL_FOR_NN,
    TF_CROP_AND_RESIZE,
};

enum aspect_policy {
    STRETCH,
    NOT_LARGER,
    NOT_SMALLER
};

/* From this opset on, the length that a scale gives keeps its fraction in the transforms. */
enum {
    FRACTIONAL_LENGTH_OPSET = 19
};

struct scaled_axis {
    int axis;
    int64_t from, to;
    float scale;
    float length;     /* `to`, or the same before it was rounded */
    float start, end; /* TF_CROP_AND_RESIZE */
    uint32_t rounding;
};

struct resizing {
    enum transform transform;
    bool antialias;
    struct resample_attributes filter; /* with no axes yet */
    size_t count;
    struct scaled_axis axes[LIMIT_RANK];
};

static void read_axes(struct builder *b, const struct value *x, struct resizing *resizing) {
    struct ints given = ints_attribute(b, "axes");
    uint32_t seen = 0;

    resizing->count = given.count > 0 ? given.count : (size_t)x->shape.rank;
    for (size_t i = 0; i < resizing->count; i++) {
        int axis = given.count > 0 ? checked_axis(b, given.items[i], x->shape.rank) : (int)i;
        if (seen >> axis & 1)
            fail_invalid(b, "axes names axis %d twice", axis);
        seen |= 1U << axis;
        resizing->axes[i] =
            (struct scaled_axis){.axis = axis, .from = x->shape.dims[axis], .end = 1};
    }
}

static const double *known_list(struct builder *b, struct value *list, const char *name,
                                size_t count) {
    if ((size_t)value_count(list) != count)
        fail(b, ERROR_INVALID_ARGUMENT, "%s has %" PRId64 " numbers, expected %zu", name,
             value_count(list), count);
    return known_doubles(b, list);
}

static int64_t checked_size(struct builder *b, double size) {
    if (!(size >= 0 && size <= LIMIT_TENSOR_ELEMENTS))
        fail(b, ERROR_INVALID_ARGUMENT, "the new size %g is out of range", size);
    return (int64_t)size;
}

static void read_scales(struct builder *b, struct value *scales, struct resizing *resizing) {
    const double *given = known_list(b, scales, "scales", resizing->count);

    for (size_t i = 0; i < resizing->count; i++) {
        struct scaled_axis *axis = &resizing->axes[i];
        if (!(given[i] > 0))
            fail(b, ERROR_INVALID_ARGUMENT, "the scale %g is not positive", given[i]);
        axis->scale = (float)given[i];
        axis->length = axis->scale * (float)axis->from;
        axis->to = axis->scale == 1 ? axis->from : checked_size(b, axis->length);
    }
}

static void read_sizes(struct builder *b, struct value *sizes, struct resizing *resizing) {
    const double *given = known_list(b, sizes, "sizes", resizing->count);
    enum aspect_policy policy = choice_attribute(b, "keep_aspect_ratio_policy",
                                                 CHOICES("stretch", "not_larger", "not_smaller"));
    float common = NAN;

    for (size_t i = 0; i < resizing->count; i++) {
        struct scaled_axis *axis = &resizing->axes[i];
        axis->to = checked_size(b, given[i]);
        axis->length = (float)axis->to;
        axis->scale = axis->from > 0 ? axis->length / (float)axis->from : 1;
        common = policy == NOT_LARGER ? fminf(common, axis->scale) : fmaxf(common, axis->scale);
    }
    for (size_t i = 0; i < resizing->count && policy != STRETCH; i++) {
        struct scaled_axis *axis = &resizing->axes[i];
        axis->scale = common;
        axis->length = common * (float)axis->from;
        axis->to = checked_size(b, roundf(axis->length));
    }
}

static void read_region(struct builder *b, struct value *roi, struct resizing *resizing) {
    const double *given = known_list(b, roi, "roi", 2 * resizing->count);

    for (size_t i = 0; i < resizing->count; i++) {
        resizing->axes[i].start = (float)given[i];
        resizing->axes[i].end = (float)given[resizing->count + i];
    }
}

/* The first and last elements of the result lie on the ends of the region. */
static struct resample_axis map_ends(struct builder *b, const struct scaled_axis *axis) {
    float length = opset(b) >= FRACTIONAL_LENGTH_OPSET ? axis->length : (float)axis->to;
    float last = (float)(axis->from - 1);

    return (struct resample_axis){
        .factor = (axis->end - axis->start) * last,
        .divisor = length > 1 ? length - 1 : 1,
        .after = axis->start * last,
    };
}

static struct resample_axis map_axis(struct builder *b, enum transform transform,
                                     const struct scaled_axis *axis) {
    struct resample_axis map = {
        .before = 0.5F, .factor = 1, .divisor = axis->scale, .after = -0.5F};

    if (transform == ALIGN_CORNERS || transform == TF_CROP_AND_RESIZE)
        map = map_ends(b, axis);
    if (transform == TF_CROP_AND_RESIZE && axis->to == 1)
        map.after += map.factor / 2;
    if (transform == HALF_PIXEL_SYMMETRIC)
        map.after += (float)axis->from / 2 * (1 - (float)axis->to / axis->length);
    if (transform == ASYMMETRIC || (transform == PYTORCH_HALF_PIXEL && axis->to == 1))
        map.before = map.after = 0;
    if (transform == TF_HALF_PIXEL_FOR_NN)
        map.after = 0;
    map.axis = axis->axis;
    map.rounding = axis->rounding;
    return map;
}

static bool is_unchanged(const struct scaled_axis *axis) {
    return axis->from == axis->to && axis->scale == 1 && axis->start == 0 && axis->end == 1;
}

static bool only_repeats(const struct resizing *resizing, const struct scaled_axis *axis) {
    if (resizing->filter.filter != FILTER_NEAREST || axis->to % axis->from != 0 ||
        axis->scale * (float)axis->from != (float)axis->to)
        return false;
    if (resizing->transform == ASYMMETRIC || resizing->transform == TF_HALF_PIXEL_FOR_NN)
        return axis->rounding == NEAREST_FLOOR;
    return resizing->transform <= PYTORCH_HALF_PIXEL && axis->rounding <= NEAREST_HALF_UP;
}

/* NULL unless every element is just repeated a whole number of times. */
static struct value *resize_by_repeats(struct builder *b, struct value *x,
                                       const struct resizing *resizing, struct shape shape) {
    struct shape single = x->shape;
    struct shape repeated = x->shape;

    if (shape.rank + resizing->count > LIMIT_RANK)
        return NULL;
    for (size_t i = 0; i < resizing->count; i++)
        if (!only_repeats(resizing, &resizing->axes[i]))
            return NULL;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        int64_t times = shape.dims[axis] / x->shape.dims[axis];
        if (times > 1) {
            single = shape_with_axis(b, single, axis + 1, 1);
            repeated = shape_with_axis(b, repeated, axis + 1, times);
        }
    }
    return reshape(b, broadcast(b, reshape(b, x, single), repeated), shape);
}

/* Takes as many of the axes from `*next` on as one launch does well. */
static struct value *resample_pass(struct builder *b, struct value *x,
                                   const struct resizing *resizing, size_t *next) {
    struct resample_attributes attributes = resizing->filter;
    uint32_t most = attributes.filter == FILTER_CUBIC ? 2 : RESAMPLE_AXES;
    struct shape shape = x->shape;

    if (resizing->antialias) {
        most = 1;
        attributes.stretch = fmaxf(1 / resizing->axes[*next].scale, 1);
        attributes.normalises = true;
    }
    for (; *next < resizing->count && attributes.axis_count < most; ++*next) {
        const struct scaled_axis *axis = &resizing->axes[*next];
        attributes.axes[attributes.axis_count++] = map_axis(b, resizing->transform, axis);
        shape.dims[axis->axis] = axis->to;
    }
    attributes.dtype = x->dtype;
    if (attributes.extrapolates) {
        union scalar fill = {.f = float_attribute(b, "extrapolation_value", 0)};
        scalar_store(x->dtype, &attributes.fill, 0, scalar_cast(fill, DTYPE_F64, x->dtype));
    }
    return kernel_value(b, &resize_kernel, &attributes, sizeof attributes, VALUES(x), x->dtype,
                        shape);
}

static struct value *apply_resizing(struct builder *b, struct value *x, struct resizing resizing) {
    struct shape shape = x->shape;
    enum dtype dtype = x->dtype;
    size_t kept = 0;

    for (size_t i = 0; i < resizing.count; i++) {
        shape.dims[resizing.axes[i].axis] = resizing.axes[i].to;
        if (!is_unchanged(&resizing.axes[i]))
            resizing.axes[kept++] = resizing.axes[i];
    }
    resizing.count = kept;

    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == 0)
            return filled(b, dtype, shape, 0);
    if (value_count(x) == 0)
        fail(b, ERROR_INVALID_ARGUMENT, "cannot resize the empty %s to %s", SHAPE_TEXT(&x->shape),
             SHAPE_TEXT(&shape));

    struct value *repeats = resize_by_repeats(b, x, &resizing, shape);
    if (repeats)
        return repeats;
    if (resizing.filter.filter != FILTER_NEAREST)
        x = as_float(b, x);
    for (size_t next = 0; next < resizing.count;)
        x = resample_pass(b, x, &resizing, &next);
    return x->dtype == dtype ? x : round_and_saturate(b, x, dtype);
}

static struct value *resize(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *roi = nonempty_input(b, 1);
    struct value *scales = nonempty_input(b, 2);
    struct value *sizes = nonempty_input(b, 3);
    uint32_t filter = choice_attribute(b, "mode", CHOICES("nearest", "linear", "cubic"));
    bool excludes = filter != FILTER_NEAREST && int_attribute(b, "exclude_outside", 0);
    struct resizing resizing = {
        .transform = choice_attribute(b, "coordinate_transformation_mode",
                                      CHOICES("half_pixel", "half_pixel_symmetric",
                                              "pytorch_half_pixel", "align_corners", "asymmetric",
                                              "tf_half_pixel_for_nn", "tf_crop_and_resize")),
        .antialias = filter != FILTER_NEAREST && int_attribute(b, "antialias", 0),
        .filter.filter = filter,
        .filter.border = excludes ? BORDER_CONSTANT : BORDER_EDGE,
        .filter.normalises = excludes,
        .filter.cubic_slope = (float)float_attribute(b, "cubic_coeff_a", -0.75),
    };

    if (!scales == !sizes)
        fail_invalid(b, "exactly one of scales and sizes must be given");
    read_axes(b, x, &resizing);
    if (scales)
        read_scales(b, scales, &resizing);
    else
        read_sizes(b, sizes, &resizing);
    resizing.filter.extrapolates = resizing.transform == TF_CROP_AND_RESIZE;
    if (resizing.filter.extrapolates && roi)
        read_region(b, roi, &resizing);
    for (size_t i = 0; i < resizing.count; i++)
        resizing.axes[i].rounding = choice_attribute(
            b, "nearest_mode", CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    return apply_resizing(b, x, resizing);
}

static struct value *upsample_scales(struct builder *b) {
    if (opset(b) >= 9)
        return input(b, 1);

    const struct attribute *scales = required_attribute(b, "scales", ATTRIBUTE_FLOATS);
    if (scales->count == 0)
        fail_invalid(b, "scales is empty");
    return literal(b, DTYPE_F32, SHAPE((int64_t)scales->count), scales->floats);
}

/* Also Resize in opset 10. */
static struct value *upsample(struct builder *b) {
    struct value *x = input(b, 0);
    bool linear = choice_attribute(b, "mode", CHOICES("nearest", "linear", "bilinear")) > 0;
    struct resizing resizing = {
        .transform = ASYMMETRIC,
        .filter = {.filter = linear ? FILTER_LINEAR : FILTER_NEAREST, .border = BORDER_EDGE},
    };

    read_axes(b, x, &resizing);
    read_scales(b, upsample_scales(b), &resizing);
    for (size_t i = 0; i < resizing.count; i++)
        resizing.axes[i].rounding = resizing.axes[i].scale < 1 ? NEAREST_CEIL : NEAREST_FLOOR;
    return apply_resizing(b, x, resizing);
}

/* clang-format off */
OP_FAMILY(resize,
    {"Resize", 10, 2, 2, upsample, .deciding_inputs = 1 << 1},
    {"Resize", 11, 1, 4, resize, .deciding_inputs = 1 << 2 | 1 << 3},
    {"Upsample", 7, 1, 2, upsample, .deciding_inputs = 1 << 1},
);
/* clang-format on */
