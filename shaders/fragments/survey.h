#ifndef SHADERS_FRAGMENTS_SURVEY_H
#define SHADERS_FRAGMENTS_SURVEY_H

#include "shaders/include/abi.h"

#define HELD_MAX 8

/* What one thread holds of a sum and of a left operand. A place is row * columns + column. */
struct holdings {
    uint sum_count, left_count;
    uint sum_places[HELD_MAX], left_places[HELD_MAX];
};

#endif
