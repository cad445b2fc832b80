/* A matmul whose loader unpacks weights of 2, 4 or 8 bits, so that they are never stored as floats.
 */
#pragma once

#include "kernels/kernel.h"

enum {
    /* A row of weights is padded to a multiple of this many, or of its block if that is smaller. */
    QUANTISED_ROW_MULTIPLE = 32
};

/* weight = (code - zero point) * scale. Codes fill each byte from its low bits on.
 *
 *     0  [rows, depth], halves or floats
 *     1  uint8 [columns, bytes of a row]
 *     2  [columns, blocks], halves or floats: the scales
 *     3  optional: [columns, blocks], uint8 or floats: the zero points, else 2^(bits - 1)
 *
 * With `tabled`, weight = table[code] * scale, and input 3 is the table, of 16 floats. Its codes
 * have 4 bits, and the first is in a byte's high half. */
extern const struct kernel quantised_matmul_kernel;

struct quantised_matmul_attributes {
    uint32_t bits;
    uint32_t block; /* a power of two, from 16 on */
    uint32_t tabled;
};

/* The weights that one load of at most 16 bytes brings, which all lie in one block. */
static inline uint32_t quantised_load_width(const struct quantised_matmul_attributes *attributes) {
    return MIN(MIN(attributes->block, 128 / attributes->bits), QUANTISED_ROW_MULTIPLE);
}

/* Of a problem that is not tabled. */
bool quantised_has_zero_points(const struct problem *problem);
