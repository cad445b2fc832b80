#ifndef SHADERS_FRAGMENTS_SURVEY_H
#define SHADERS_FRAGMENTS_SURVEY_H

#include "shaders/include/abi.h"

#define HELD_MAX 8

/* What one thread holds of a matrix. A place is row * columns + column. */
struct holding {
    uint count;
    uint places[HELD_MAX];
};

#ifndef VULKAN
typedef struct holding holding;
#endif

/* The right operand is numbered as if transposed, so that k runs along its rows. */
struct holdings {
    holding sum, left, right;
};

#endif
