/* Which axes a primitive treats position by position. */
#pragma once

#include "ops/core/builder.h"

enum {
    AXIS_ABSENT = -1, /* every position reads the input in the same way */
    AXIS_MIXED = -2,  /* neither, or it is not known */
};

/* The axis of an input such that position i on the value's `axis` reads only position i there, and
 * does the same for every i. `axis` is longer than one, and the value is no reshape. */
int source_axis(const struct value *value, int axis, uint32_t input);

/* For a value that is dealt into `count` parts, where element i is of part i / stride % count. */

/* The axis along which the parts alternate, or AXIS_MIXED. */
int axis_of_parts(const struct value *value, int64_t stride, int64_t count);
/* The stride of the parts in an input: 0 if each of them reads all of it, and -1 if they may mix.
 */
int64_t source_stride(const struct value *value, int64_t stride, int64_t count, uint32_t input);
/* A view, step, concatenation or kernel again, with other inputs and at their size. */
struct value *rebuild(struct builder *b, const struct value *value, struct value **inputs,
                      struct shape shape);
