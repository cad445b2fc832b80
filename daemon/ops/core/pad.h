#pragma once

#include "kernels/pad.h"
#include "ops/core/builder.h"

/* Grows every axis of x by `before` and `after`, which are not negative. `fill` is one element of
 * x's type, for BORDER_CONSTANT; NULL means zero. A convolution takes in a pad of its spatial
 * axes, which then costs nothing. */
struct value *pad(struct builder *b, struct value *x, const int64_t *before, const int64_t *after,
                  uint32_t border, struct value *fill);
/* Zeros along one axis. */
struct value *pad_axis(struct builder *b, struct value *x, int axis, int64_t before, int64_t after);
