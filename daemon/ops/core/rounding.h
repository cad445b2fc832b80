/* Between integers and the floats that operators compute them in. */
#pragma once

#include "ops/core/builder.h"

/* Floats stay as they are; integers of up to 16 bits become fp32, and wider ones fp64. */
struct value *as_float(struct builder *b, struct value *x);

/* To the nearest value of an integer type, ties to even. */
struct value *round_and_saturate(struct builder *b, struct value *x, enum dtype dtype);
/* The same for floats that are whole already. */
struct value *saturate(struct builder *b, struct value *x, enum dtype dtype);
