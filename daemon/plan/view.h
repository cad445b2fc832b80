/* A tensor as it lies in memory. */
#pragma once

#include "base/shape.h"

/* An index into a plan's storages. */
typedef uint32_t storage_id;
#define NO_STORAGE UINT32_MAX

/* Element (i, j, ...) is at `offset + i * strides[0] + j * strides[1] + ...`, counted in elements
 * from the start of the storage. Strides may be zero or negative. A view without storage stands
 * for its own addresses, which is how kernels count and get coordinates. */
struct view {
    storage_id storage;
    enum dtype dtype;
    int32_t offset;
    int32_t rank;
    int32_t dims[LIMIT_RANK];
    int32_t strides[LIMIT_RANK];
};

/* Row-major, from the start of the storage. */
struct view view_dense(storage_id storage, enum dtype dtype, const struct shape *shape);
/* No storage: each element is its own coordinate on `axis` of a tensor shaped like `like`. */
struct view view_coordinate(const struct view *like, int axis);

struct shape view_shape(const struct view *view);
int64_t view_count(const struct view *view);
/* One past the highest element that the view touches. */
int64_t view_extent(const struct view *view);

/* Whether both name the same elements in the same order. */
bool view_same(const struct view *left, const struct view *right);

/* Axis i of the result is axis `axes[i]` of `view`. */
struct view view_permute(const struct view *view, const int *axes);
struct view view_slice(const struct view *view, int axis, int64_t start, int64_t step,
                       int64_t count);
/* Repeats the axes of size one. The ranks are equal. */
struct view view_broadcast(const struct view *view, const struct shape *shape);
/* False when the strides cannot express the new shape. */
bool view_reshape(const struct view *view, const struct shape *shape, struct view *ret);

/* The axes from the largest stride to the smallest. Axes that do not move come first. */
void view_order(const struct view *view, int order[LIMIT_RANK]);
/* Whether `axis` is contiguous and every run along it starts at a multiple of `lanes`. */
bool view_is_aligned(const struct view *view, int axis, int lanes);
