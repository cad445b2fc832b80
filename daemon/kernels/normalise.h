#pragma once

#include "kernels/kernel.h"
#include "shaders/normalise/parameters.h"

/* What the registers of the smallest workgroup hold. */
enum {
    NORMALISE_ROW_MAX = 4096
};

/* These normalise the last axis of input 0, which holds halves or floats, with fp32 statistics.
 * They differ only in what may be stored as halves: scores may hold masks far past that range. */
extern const struct kernel normalise_kernel, softmax_kernel, log_softmax_kernel;

struct normalise_attributes {
    uint32_t kind; /* NORMALISE_SOFTMAX, ... */
    float epsilon;
};
