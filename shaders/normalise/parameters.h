#ifndef SHADERS_NORMALISE_PARAMETERS_H
#define SHADERS_NORMALISE_PARAMETERS_H

#include "shaders/include/abi.h"

#define NORMALISE_SOFTMAX 0
#define NORMALISE_LOG_SOFTMAX 1
#define NORMALISE_STANDARD 2 /* (x - mean) / sqrt(variance + epsilon) */
#define NORMALISE_RMS 3      /* x / sqrt(mean of squares + epsilon) */

struct normalise_parameters {
    uint team_bits; /* log2 of the threads that share one row */
    uint epsilon;   /* the bits of a float */
    uint unused_0, unused_1;
};

#endif
