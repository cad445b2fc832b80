#ifndef SHADERS_DEPTHWISE_PARAMETERS_H
#define SHADERS_DEPTHWISE_PARAMETERS_H

#include "shaders/include/convolution.h"

/* Offsets and pitches count vectors of LANES channels. */
struct depthwise_parameters {
    picture_parameters picture;
    uint weight_offset, weight_pitch, images, fill;
};

/* Kernel constants. The window's sizes are 0 when it is too large or too sparse to unroll. */
#define DEPTHWISE_EDGES 0
#define DEPTHWISE_WINDOW_WIDTH 1
#define DEPTHWISE_WINDOW_HEIGHT 2
#define DEPTHWISE_STRIDE_X 3
#define DEPTHWISE_STRIDE_Y 4
#define DEPTHWISE_PIXELS_ACROSS 5
#define DEPTHWISE_PIXELS_DOWN 6

#endif
