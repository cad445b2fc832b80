#pragma once

#include "ops/core/builder.h"

/* int32 [count]: the flat positions at which `flags` is not zero, in order. The count depends on
 * the data, so this asks for it through known_int(). */
struct value *true_positions(struct builder *b, struct value *flags);

/* int32, for a vector of flags: how many are set before each. */
struct value *flags_before(struct builder *b, struct value *flags);
