#ifndef SHADERS_SAMPLE_REGIONS_H
#define SHADERS_SAMPLE_REGIONS_H

#include "shaders/include/abi.h"

#define REGIONS_ALIGNED_MEAN 0
#define REGIONS_ALIGNED_MAX 1 /* the largest weighted neighbour of any sample */
#define REGIONS_WHOLE_MAX 2   /* bins are rounded outward to whole elements */

#define REGIONS_STATUS_SLOT 6

struct regions_parameters {
    uvec4 sizes;   /* of the source: width, height, batch */
    uvec4 strides; /* likewise; w is that of a box's four numbers */
    uint bins_across;
    uint bins_down;
    uint samples; /* along each side of a bin; 0 for about one an element */
    uint sample_limit;
    float scale;
    float shift;
    float least_size;
    uint unused;
};

#endif
