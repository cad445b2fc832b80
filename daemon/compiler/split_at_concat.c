/* f(concat(constant, x), other constants) becomes concat(f(constant, ...), f(x, ...)). A vision
 * transformer joins its class token to the patches and then adds their positions; this way the
 * kernel that makes the patches does the adding. */
#include "compiler/passes.h"

enum {
    PARTS_MAX = 4
};

static bool is_weight(struct value *value) {
    return value_is_fixed(value_without_broadcast(value));
}

/* Whether all parts but one are weights. */
static bool is_worth_splitting(const struct value *joined) {
    uint32_t computed = 0;

    if (joined->kind != VALUE_CONCAT || joined->folded || joined->use_count != 1 ||
        joined->input_count > PARTS_MAX)
        return false;
    for (uint32_t i = 0; i < joined->input_count; i++)
        computed += !is_weight(joined->inputs[i]);
    return computed == 1;
}

struct value *split_at_concat(struct builder *b, struct value *value) {
    if (value->kind != VALUE_ELEMENTWISE || value->input_count != 2)
        return NULL;
    int at = is_weight(value->inputs[0]);
    const struct value *joined = value->inputs[at];
    struct value *other = value->inputs[1 - at];
    if (!is_worth_splitting(joined) || !is_weight(other))
        return NULL;

    struct value *parts[PARTS_MAX];
    int64_t start = 0;
    for (uint32_t i = 0; i < joined->input_count; i++) {
        struct value *arguments[3] = {0};
        int64_t size = joined->inputs[i]->shape.dims[joined->axis];
        arguments[at] = joined->inputs[i];
        arguments[1 - at] = slice(b, other, joined->axis, start, size);
        parts[i] = elementwise(b, value->opcode, value->dtype, arguments);
        start += size;
    }
    return concat(b, parts, joined->input_count, joined->axis);
}
