#pragma once

#include "kernels/kernel.h"
#include "shaders/normalise/parameters.h"

/* What the registers of the smallest workgroup hold. */
enum {
    NORMALISE_ROW_MAX = 4096
};

/* These normalise the last axis of input 0, which holds halves or floats, with fp32 statistics.
 * The results of the first are small; those of the second, for NORMALISE_LOG_SOFTMAX, are as large
 * as its input. */
extern const struct kernel normalise_kernel, log_softmax_kernel;

struct normalise_attributes {
    uint32_t kind; /* NORMALISE_SOFTMAX, ... */
    float epsilon;
};
