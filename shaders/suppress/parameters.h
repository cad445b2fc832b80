#ifndef SHADERS_SUPPRESS_PARAMETERS_H
#define SHADERS_SUPPRESS_PARAMETERS_H

#include "shaders/include/abi.h"

/* The candidates that a workgroup decides at once: one bit each in a uvec4. */
#define SUPPRESS_CHUNK 128
/* The comparisons in one turn of the loop over kept boxes. */
#define SUPPRESS_UNROLL 8

struct suppress_parameters {
    uint box_count;
    uint class_count;
    uint most_kept;
    /* The ranks that this launch decides. */
    uint first;
    uint end;
    /* The view of the order. */
    uint order_offset;
    uint order_row_stride;
    uint order_stride;
};

#endif
