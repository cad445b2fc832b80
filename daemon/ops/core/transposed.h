/* Transposed convolutions, and convolutions that are cheaper as those. */
#pragma once

#include "ops/core/window.h"

/* The weights are [channels, outputs / groups, window...], and `bias` may be NULL. Of the full
 * result, `sizes` are kept from the window's `before` on. */
struct value *convolve_transposed(struct builder *b, struct value *x, struct value *weights,
                                  struct value *bias, const struct window *window,
                                  const int64_t *sizes, int64_t groups);

/* convolve() in one group and with a bias, where x is a picture with each pixel doubled both ways.
 * NULL if it is not, or if that would save no time. */
struct value *convolve_doubled(struct builder *b, struct value *x, struct value *weights,
                               struct value *bias, const struct window *window);
