#include "base/dtype.h"

const char *dtype_name(enum dtype dtype) {
    static const char *const names[] = {
        "undefined",
        "float32",
        "uint8",
        "int8",
        "uint16",
        "int16",
        "int32",
        "int64",
        "string",
        "bool",
        "float16",
        "float64",
        "uint32",
        "uint64",
        "complex64",
        "complex128",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "uint4",
        "int4",
        "float4_e2m1",
        "float8_e8m0",
        "uint2",
        "int2",
    };
    return (size_t)dtype < COUNT_OF(names) ? names[dtype] : "unknown";
}
