/* Pools over sliding windows. */
#include "kernels/pool.h"
#include "ops/core/scatter.h"
#include "ops/core/window.h"

enum {
    /* A window with more taps is pooled one axis at a time. */
    JOINT_TAPS = 256
};

struct pooling {
    struct pool_attributes attributes;
    struct shape shape; /* of the result */
};

/* With ceil_mode the last window may hang over the padding, but must not start in it. */
static int64_t count_rounding_up(struct builder *b, struct window window, int axis, int64_t size) {
    window.after[axis] += window.stride[axis] - 1;
    int64_t count = window_count(b, &window, axis, size);

    return count - ((count - 1) * window.stride[axis] >= size + window.before[axis]);
}

static struct pooling read_pooling(struct builder *b, struct value *x, uint32_t mode) {
    struct pooling pooling = {.attributes = {.mode = mode}, .shape = x->shape};

    expect_rank(b, x, "the input", 3, LIMIT_RANK);
    struct window window = window_over(b, &x->shape, NULL);
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t size = x->shape.dims[2 + axis];
        if (size == 0)
            fail(b, ERROR_INVALID_ARGUMENT, "cannot pool over an empty axis of %s",
                 SHAPE_TEXT(&x->shape));
        pooling.shape.dims[2 + axis] = int_attribute(b, "ceil_mode", 0)
                                           ? count_rounding_up(b, window, axis, size)
                                           : window_count(b, &window, axis, size);
        pooling.attributes.axes[axis] = (struct pool_axis){
            .size = (int32_t)window.size[axis],
            .stride = (int32_t)window.stride[axis],
            .dilation = (int32_t)window.dilation[axis],
            .before = (int32_t)window.before[axis],
            .after = (int32_t)window.after[axis],
        };
    }
    return pooling;
}

static struct value *pool_at_once(struct builder *b, struct value *x,
                                  const struct pooling *pooling) {
    enum dtype dtype = pooling->attributes.mode == POOL_ARGMAX ? DTYPE_I32 : x->dtype;

    return kernel_value(b, &pool_kernel, &pooling->attributes, sizeof pooling->attributes,
                        VALUES(x), dtype, pooling->shape);
}

static struct value *pool(struct builder *b, struct value *x, const struct pooling *pooling) {
    int rank = x->shape.rank - 2;
    uint64_t taps = 1;

    for (int axis = 0; axis < rank; axis++)
        taps = saturating_mul(taps, pooling->attributes.axes[axis].size);
    if (taps <= JOINT_TAPS)
        return pool_at_once(b, x, pooling);

    for (int axis = 0; axis < rank; axis++) {
        struct pooling pass = {pooling->attributes, x->shape};
        for (int other = 0; other < rank; other++)
            if (other != axis)
                pass.attributes.axes[other] = (struct pool_axis){1, 1, 1, 0, 0};
        pass.shape.dims[2 + axis] = pooling->shape.dims[2 + axis];
        x = pool_at_once(b, x, &pass);
    }
    return x;
}

/* Positions in the flattened input. */
static struct value *max_indices(struct builder *b, struct value *x, struct pooling pooling) {
    struct shape planes = x->shape;

    for (int axis = 2; axis < planes.rank; axis++)
        planes.dims[axis] = 1;
    pooling.attributes.mode = POOL_ARGMAX;
    pooling.attributes.column_major = int_attribute(b, "storage_order", 0) != 0;

    struct value *plane = reshape(b, iota(b, shape_count(&planes)), planes);
    struct value *start =
        multiply(b, plane, integer(b, DTYPE_I32, shape_span(&x->shape, 2, x->shape.rank)));
    return cast(b, add(b, pool_at_once(b, x, &pooling), start), DTYPE_I64);
}

static struct value *max_pool(struct builder *b) {
    struct value *x = input(b, 0);
    struct pooling pooling = read_pooling(b, x, POOL_MAX);

    if (x->dtype != DTYPE_I8 && x->dtype != DTYPE_U8)
        expect_float(b, x, "the input");
    if (wants_output(b, 1))
        set_output(b, 1, max_indices(b, x, pooling));
    return pool(b, x, &pooling);
}

static struct value *average_pool(struct builder *b) {
    struct value *x = input(b, 0);
    struct pooling pooling = read_pooling(b, x, POOL_MEAN);

    expect_float(b, x, "the input");
    pooling.attributes.counts_padding = int_attribute(b, "count_include_pad", 0) != 0;
    return pool(b, x, &pooling);
}

static struct value *lp_pool(struct builder *b) {
    struct value *x = input(b, 0);
    struct pooling pooling = read_pooling(b, x, POOL_NORM);
    int64_t order = int_attribute(b, "p", 2);

    expect_float(b, x, "the input");
    if (order < 1 || order > INT32_MAX)
        fail_invalid(b, "p is out of range");
    if (x->dtype != DTYPE_F64 || order <= 2) {
        pooling.attributes.order = (uint32_t)order;
        return pool(b, x, &pooling);
    }
    pooling.attributes.order = 1;
    struct value *powers = with_number(b, OP_POW, unary(b, OP_ABS, x), (double)order);
    return with_number(b, OP_POW, pool(b, powers, &pooling), 1 / (double)order);
}

/* For another output_shape, ONNX's reference and ONNX Runtime read the indices differently. */
static struct value *max_unpool(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *wanted = nonempty_input(b, 2);
    struct shape shape = x->shape;

    expect_rank(b, x, "the input", 3, LIMIT_RANK);
    expect_shape(b, input(b, 1), "the tensor of indices", shape);
    struct window window = window_attributes(b, shape.rank - 2, NULL);
    for (int axis = 0; axis < window.rank; axis++)
        shape.dims[2 + axis] = (shape.dims[2 + axis] - 1) * window.stride[axis] +
                               window.size[axis] - window.before[axis] - window.after[axis];
    struct shape given = wanted ? shape_from_ints(b, known_ints(b, wanted)) : shape;
    if (!shape_equal(&given, &shape))
        fail_unsupported(b, "an output_shape other than the default %s is not supported",
                         SHAPE_TEXT(&shape));

    struct value *zeros = filled(b, x->dtype, shape, 0);
    struct shape flat = SHAPE(value_count(x));
    return reshape(b,
                   scatter(b, reshape(b, zeros, SHAPE(value_count(zeros))),
                           reshape(b, input(b, 1), flat), reshape(b, x, flat), 0, SCATTER_REPLACE),
                   shape);
}

/* clang-format off */
OP_FAMILY(pooling,
    {"AveragePool", 1, 1, 1, average_pool, .note = "1 to 3 spatial dimensions"},
    {"LpPool", 2, 1, 1, lp_pool, .note = "1 to 3 spatial dimensions"},
    {"MaxPool", 1, 1, 1, max_pool, .note = "1 to 3 spatial dimensions"},
    {"MaxUnpool", 9, 2, 3, max_unpool, .note = "only the default output_shape"},
);
/* clang-format on */
