/* A constant scale for each output channel moves into a product's weights, and constant shifts
 * merge into one bias. Batch normalisation thus vanishes, and leaves the program's few operands to
 * residuals and slopes. */
#include "compiler/passes.h"
#include "ops/core/product.h"

/* Whether `value` is x OP constant, in either order. */
static bool split_constant(struct value *value, uint32_t opcode, struct value **x,
                           struct value **constant) {
    if (!value_is_op(value, opcode) || !dtype_is_float(value->dtype))
        return false;
    int at = value->inputs[1]->folded;
    *constant = value->inputs[at];
    *x = value->inputs[1 - at];
    return (*constant)->folded && (*x)->use_count <= 1;
}

static bool is_biased_product(struct value *value, struct value **product, struct value **bias) {
    return split_constant(value, OP_ADD, product, bias) && is_product(*product);
}

struct value *fold_scale(struct builder *b, struct value *value) {
    struct value *x;
    struct value *constant;
    struct value *product;
    struct value *bias;

    if (split_constant(value, OP_ADD, &x, &constant) && is_biased_product(x, &product, &bias)) {
        struct value *sum = add(b, bias, constant);
        return sum->folded ? add(b, product, sum) : NULL;
    }
    if (!split_constant(value, OP_MUL, &x, &constant))
        return NULL;
    if (is_product(x))
        return scale_product(b, x, constant);
    if (!is_biased_product(x, &product, &bias))
        return NULL;

    struct value *scaled = scale_product(b, product, constant);
    return scaled ? add(b, scaled, multiply(b, bias, constant)) : NULL;
}
