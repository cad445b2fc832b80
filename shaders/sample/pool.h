#ifndef SHADERS_SAMPLE_POOL_H
#define SHADERS_SAMPLE_POOL_H

#include "shaders/include/abi.h"

#define POOL_MAX 0
#define POOL_MEAN 1
#define POOL_NORM 2
#define POOL_ARGMAX 3 /* where the first of the largest lies in its plane */

/* x, y and z are the spatial axes, outer to inner; missing outer ones have size 1. Tracks 2 to 4
 * hold the window's first position on them. */
struct pool_parameters {
    uvec4 sizes;
    uvec4 strides;
    uvec4 window;
    uvec4 dilations;
    uvec4 counted_from; /* POOL_MEAN divides by the number of taps between these two */
    uvec4 counted_to;
    uvec4 index_steps; /* POOL_ARGMAX */
};

#endif
