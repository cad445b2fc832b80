#ifndef SHADERS_PAD_PARAMETERS_H
#define SHADERS_PAD_PARAMETERS_H

#include "shaders/include/abi.h"
#include "shaders/include/border.h"

/* The padded axes of one launch. Track 2 + i holds the position on axis i, negative before the
 * input starts. */
#define PAD_AXES 3

struct pad_parameters {
    uvec4 sizes;
    uvec4 strides;
    uvec4 fill; /* as the shader holds an element */
};

#endif
