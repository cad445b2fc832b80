/* Pools boxes of pictures into grids of bins. The inputs are floats [batch, channels, height,
 * width], not empty; boxes [count, 4] as left, top, right and bottom; and the boxes' pictures,
 * int64 [count]. The result is [count, channels, bins down, bins across]. */
#pragma once

#include "kernels/kernel.h"
#include "shaders/sample/regions.h"

struct regions_attributes {
    uint32_t mode;
    uint32_t samples;   /* along each side of a bin; 0 for about one an element */
    float scale, shift; /* from a box's numbers to positions */
    float least_size;   /* of a box's sides */
};

extern const struct kernel regions_kernel;
