/* Elementwise primitives. */
#include "ops/core/builder.h"
#include "ops/core/progression.h"
#include "ops/core/reduce.h"

static uint32_t arity(uint32_t opcode) {
    if (opcode == OP_SELECT)
        return 3;
    return opcode >= OP_FIRST_BINARY ? 2 : 1;
}

static bool accepts(uint32_t opcode, enum dtype dtype) {
    if (opcode >= OP_FLOOR && opcode < OP_FIRST_BINARY)
        return dtype_is_float(dtype);
    if (opcode >= OP_AND && opcode <= OP_SHIFT_RIGHT)
        return !dtype_is_float(dtype);
    return true;
}

static void check_types(struct builder *b, uint32_t opcode, enum dtype result,
                        struct value *const *arguments) {
    uint32_t count = arity(opcode);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only unused arguments are NULL */
    enum dtype dtype = arguments[count - 1]->dtype;

    if (count > 1 && arguments[count - 2]->dtype != dtype)
        fail_invalid(b, "the types %s and %s differ", dtype_name(arguments[count - 2]->dtype),
                     dtype_name(dtype));
    if (opcode == OP_SELECT && arguments[0]->dtype != DTYPE_BOOL)
        fail_invalid(b, "the condition is %s, not bool", dtype_name(arguments[0]->dtype));
    if (opcode == OP_BITCAST && dtype_size(result) != dtype_size(dtype))
        fail_invalid(b, "%s and %s differ in size", dtype_name(dtype), dtype_name(result));
    if (!accepts(opcode, dtype))
        fail_invalid(b, "the operation does not take %s", dtype_name(dtype));
}

/* The argument that the operation passes through unchanged, or NULL. */
static struct value *passed_through(uint32_t opcode, enum dtype result,
                                    struct value *const *arguments) {
    switch (opcode) {
    case OP_CAST:
    case OP_BITCAST:
        return arguments[0]->dtype == result ? arguments[0] : NULL;
    case OP_ADD:
    case OP_MUL: {
        double neutral = opcode == OP_MUL;
        if (is_number(arguments[0], neutral))
            return arguments[1];
        return is_number(arguments[1], neutral) ? arguments[0] : NULL;
    }
    case OP_AND:
    case OP_OR:
        for (int i = 0; i < 2 && result == DTYPE_BOOL; i++)
            if (is_number(arguments[i], opcode == OP_AND))
                return arguments[1 - i];
        return NULL;
    case OP_SUB:
        return is_number(arguments[1], 0) ? arguments[0] : NULL;
    case OP_DIV:
    case OP_POW:
        return is_number(arguments[1], 1) ? arguments[0] : NULL;
    case OP_SELECT:
        if (is_number(arguments[0], 1))
            return arguments[1];
        return is_number(arguments[0], 0) ? arguments[2] : NULL;
    default:
        return NULL;
    }
}

/* The answer to a comparison of ranges that do not overlap, or NULL. */
static struct value *foregone(struct builder *b, uint32_t opcode, struct value *const *arguments) {
    struct progression left;
    struct progression right;

    if ((opcode != OP_LESS && opcode != OP_LESS_EQUAL) || !as_progression(arguments[0], &left) ||
        !as_progression(arguments[1], &right))
        return NULL;
    int64_t slack = opcode == OP_LESS_EQUAL;
    if (left.most < right.least + slack)
        return integer(b, DTYPE_BOOL, 1);
    return left.least >= right.most + slack ? integer(b, DTYPE_BOOL, 0) : NULL;
}

static void widen_shape(struct builder *b, struct shape *shape, const struct shape *other) {
    if (shape->rank == 0)
        *shape = *other;
    else if (other->rank > 0 && !shape_equal(shape, other))
        *shape = broadcast_shapes(b, *shape, *other);
}

struct value *elementwise(struct builder *b, uint32_t opcode, enum dtype result,
                          struct value *const *arguments) {
    struct value *inputs[3] = {0};
    struct value draft = {
        .kind = VALUE_ELEMENTWISE,
        .dtype = result,
        .inputs = inputs,
        .input_count = arity(opcode),
        .opcode = opcode,
    };
    struct shape full = arguments[0]->shape;

    check_types(b, opcode, result, arguments);
    for (uint32_t i = 1; i < draft.input_count; i++)
        widen_shape(b, &full, &arguments[i]->shape);
    struct value *same = passed_through(opcode, result, arguments);
    if (!same)
        same = foregone(b, opcode, arguments);
    if (same)
        return broadcast(b, same, full);

    /* Axes along which every argument repeats are repeated afterwards. */
    for (uint32_t i = 0; i < draft.input_count; i++) {
        inputs[i] = value_without_broadcast(arguments[i]);
        widen_shape(b, &draft.shape, &inputs[i]->shape);
    }
    for (uint32_t i = 0; i < draft.input_count; i++)
        inputs[i] = broadcast(b, inputs[i], draft.shape);
    return broadcast(b, add_value(b, &draft), full);
}

struct value *unary(struct builder *b, uint32_t opcode, struct value *x) {
    return elementwise(b, opcode, x->dtype, (struct value *[]){x, NULL, NULL});
}

struct value *binary(struct builder *b, uint32_t opcode, struct value *x, struct value *y) {
    if (opcode == OP_POW && x->dtype == y->dtype && value_count(y) == 1 &&
        y->shape.rank <= x->shape.rank) {
        if (is_number(y, 2))
            return multiply(b, x, x);
        if (is_number(y, 3))
            return multiply(b, multiply(b, x, x), x);
    }
    enum dtype result = opcode >= OP_EQUAL ? DTYPE_BOOL : x->dtype;
    return elementwise(b, opcode, result, (struct value *[]){x, y, NULL});
}

struct value *with_number(struct builder *b, uint32_t opcode, struct value *x, double y) {
    return binary(b, opcode, x, number(b, x->dtype, y));
}

struct value *where(struct builder *b, struct value *condition, struct value *then,
                    struct value *otherwise) {
    return elementwise(b, OP_SELECT, then->dtype, (struct value *[]){condition, then, otherwise});
}

struct value *cast(struct builder *b, struct value *x, enum dtype dtype) {
    return elementwise(b, OP_CAST, dtype, (struct value *[]){x, NULL, NULL});
}

struct value *add(struct builder *b, struct value *x, struct value *y) {
    return binary(b, OP_ADD, x, y);
}

struct value *subtract(struct builder *b, struct value *x, struct value *y) {
    return binary(b, OP_SUB, x, y);
}

struct value *multiply(struct builder *b, struct value *x, struct value *y) {
    return binary(b, OP_MUL, x, y);
}

struct value *divide(struct builder *b, struct value *x, struct value *y) {
    return binary(b, OP_DIV, x, y);
}

struct value *affine(struct builder *b, struct value *x, double scale, double shift) {
    return with_number(b, OP_ADD, with_number(b, OP_MUL, x, scale), shift);
}

struct value *clamp(struct builder *b, struct value *x, double low, double high) {
    return with_number(b, OP_MIN, with_number(b, OP_MAX, x, low), high);
}

struct value *is_negative(struct builder *b, struct value *x) {
    return with_number(b, OP_LESS, x, 0);
}

/* Told by the bits, since drivers may take x == x to be true. */
struct value *is_nan(struct builder *b, struct value *x) {
    bool wide = x->dtype == DTYPE_F64;
    enum dtype dtype = wide ? DTYPE_I64 : DTYPE_I32;
    struct value *bits =
        elementwise(b, OP_BITCAST, dtype, (struct value *[]){widen_halves(b, x), NULL, NULL});
    struct value *infinity = integer(b, dtype, wide ? INT64_C(0x7ff) << 52 : 0xff << 23);

    return binary(b, OP_LESS, infinity,
                  binary(b, OP_AND, bits, integer(b, dtype, wide ? INT64_MAX : INT32_MAX)));
}
