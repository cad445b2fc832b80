#include "ops/core/gather.h"

#include "kernels/gather.h"
#include "ops/core/op.h"
#include "ops/core/progression.h"

enum {
    /* Known indices are searched for even steps when there are no more than this. */
    STEPPING_INDICES_MAX = 4096,
    /* A storage is rounded up to whole vectors. */
    STORAGE_SLACK_BYTES = 64,
};

struct value *index_value(struct builder *b, struct value *indices) {
    if (!dtype_is_int(indices->dtype))
        fail_invalid(b, "the indices are %s, expected integers", dtype_name(indices->dtype));
    return indices->dtype == DTYPE_I32 ? indices : cast(b, indices, DTYPE_I64);
}

static struct value *from_start(struct builder *b, struct value *indices, int64_t size) {
    indices = cast(b, indices, DTYPE_I32);
    return where(b, is_negative(b, indices), with_number(b, OP_ADD, indices, (double)size),
                 indices);
}

/* How many positions of `axis` one buffer holds. A table that no buffer holds is read in parts. */
static int64_t positions_per_part(struct builder *b, const struct value *x, int axis) {
    uint64_t bytes = value_count(x) * dtype_size(x->dtype);
    uint64_t room = b->caps->max_buffer_range - STORAGE_SLACK_BYTES;
    int64_t size = x->shape.dims[axis];

    if (!x->folded || bytes <= room)
        return size;
    uint64_t fitting = room / (bytes / size);
    return fitting > 0 ? (int64_t)fitting : size;
}

/* `indices` has the rank of the result. */
static struct value *read_table(struct builder *b, struct value *x, struct value *indices, int axis,
                                struct shape shape) {
    int64_t size = x->shape.dims[axis];
    struct value *result = NULL;

    check_shape(b, &shape, x->dtype);
    if (shape_count(&shape) == 0)
        return filled(b, x->dtype, shape, 0);
    if (size == 0)
        fail(b, ERROR_INVALID_ARGUMENT, "axis %d of %s has no elements to index", axis,
             SHAPE_TEXT(&x->shape));

    int64_t per_part = positions_per_part(b, x, axis);
    for (int64_t first = 0; first < size; first += per_part) {
        struct gather_attributes attributes = {axis, (int32_t)size, (int32_t)first};
        struct value *part = slice(b, x, axis, first, MIN(per_part, size - first));
        struct value *found = kernel_value(b, &gather_kernel, &attributes, sizeof attributes,
                                           VALUES(part, indices), x->dtype, shape);
        if (result) {
            struct value *positions = from_start(b, indices, size);
            found = where(b, with_number(b, OP_LESS, positions, (double)first), result, found);
        }
        result = found;
    }
    return result;
}

struct steps {
    int64_t start, step;
};

static bool is_range_within(const struct value *indices, int64_t size, struct view *ret) {
    struct progression range;

    if (!as_progression(indices, &range) || range.least < 0 || range.most >= size)
        return false;
    *ret = range.view;
    return true;
}

/* Whether the indices are known to be evenly spaced positions on an axis of that size. */
static bool find_steps(struct builder *b, struct value *indices, int64_t size, struct steps *ret) {
    int64_t count = value_count(indices);
    struct steps steps = {0, 1};
    struct view range;

    if (is_range_within(indices, size, &range) && view_reshape(&range, &SHAPE(count), &range)) {
        *ret = (struct steps){range.offset, count > 1 ? range.strides[0] : 1};
        return true;
    }
    if (!indices->known || count > STEPPING_INDICES_MAX ||
        (indices->varies && !indices->folded && count > 1))
        return false;

    struct ints known = known_ints(b, indices);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = known.items[i];
        if (index < -size || index >= size)
            return false;
        int64_t position = index < 0 ? index + size : index;
        if (i == 0)
            steps.start = position;
        if (i == 1)
            steps.step = position - steps.start;
        if (position != steps.start + i * steps.step)
            return false;
    }
    *ret = steps;
    return true;
}

/* The view that the indices spell out, with all of them along `axis`, or NULL. */
static struct value *gather_as_slice(struct builder *b, struct value *x, struct value *indices,
                                     int axis) {
    int64_t count = value_count(indices);
    struct shape shape = x->shape;
    struct steps steps;

    if (count == 0 || value_count(x) == 0 ||
        (indices->varies && positions_per_part(b, x, axis) < shape.dims[axis]) ||
        !find_steps(b, indices, shape.dims[axis], &steps))
        return NULL;
    if (steps.step != 0)
        return strided_slice(b, x, axis, steps.start, steps.step, count);
    shape.dims[axis] = count;
    return broadcast(b, slice(b, x, axis, steps.start, 1), shape);
}

struct value *gather(struct builder *b, struct value *x, struct value *indices, int axis) {
    struct shape shape = shape_without_axis(x->shape, axis);
    struct shape spread = shape;

    for (int i = 0; i < spread.rank; i++)
        spread.dims[i] = 1;
    for (int i = 0; i < indices->shape.rank; i++) {
        shape = shape_with_axis(b, shape, axis + i, indices->shape.dims[i]);
        spread = shape_with_axis(b, spread, axis + i, indices->shape.dims[i]);
    }
    indices = index_value(b, indices);

    /* Positions that are the same for a whole batch are looked up once. */
    if (indices->kind == VALUE_BROADCAST && indices->known)
        return broadcast(b, gather(b, x, indices->inputs[0], axis), shape);
    struct value *sliced = gather_as_slice(b, x, indices, axis);
    if (sliced)
        return reshape(b, sliced, shape);
    return read_table(b, x, reshape(b, indices, spread), axis, shape);
}

struct value *gather_elements(struct builder *b, struct value *x, struct value *indices, int axis) {
    struct shape others = x->shape;

    expect_rank(b, indices, "the tensor of indices", others.rank, others.rank);
    others.dims[axis] = 1;
    indices = index_value(b, indices);

    struct shape shape = broadcast_shapes(b, others, indices->shape);
    struct value *distinct = value_without_broadcast(indices);
    bool one_list = value_count(distinct) == distinct->shape.dims[axis];
    struct value *sliced = one_list ? gather_as_slice(b, x, distinct, axis) : NULL;
    return sliced ? broadcast(b, sliced, shape) : read_table(b, x, indices, axis, shape);
}

struct value *checked_positions(struct builder *b, struct value *indices, int64_t size) {
    struct view range;

    if (is_range_within(indices, size, &range))
        return cast(b, indices, DTYPE_I32);
    return gather(b, iota(b, size), indices, 0);
}
