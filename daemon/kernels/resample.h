/* Reads a tensor, which is not empty, between its elements. FILTER_NEAREST takes any type, and the
 * other filters take floats. */
#pragma once

#include "kernels/kernel.h"
#include "shaders/sample/resample.h"

/* A coordinate c reads the source at (c + before) * factor / divisor + after. */
struct resample_axis {
    int32_t axis;
    float before, factor, divisor, after;
    uint32_t rounding; /* FILTER_NEAREST */
};

struct resample_attributes {
    uint64_t fill; /* an element of `dtype`, in its bits */
    uint32_t dtype;
    uint32_t filter, border;
    uint32_t normalises;   /* the weights of the taps that count are scaled to sum to 1 */
    uint32_t extrapolates; /* a position beyond the ends of an axis gives `fill` */
    float cubic_slope;
    float stretch; /* above 1: widens the filter, for a single axis */
    uint32_t axis_count;
    struct resample_axis axes[RESAMPLE_AXES];
};

/* The coordinates are those of the output. */
extern const struct kernel resize_kernel;

/* Input 0 is [batch, channels, spatial...]. Input 1 is a grid [batch, output's spatial..., point],
 * whose points give the coordinates, last axis first. The divisors are not used. */
extern const struct kernel warp_kernel;
