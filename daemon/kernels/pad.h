#pragma once

#include "kernels/kernel.h"
#include "shaders/pad/parameters.h"

/* Grows input 0, which is not empty, along at most PAD_AXES axes. */
extern const struct kernel pad_kernel;

struct pad_attributes {
    uint64_t fill; /* the bits of one element, for BORDER_CONSTANT */
    uint32_t border;
    uint32_t dtype; /* of `fill` */
    int32_t before[LIMIT_RANK];
};
