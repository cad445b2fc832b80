/* Which axes a primitive treats position by position. */
#pragma once

#include "graph/value.h"

enum {
    AXIS_ABSENT = -1, /* every position reads the input in the same way */
    AXIS_MIXED = -2,  /* neither, or it is not known */
};

/* The axis of an input such that position i on the value's `axis` reads only position i there, and
 * does the same for every i. `axis` is longer than one, and the value is no reshape. */
int source_axis(const struct value *value, int axis, uint32_t input);
