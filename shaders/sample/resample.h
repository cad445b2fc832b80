#ifndef SHADERS_SAMPLE_RESAMPLE_H
#define SHADERS_SAMPLE_RESAMPLE_H

#include "shaders/include/abi.h"
#include "shaders/include/border.h"

#define RESAMPLE_AXES 3

#define FILTER_NEAREST 0
#define FILTER_LINEAR 1
#define FILTER_CUBIC 2

#define NEAREST_HALF_DOWN 0
#define NEAREST_HALF_UP 1
#define NEAREST_FLOOR 2
#define NEAREST_CEIL 3
#define NEAREST_HALF_EVEN 4

/* Lane i of each vector is for resampled axis i. A coordinate c, of the output or from the grid,
 * reads the source at (c + before) * factor / divisor + after; those four hold floats. */
struct resample_parameters {
    uvec4 sizes;
    uvec4 strides;
    uvec4 before;
    uvec4 factor;
    uvec4 divisor;
    uvec4 after;
    uvec4 rounding;
    uvec4 fill; /* as the shader holds an element */
    uint grid_stride;
    uint cubic_slope; /* a float */
    uint stretch;     /* a float */
    uint unused;
};

#endif
