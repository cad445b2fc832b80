/* Exact int32 matrix products of int8 or uint8 operands, each less its zero points. */
#pragma once

#include "kernels/kernel.h"

/* Inputs 0 and 1 are as for matmul_kernel, and may differ in type. Inputs 2 and 3 are their zero
 * points, broadcast to the result's shape. */
extern const struct kernel byte_matmul_kernel;

struct byte_matmul_attributes {
    /* Of each operand: its zero points are all 0 for int8, or 128 for uint8. That saves work. */
    bool centred[2];
};
