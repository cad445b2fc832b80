#include "ops/core/rounding.h"

struct value *as_float(struct builder *b, struct value *x) {
    if (dtype_is_float(x->dtype))
        return x;
    return cast(b, x, dtype_size(x->dtype) <= 2 ? DTYPE_F32 : DTYPE_F64);
}

struct value *saturate(struct builder *b, struct value *x, enum dtype dtype) {
    /* Casts saturate by themselves from 32 bits on. */
    if (dtype_size(dtype) <= 2) {
        double count = 1 << (8 * dtype_size(dtype));
        double lowest = dtype_is_signed_int(dtype) ? -count / 2 : 0;
        x = clamp(b, x, lowest, lowest + count - 1);
    }
    return cast(b, x, dtype);
}

struct value *round_and_saturate(struct builder *b, struct value *x, enum dtype dtype) {
    return saturate(b, unary(b, OP_ROUND, x), dtype);
}
