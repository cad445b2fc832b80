/* Matrix products and convolutions, of any type whose operands agree. Floats are summed in fp32 or
 * fp64, and integers wrap around in their own type. */
#pragma once

#include "ops/core/window.h"

/* NumPy's matmul. */
struct value *matmul(struct builder *b, struct value *left, struct value *right);

/* A matmul as its kernels take it. */
struct matmul_form {
    struct value *left, *right; /* NULL when the sums have no terms */
    /* Shapes of the same elements: the kernel's, with vectors taken as matrices, and NumPy's. */
    struct shape computed, matrices, result;
};

struct matmul_form matmul_form(struct builder *b, struct value *left, struct value *right);

/* x is [batch, channels, spatial...], and weights [outputs, channels / groups, window...].
 * Beside fp32, the weights may be int8. */
struct value *convolve(struct builder *b, struct value *x, struct value *weights,
                       const struct window *window, int64_t groups);

/* If x is a nearest upsampling by powers of two: what it enlarges, and the exponents for the height
 * and the width. Else x. It has one or two spatial axes. */
struct value *source_of_repeats(struct builder *b, struct value *x, int32_t ret_bits[2]);

bool is_product(const struct value *value);
/* A product with its constant weights multiplied by `scale`, which is constant too and has the
 * product's shape. NULL unless the scale is one number for each output channel. */
struct value *scale_product(struct builder *b, struct value *product, struct value *scale);
