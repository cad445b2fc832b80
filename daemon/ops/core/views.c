/* Views and concatenation. Views of views are merged, and a broadcast stays outermost wherever it
 * can, so that nothing is computed or stored once per repeat. */
#include <inttypes.h>

#include "ops/core/builder.h"

static struct value view_draft(enum value_kind kind, struct value **x, struct shape shape) {
    return (struct value){
        .kind = kind, .dtype = (*x)->dtype, .shape = shape, .inputs = x, .input_count = 1};
}

int checked_axis(struct builder *b, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        fail_invalid(b, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

void check_shape(struct builder *b, const struct shape *shape, enum dtype dtype) {
    if (shape_check(shape, dtype, NULL, b->err) < 0)
        fail_with_error(b);
}

static void check_rank(struct builder *b, int rank) {
    if (rank > LIMIT_RANK)
        fail(b, ERROR_LIMIT, "a tensor would pass the limit of %d dimensions", LIMIT_RANK);
}

struct shape shape_with_axis(struct builder *b, struct shape shape, int axis, int64_t size) {
    check_rank(b, shape.rank + 1);
    for (int i = shape.rank++; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = size;
    return shape;
}

struct shape shape_without_axis(struct shape shape, int axis) {
    shape.rank--;
    for (int i = axis; i < shape.rank; i++)
        shape.dims[i] = shape.dims[i + 1];
    return shape;
}

struct shape broadcast_shapes(struct builder *b, struct shape left, struct shape right) {
    struct shape result = left.rank >= right.rank ? left : right;
    const struct shape *other = left.rank >= right.rank ? &right : &left;

    for (int axis = 0; axis < other->rank; axis++) {
        int64_t *size = &result.dims[axis + result.rank - other->rank];
        if (*size == 1)
            *size = other->dims[axis];
        else if (other->dims[axis] != 1 && other->dims[axis] != *size)
            fail(b, ERROR_INVALID_ARGUMENT, "the shapes %s and %s do not broadcast",
                 SHAPE_TEXT(&left), SHAPE_TEXT(&right));
    }
    return result;
}

/* NULL when the new axes mix repeated ones with real ones. */
static struct value *reshape_under_broadcast(struct builder *b, struct value *x,
                                             struct shape shape) {
    struct view view = view_dense(NO_STORAGE, x->dtype, &x->inputs[0]->shape);
    struct shape source = shape;

    view = view_broadcast(&view, &x->shape);
    if (!view_reshape(&view, &shape, &view))
        return NULL;
    for (int axis = 0; axis < shape.rank; axis++)
        if (view.strides[axis] == 0)
            source.dims[axis] = 1;
    return broadcast(b, reshape(b, x->inputs[0], source), shape);
}

/* Exporters merge axes, transpose, and split them again. Strides may express the whole though not
 * the merging, so the split moves under the transpose. NULL unless `shape` only splits x's axes. */
static struct value *split_under_permute(struct builder *b, struct value *x, struct shape shape) {
    int first[LIMIT_RANK] = {0}; /* of the axes that each axis of x's source becomes */
    int end[LIMIT_RANK] = {0};
    int next = 0;

    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t size = 1;
        first[x->axes[axis]] = next;
        while (next < shape.rank && (size < x->shape.dims[axis] || axis == x->shape.rank - 1))
            size *= shape.dims[next++];
        if (size != x->shape.dims[axis])
            return NULL;
        end[x->axes[axis]] = next;
    }

    struct shape split = SHAPE_SCALAR;
    int axes[LIMIT_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        for (int part = first[axis]; part < end[axis]; part++) {
            axes[part] = split.rank;
            split.dims[split.rank++] = shape.dims[part];
        }
    }
    return permute(b, reshape(b, x->inputs[0], split), axes);
}

struct value *reshape(struct builder *b, struct value *x, struct shape shape) {
    check_shape(b, &shape, x->dtype);
    if (shape_count(&shape) != value_count(x))
        fail(b, ERROR_INVALID_ARGUMENT, "cannot reshape %s to %s", SHAPE_TEXT(&x->shape),
             SHAPE_TEXT(&shape));
    if (shape_equal(&shape, &x->shape))
        return x;
    if (x->kind == VALUE_RESHAPE)
        return reshape(b, x->inputs[0], shape);

    struct value *lifted = x->kind == VALUE_BROADCAST ? reshape_under_broadcast(b, x, shape) : NULL;
    if (x->kind == VALUE_PERMUTE && x->inputs[0]->kind == VALUE_RESHAPE && !x->folded &&
        shape.rank > x->shape.rank)
        lifted = split_under_permute(b, x, shape);
    struct value draft = view_draft(VALUE_RESHAPE, &x, shape);
    return lifted ? lifted : add_value(b, &draft);
}

struct value *unsqueeze(struct builder *b, struct value *x, int axis) {
    return reshape(b, x, shape_with_axis(b, x->shape, axis, 1));
}

struct value *squeeze(struct builder *b, struct value *x, int axis) {
    return reshape(b, x, shape_without_axis(x->shape, axis));
}

struct value *with_rank(struct builder *b, struct value *x, int rank) {
    int added = rank - x->shape.rank;
    struct shape shape = {.rank = rank};

    if (added <= 0)
        return x;
    check_rank(b, rank);
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = axis < added ? 1 : x->shape.dims[axis - added];
    return reshape(b, x, shape);
}

struct value *along_axis(struct builder *b, struct value *vector, int axis, int rank) {
    struct shape shape = {.rank = rank};

    for (int i = 0; i < rank; i++)
        shape.dims[i] = i == axis ? value_count(vector) : 1;
    return reshape(b, vector, shape);
}

struct value *permute(struct builder *b, struct value *x, const int *axes) {
    struct value draft = view_draft(VALUE_PERMUTE, &x, x->shape);
    int rank = x->shape.rank;
    bool moves = false;
    uint32_t seen = 0;

    for (int axis = 0; axis < rank; axis++) {
        if (axes[axis] < 0 || axes[axis] >= rank || (seen >> axes[axis] & 1))
            fail_invalid(b, "the axes are not a permutation of 0 to %d", rank - 1);
        seen |= 1U << axes[axis];
        moves |= axes[axis] != axis;
        draft.shape.dims[axis] = x->shape.dims[axes[axis]];
        draft.axes[axis] = x->kind == VALUE_PERMUTE ? x->axes[axes[axis]] : axes[axis];
    }
    if (!moves)
        return x;
    if (x->kind == VALUE_PERMUTE)
        return permute(b, x->inputs[0], draft.axes);
    if (x->kind == VALUE_BROADCAST)
        return broadcast(b, permute(b, x->inputs[0], axes), draft.shape);
    return add_value(b, &draft);
}

struct value *move_axis(struct builder *b, struct value *x, int from, int to) {
    int axes[LIMIT_RANK] = {0};

    for (int axis = 0, other = 0; axis < x->shape.rank; axis++) {
        other += axis != to && other == from;
        axes[axis] = axis == to ? from : other++;
    }
    return permute(b, x, axes);
}

/* NULL unless the slice lies within one part. */
static struct value *slice_of_concat(struct builder *b, struct value *x, int64_t start,
                                     int64_t count) {
    enum {
        PARTS_SEARCHED = 64
    };

    for (uint32_t i = 0; i < MIN(x->input_count, PARTS_SEARCHED) && start >= 0; i++) {
        int64_t size = x->inputs[i]->shape.dims[x->axis];
        if (start + count <= size)
            return slice(b, x->inputs[i], x->axis, start, count);
        start -= size;
    }
    return NULL;
}

struct value *strided_slice(struct builder *b, struct value *x, int axis, int64_t start,
                            int64_t step, int64_t count) {
    struct value draft = view_draft(VALUE_SLICE, &x, x->shape);
    int64_t size = x->shape.dims[axis];

    draft.shape.dims[axis] = count;
    if (count <= 0)
        return add_value(b, &draft);
    if (count == 1)
        step = 1;
    if (start < 0 || start >= size || count > size || step < -size || step > size ||
        start + (count - 1) * step < 0 || start + (count - 1) * step >= size)
        fail(b, ERROR_INVALID_ARGUMENT,
             "%" PRId64 " elements from %" PRId64 " are out of range on axis %d of %s", count,
             start, axis, SHAPE_TEXT(&x->shape));

    if (count == size && step == 1)
        return x;
    if (x->kind == VALUE_SLICE && x->slice.axis == axis)
        return strided_slice(b, x->inputs[0], axis, x->slice.start + start * x->slice.step,
                             step * x->slice.step, count);
    if (x->kind == VALUE_BROADCAST) {
        struct value *source = x->inputs[0];
        if (source->shape.dims[axis] != 1)
            source = strided_slice(b, source, axis, start, step, count);
        return broadcast(b, source, draft.shape);
    }

    bool in_concat = x->kind == VALUE_CONCAT && x->axis == axis && step == 1;
    struct value *part = in_concat ? slice_of_concat(b, x, start, count) : NULL;
    draft.slice = (typeof(draft.slice)){axis, start, step};
    return part ? part : add_value(b, &draft);
}

struct value *slice(struct builder *b, struct value *x, int axis, int64_t start, int64_t count) {
    return strided_slice(b, x, axis, start, 1, count);
}

struct value *reversed(struct builder *b, struct value *x, int axis) {
    return strided_slice(b, x, axis, x->shape.dims[axis] - 1, -1, x->shape.dims[axis]);
}

struct value *pick(struct builder *b, struct value *x, int axis, int64_t position) {
    return squeeze(b, slice(b, x, axis, position, 1), axis);
}

struct value *broadcast(struct builder *b, struct value *x, struct shape shape) {
    if (shape_equal(&x->shape, &shape))
        return x;

    struct shape joint = broadcast_shapes(b, x->shape, shape);
    if (!shape_equal(&joint, &shape))
        fail(b, ERROR_INVALID_ARGUMENT, "the shape %s does not broadcast to %s",
             SHAPE_TEXT(&x->shape), SHAPE_TEXT(&shape));
    x = value_without_broadcast(with_rank(b, x, shape.rank));

    struct value draft = view_draft(VALUE_BROADCAST, &x, shape);
    return shape_equal(&x->shape, &shape) ? x : add_value(b, &draft);
}

/* Neighbouring slices of one value, as a Split leaves them, are one slice. NULL if they are not. */
static struct value *join_slices(struct builder *b, struct value *left, struct value *right,
                                 int axis) {
    if (left->kind != VALUE_SLICE || right->kind != VALUE_SLICE ||
        left->inputs[0] != right->inputs[0] || left->slice.axis != axis ||
        right->slice.axis != axis || left->slice.step != 1 || right->slice.step != 1 ||
        left->slice.start + left->shape.dims[axis] != right->slice.start)
        return NULL;
    return slice(b, left->inputs[0], axis, left->slice.start,
                 left->shape.dims[axis] + right->shape.dims[axis]);
}

static void check_part(struct builder *b, const struct value *first, const struct value *part,
                       int axis) {
    struct shape expected = first->shape;

    expected.dims[axis] = part->shape.dims[axis];
    if (part->dtype != first->dtype || !shape_equal(&part->shape, &expected))
        fail(b, ERROR_INVALID_ARGUMENT, "cannot join %s%s and %s%s on axis %d",
             dtype_name(first->dtype), SHAPE_TEXT(&first->shape), dtype_name(part->dtype),
             SHAPE_TEXT(&part->shape), axis);
}

struct value *concat(struct builder *b, struct value *const *parts, size_t count, int axis) {
    struct value **kept = ARENA_NEW(b->arena, struct value *, count);
    struct value draft = {
        .kind = VALUE_CONCAT,
        .dtype = parts[0]->dtype,
        .shape = parts[0]->shape,
        .inputs = kept,
        .axis = axis,
    };

    draft.shape.dims[axis] = 0;
    for (size_t i = 0; i < count; i++) {
        check_part(b, parts[0], parts[i], axis);
        draft.shape.dims[axis] += parts[i]->shape.dims[axis];
        if (value_count(parts[i]) == 0)
            continue;
        uint32_t at = draft.input_count;
        struct value *joined = at > 0 ? join_slices(b, kept[at - 1], parts[i], axis) : NULL;
        if (joined)
            kept[at - 1] = joined;
        else
            kept[draft.input_count++] = parts[i];
    }
    return draft.input_count == 1 ? kept[0] : add_value(b, &draft);
}
