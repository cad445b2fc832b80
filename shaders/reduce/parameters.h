#ifndef SHADERS_REDUCE_PARAMETERS_H
#define SHADERS_REDUCE_PARAMETERS_H

#include "shaders/include/abi.h"

#define REDUCE_SUM 0
#define REDUCE_MEAN 1
#define REDUCE_PRODUCT 2
#define REDUCE_MIN 3
#define REDUCE_MAX 4
/* The int32 position of the first extreme along one axis. A NaN beats every number. */
#define REDUCE_ARGMIN 5
#define REDUCE_ARGMAX 6

/* What is reduced, for each element x. Those that take a centre c read it from input 1. */
#define TERM_PLAIN 0
#define TERM_SQUARE 1
#define TERM_SQUARED_DEVIATION 2 /* (x - c)^2 */
#define TERM_SHIFTED_EXP 3       /* exp(x - c) */

/* Loads that a thread has in flight. */
#define REDUCE_LOADS 4

/* The depth of a reduction is counted in loads, each of one element or one vector. */
struct reduce_parameters {
    uint team_bits; /* log2 of the threads that share one item */
    uint depth;
    uint splits; /* workgroups that share one item */
    uint split_depth;
    uint rank;  /* of the reduced axes, which `dims` and `strides` list inner to outer */
    uint count; /* of the elements behind one result */
    uint identity_low, identity_high;
    uvec4 dims[2];
    uvec4 strides[2];
};

#endif
