/* Element types. */
#pragma once

#include "base/macros.h"

/* Numbered as in ONNX's TensorProto, which the wire protocol and the shaders follow too. A model
 * may declare other numbers; they have a name here but no size. */
enum dtype {
    DTYPE_NONE = 0,
    DTYPE_F32 = 1,
    DTYPE_U8 = 2,
    DTYPE_I8 = 3,
    DTYPE_U16 = 4,
    DTYPE_I16 = 5,
    DTYPE_I32 = 6,
    DTYPE_I64 = 7,
    DTYPE_BOOL = 9,
    DTYPE_F16 = 10,
    DTYPE_F64 = 11,
    DTYPE_U32 = 12,
    DTYPE_U64 = 13,
};

/* NumPy's name for the type: "float32". Takes any number. */
const char *dtype_name(enum dtype dtype);

/* Bytes per element, or 0 for a type that is not supported. */
static inline size_t dtype_size(enum dtype dtype) {
    static const uint8_t sizes[] = {
        [DTYPE_BOOL] = 1, [DTYPE_U8] = 1,  [DTYPE_I8] = 1,  [DTYPE_F16] = 2,
        [DTYPE_U16] = 2,  [DTYPE_I16] = 2, [DTYPE_F32] = 4, [DTYPE_U32] = 4,
        [DTYPE_I32] = 4,  [DTYPE_F64] = 8, [DTYPE_U64] = 8, [DTYPE_I64] = 8,
    };
    return (size_t)dtype < COUNT_OF(sizes) ? sizes[dtype] : 0;
}

static inline bool dtype_is_float(enum dtype dtype) {
    return dtype == DTYPE_F16 || dtype == DTYPE_F32 || dtype == DTYPE_F64;
}

static inline bool dtype_is_signed_int(enum dtype dtype) {
    return dtype == DTYPE_I8 || dtype == DTYPE_I16 || dtype == DTYPE_I32 || dtype == DTYPE_I64;
}

static inline bool dtype_is_unsigned_int(enum dtype dtype) {
    return dtype == DTYPE_U8 || dtype == DTYPE_U16 || dtype == DTYPE_U32 || dtype == DTYPE_U64;
}

static inline bool dtype_is_int(enum dtype dtype) {
    return dtype_is_signed_int(dtype) || dtype_is_unsigned_int(dtype);
}
