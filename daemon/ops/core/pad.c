#include "ops/core/pad.h"

static struct value *fill_block(struct builder *b, struct value *fill, struct shape shape, int axis,
                                int64_t size) {
    shape.dims[axis] = size;
    return broadcast(b, fill, shape);
}

/* For a filling that is not known, or nothing to fill around. */
static struct value *pad_by_concat(struct builder *b, struct value *x, const int64_t *before,
                                   const int64_t *after, struct value *fill) {
    for (int axis = 0; axis < x->shape.rank; axis++)
        x = concat(b,
                   VALUES(fill_block(b, fill, x->shape, axis, before[axis]), x,
                          fill_block(b, fill, x->shape, axis, after[axis])),
                   axis);
    return x;
}

struct value *pad(struct builder *b, struct value *x, const int64_t *before, const int64_t *after,
                  uint32_t border, struct value *fill) {
    union scalar element = {0};

    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (before[axis] > LIMIT_TENSOR_ELEMENTS || after[axis] > LIMIT_TENSOR_ELEMENTS)
            fail(b, ERROR_LIMIT, "the padding is past the limit of %d elements a tensor",
                 LIMIT_TENSOR_ELEMENTS);
        if (border != BORDER_CONSTANT && x->shape.dims[axis] == 0 && before[axis] + after[axis] > 0)
            fail(b, ERROR_INVALID_ARGUMENT, "an empty axis can only be padded with a constant");
    }
    fill = fill && border == BORDER_CONSTANT ? reshape(b, cast(b, fill, x->dtype), SHAPE_SCALAR)
                                             : number(b, x->dtype, 0);
    if (!is_uniform(fill, &element) || value_count(x) == 0)
        return pad_by_concat(b, x, before, after, fill);

    for (int axis = 0; axis < x->shape.rank;) {
        struct pad_attributes attributes = {.border = border, .dtype = x->dtype};
        struct shape shape = x->shape;
        int padded = 0;
        scalar_store(x->dtype, &attributes.fill, 0, element);
        for (; axis < shape.rank && padded < PAD_AXES; axis++) {
            attributes.before[axis] = (int32_t)before[axis];
            shape.dims[axis] += before[axis] + after[axis];
            padded += before[axis] + after[axis] > 0;
        }
        if (padded > 0)
            x = kernel_value(b, &pad_kernel, &attributes, sizeof attributes, VALUES(x), x->dtype,
                             shape);
    }
    return x;
}

struct value *pad_axis(struct builder *b, struct value *x, int axis, int64_t before,
                       int64_t after) {
    int64_t befores[LIMIT_RANK] = {0};
    int64_t afters[LIMIT_RANK] = {0};

    befores[axis] = before;
    afters[axis] = after;
    return pad(b, x, befores, afters, BORDER_CONSTANT, NULL);
}
