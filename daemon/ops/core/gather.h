/* Reads a tensor at indices, which may be of any integer type. A negative index counts from the
 * end, and one that is out of range fails the job. */
#pragma once

#include "ops/core/builder.h"

/* The axes of `indices` take the place of `axis`, as in ONNX's Gather. */
struct value *gather(struct builder *b, struct value *x, struct value *indices, int axis);
/* `indices` has the rank of x and gives the position on `axis` of each element of the result. Along
 * the other axes the two broadcast against each other. */
struct value *gather_elements(struct builder *b, struct value *x, struct value *indices, int axis);

/* The indices as int32 or int64. Fails when they are not integers. */
struct value *index_value(struct builder *b, struct value *indices);
/* int32 in [0, size): the indices, checked and counted from the start. */
struct value *checked_positions(struct builder *b, struct value *indices, int64_t size);
