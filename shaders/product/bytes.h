/* What the products of bytes add to parameters.h. Both C and GLSL include this file. */
#ifndef SHADERS_PRODUCT_BYTES_H
#define SHADERS_PRODUCT_BYTES_H

#include "shaders/include/abi.h"
#include "shaders/product/parameters.h"

/* Kernel constants. */
#define BYTES_SUBGROUP 12
#define BYTES_FRAGMENT 13 /* rows, columns and depth */
#define BYTES_VECTOR_ELEMENTS 18
#define BYTES_FLAGS 19

/* An operand is off centre unless its zero points are known to be the middle of its type. */
#define BYTES_LEFT_OFF_CENTRE 1u
#define BYTES_RIGHT_OFF_CENTRE 2u
#define BYTES_DEEP 4u /* deeper than BYTES_FLOAT_DEPTH */

/* fp32 sums this many products of signed bytes exactly: 2^24 / 2^14. */
#define BYTES_FLOAT_DEPTH 1024

#define BYTES_LEFT_ZEROS_SLOT 3
#define BYTES_RIGHT_ZEROS_SLOT 4

#endif
