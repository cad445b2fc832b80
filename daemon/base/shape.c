#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>

int shape_check(const struct shape *shape, enum dtype dtype, uint64_t *ret_bytes,
                struct error *err) {
    if (dtype_size(dtype) == 0)
        return error_set(err, ERROR_UNSUPPORTED, "the type %s is not supported", dtype_name(dtype));
    if (shape->rank < 0 || shape->rank > LIMIT_RANK)
        return error_set(err, ERROR_LIMIT, "rank %d is past the limit of %d", shape->rank,
                         LIMIT_RANK);

    /* Empty axes count as one, so that no partial product of a checked shape overflows. */
    uint64_t extent = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return error_set(err, ERROR_INVALID_ARGUMENT, "the shape %s has a negative size",
                             SHAPE_TEXT(shape));
        extent = saturating_mul(extent, MAX(shape->dims[axis], 1));
    }
    if (extent > LIMIT_TENSOR_ELEMENTS)
        return error_set(err, ERROR_LIMIT, "the shape %s is past the limit of %d elements a tensor",
                         SHAPE_TEXT(shape), LIMIT_TENSOR_ELEMENTS);
    if (ret_bytes)
        *ret_bytes = shape_count(shape) * dtype_size(dtype);
    return 0;
}

const char *shape_format(const struct shape *shape, char text[SHAPE_TEXT_MAX]) {
    size_t length = 0;

    text[length++] = '[';
    for (int axis = 0; axis < shape->rank; axis++)
        length += snprintf(text + length, SHAPE_TEXT_MAX - length, "%s%" PRId64, axis ? "," : "",
                           shape->dims[axis]);
    snprintf(text + length, SHAPE_TEXT_MAX - length, "]");
    return text;
}
