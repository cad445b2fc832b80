/* GELU adds one to an erf or a tanh. Half of what those cost goes into their relative error near
 * zero, which the sum does not need.
 *
 *     1 + erf(y) = erfc(-y)        1 + tanh(y) = 2 sigmoid(2y) */
#include <math.h>

#include "compiler/passes.h"

/* A factor that y already has takes the new one in. */
static struct value *scaled(struct builder *b, struct value *y, double factor) {
    union scalar own;

    if (value_is_op(y, OP_DIV) && is_uniform(y->inputs[1], &own) && fabs(own.f) < LARGE_NUMBER)
        return with_number(b, OP_DIV, y->inputs[0], own.f / factor);
    for (int i = 0; i < 2 && value_is_op(y, OP_MUL); i++)
        if (is_uniform(y->inputs[i], &own) && fabs(own.f) < LARGE_NUMBER)
            return with_number(b, OP_MUL, y->inputs[1 - i], factor * own.f);
    return with_number(b, OP_MUL, y, factor);
}

struct value *raise_curves(struct builder *b, struct value *value) {
    if (!value_is_op(value, OP_ADD) || (value->dtype != DTYPE_F32 && value->dtype != DTYPE_F16))
        return NULL;
    for (int i = 0; i < 2; i++) {
        const struct value *curve = value->inputs[i];
        if (curve->use_count != 1 || !is_number(value->inputs[1 - i], 1))
            continue;
        if (value_is_op(curve, OP_ERF))
            return unary(b, OP_ERFC, scaled(b, curve->inputs[0], -1));
        if (value_is_op(curve, OP_TANH))
            return with_number(b, OP_MUL, unary(b, OP_SIGMOID, scaled(b, curve->inputs[0], 2)), 2);
    }
    return NULL;
}
