/* Convolutions in two dimensions, and matrix products. Input 0 of a convolution is
 * [batch, channels, height, width]. */
#pragma once

#include "kernels/kernel.h"
#include "shaders/include/convolution.h"

/* [..., rows, depth] by [..., columns, depth], with equal leading axes, at most four of them. */
extern const struct kernel matmul_kernel;
/* The weights are [groups, outputs of a group, taps * padded_channels], with zeros as padding. With
 * several groups, a group's channels are a multiple of 4. */
extern const struct kernel conv_kernel;
/* One fp16 or fp32 filter a channel. The weights are [taps, channels]. */
extern const struct kernel depthwise_kernel;

/* Each pair is height, then width. */
struct conv_attributes {
    int32_t size[2], stride[2], dilation[2];
    int32_t before[2]; /* all padding, the margin included */
    int32_t margin_before[2], margin_after[2];
    uint32_t border; /* of the margin */
    float fill;
};

/* For a shader that loads `chunk` elements at once. */
struct picture_parameters picture_of(const struct problem *problem, int32_t chunk);
uint32_t edges_of(const struct problem *problem);
/* Adds the window to a tuning key. */
void describe_window(const struct problem *problem, struct tuning_key *key);
