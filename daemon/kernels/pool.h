/* Reduces sliding windows of a tensor [batch, channels, spatial...] that is not empty. Its type is
 * a float, or for maxima also an integer of up to 16 bits. POOL_ARGMAX gives int32. */
#pragma once

#include "kernels/kernel.h"
#include "shaders/sample/pool.h"

enum {
    POOL_AXES = 3
};

struct pool_axis {
    int32_t size, stride, dilation, before, after;
};

struct pool_attributes {
    uint32_t mode;
    uint32_t order;          /* POOL_NORM; above 2 it is computed in fp32 */
    uint32_t counts_padding; /* POOL_MEAN */
    uint32_t column_major;   /* POOL_ARGMAX */
    struct pool_axis axes[POOL_AXES];
};

extern const struct kernel pool_kernel;
