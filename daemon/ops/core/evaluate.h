/* Computes known values on the host: for shapes, and to pack weights. Values are only read, so
 * threads may evaluate parts of one graph at once, each with its own arena. */
#pragma once

#include "graph/value.h"
#include "kernels/kernel.h"

/* The id of a constant that the compiler made, which is known by its bytes. */
#define LITERAL_ID UINT32_MAX

/* The elements in whatever strides cost least. They live in `arena` or in the model. Blocks. */
int evaluate(struct arena *arena, const struct value *value, struct host_tensor *ret,
             struct error *err);
int evaluate_dense(struct arena *arena, const struct value *value, void *data, struct error *err);

/* Whether the value lies in the model's file, and each position of `axis` in a stretch of its own,
 * so that evaluate_rows() can read `count` of them without the rest. */
bool is_read_by_rows(const struct value *value, int axis);
int evaluate_rows(struct arena *arena, const struct value *value, int axis, int64_t first,
                  int64_t count, struct host_tensor *ret, struct error *err);

/* Applies a view primitive. False for a reshape that the strides cannot express. */
bool apply_view(const struct value *value, const struct view *source, struct view *ret);
