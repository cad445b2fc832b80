#pragma once

#include "ops/core/builder.h"

/* Running sums (OP_ADD) or products (OP_MUL) along an axis of any length. With `exclusive`, each
 * result leaves out its own element. */
struct value *cumulate(struct builder *b, uint32_t opcode, struct value *x, int axis,
                       bool exclusive);
