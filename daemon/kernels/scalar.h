/* One element on the host, with the same arithmetic as the shaders. For folding constants. */
#pragma once

#include "base/dtype.h"

/* Floats of every width are in `f`. Integers are extended to 64 bits as their sign asks. */
union scalar {
    double f;
    int64_t i;
    uint64_t u;
};

union scalar scalar_load(enum dtype dtype, const void *data, int64_t index);
void scalar_store(enum dtype dtype, void *data, int64_t index, union scalar value);
union scalar scalar_cast(union scalar value, enum dtype from, enum dtype to);
/* `from` is the type of the last argument, and `to` that of the result. */
union scalar scalar_apply(uint32_t opcode, enum dtype from, enum dtype to,
                          const union scalar arguments[3]);
