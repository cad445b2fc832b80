#include "plan/view.h"

struct view view_dense(storage_id storage, enum dtype dtype, const struct shape *shape) {
    struct view view = {.storage = storage, .dtype = dtype, .rank = shape->rank};
    int64_t stride = 1;

    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        view.dims[axis] = (int32_t)shape->dims[axis];
        view.strides[axis] = (int32_t)stride;
        stride *= shape->dims[axis];
    }
    return view;
}

struct view view_coordinate(const struct view *like, int axis) {
    struct view view = {.storage = NO_STORAGE, .dtype = DTYPE_I32, .rank = like->rank};

    for (int i = 0; i < like->rank; i++) {
        view.dims[i] = like->dims[i];
        view.strides[i] = i == axis;
    }
    return view;
}

struct shape view_shape(const struct view *view) {
    struct shape shape = {.rank = view->rank};

    for (int axis = 0; axis < view->rank; axis++)
        shape.dims[axis] = view->dims[axis];
    return shape;
}

int64_t view_count(const struct view *view) {
    int64_t count = 1;

    for (int axis = 0; axis < view->rank; axis++)
        count *= view->dims[axis];
    return count;
}

int64_t view_extent(const struct view *view) {
    int64_t last = view->offset;

    for (int axis = 0; axis < view->rank; axis++)
        last += (int64_t)(view->dims[axis] - 1) * MAX(view->strides[axis], 0);
    return view_count(view) == 0 ? 0 : last + 1;
}

bool view_same(const struct view *left, const struct view *right) {
    if (left->storage != right->storage || left->dtype != right->dtype ||
        left->offset != right->offset || left->rank != right->rank)
        return false;
    for (int axis = 0; axis < left->rank; axis++)
        if (left->dims[axis] != right->dims[axis] ||
            (left->dims[axis] > 1 && left->strides[axis] != right->strides[axis]))
            return false;
    return true;
}

struct view view_permute(const struct view *view, const int *axes) {
    struct view result = *view;

    for (int axis = 0; axis < view->rank; axis++) {
        result.dims[axis] = view->dims[axes[axis]];
        result.strides[axis] = view->strides[axes[axis]];
    }
    return result;
}

struct view view_slice(const struct view *view, int axis, int64_t start, int64_t step,
                       int64_t count) {
    struct view result = *view;

    result.offset += (int32_t)(start * view->strides[axis]);
    result.dims[axis] = (int32_t)count;
    if (count > 1)
        result.strides[axis] = (int32_t)(step * view->strides[axis]);
    return result;
}

struct view view_broadcast(const struct view *view, const struct shape *shape) {
    struct view result = *view;

    for (int axis = 0; axis < view->rank; axis++) {
        if (view->dims[axis] != shape->dims[axis])
            result.strides[axis] = 0;
        result.dims[axis] = (int32_t)shape->dims[axis];
    }
    return result;
}

/* From the inside out, new axes are carved from a run of old axes that step evenly through memory.
 * The run takes in the next old axis whenever it does not divide by the size wanted. */
bool view_reshape(const struct view *view, const struct shape *shape, struct view *ret) {
    struct view result = view_dense(view->storage, view->dtype, shape);
    int64_t run = 1;
    int64_t stride = 1;
    int old = view->rank - 1;

    result.offset = view->offset;
    for (int axis = shape_count(shape) > 0 ? shape->rank - 1 : -1; axis >= 0; axis--) {
        int64_t size = shape->dims[axis];
        for (; run % size != 0; old--) {
            if (view->dims[old] == 1)
                continue;
            if (run == 1)
                stride = view->strides[old];
            else if (view->strides[old] != stride * run)
                return false;
            run *= view->dims[old];
        }
        result.strides[axis] = (int32_t)stride;
        stride *= size;
        run /= size;
    }
    *ret = result;
    return true;
}

static int64_t reach(const struct view *view, int axis) {
    return view->dims[axis] == 1 || view->strides[axis] == 0 ? INT64_MAX : abs(view->strides[axis]);
}

void view_order(const struct view *view, int order[LIMIT_RANK]) {
    for (int axis = 0; axis < view->rank; axis++) {
        int at = axis;
        for (; at > 0 && reach(view, order[at - 1]) < reach(view, axis); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
}

bool view_is_aligned(const struct view *view, int axis, int lanes) {
    if (view->offset % lanes != 0 || (view->strides[axis] != 1 && view->dims[axis] > 1))
        return false;
    for (int other = 0; other < view->rank; other++)
        if (other != axis && view->dims[other] > 1 && view->strides[other] % lanes != 0)
            return false;
    return true;
}
