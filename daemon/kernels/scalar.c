#include "kernels/scalar.h"

#include <math.h>

#include "base/half.h"
#include "shaders/include/opcodes.h"

union scalar scalar_load(enum dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case DTYPE_F16:
        return (union scalar){.f = half_to_float(((const uint16_t *)data)[index])};
    case DTYPE_F32:
        return (union scalar){.f = ((const float *)data)[index]};
    case DTYPE_BOOL:
        return (union scalar){.u = ((const uint8_t *)data)[index] != 0};
    case DTYPE_U8:
        return (union scalar){.u = ((const uint8_t *)data)[index]};
    case DTYPE_I8:
        return (union scalar){.i = (int64_t)((const int8_t *)data)[index]};
    case DTYPE_U16:
        return (union scalar){.u = ((const uint16_t *)data)[index]};
    case DTYPE_I16:
        return (union scalar){.i = ((const int16_t *)data)[index]};
    case DTYPE_U32:
        return (union scalar){.u = ((const uint32_t *)data)[index]};
    case DTYPE_I32:
        return (union scalar){.i = ((const int32_t *)data)[index]};
    default:
        return (union scalar){.u = ((const uint64_t *)data)[index]};
    }
}

void scalar_store(enum dtype dtype, void *data, int64_t index, union scalar value) {
    if (dtype == DTYPE_F16)
        ((uint16_t *)data)[index] = half_from_float((float)value.f);
    else if (dtype == DTYPE_F32)
        ((float *)data)[index] = (float)value.f;
    else if (dtype_size(dtype) == 1)
        ((uint8_t *)data)[index] = (uint8_t)value.u;
    else if (dtype_size(dtype) == 2)
        ((uint16_t *)data)[index] = (uint16_t)value.u;
    else if (dtype_size(dtype) == 4)
        ((uint32_t *)data)[index] = (uint32_t)value.u;
    else
        ((uint64_t *)data)[index] = value.u;
}

/* Stores as one type and loads as another: with equal types, rounds or wraps. */
static union scalar through_memory(union scalar value, enum dtype stored, enum dtype loaded) {
    uint64_t element = 0;

    scalar_store(stored, &element, 0, value);
    return scalar_load(loaded, &element, 0);
}

static union scalar float_to_integer(double value, enum dtype to) {
    bool is_signed = to != DTYPE_U32 && to != DTYPE_U64;
    int bits = (dtype_size(to) == 8 ? 64 : 32) - is_signed;
    uint64_t largest = UINT64_MAX >> (64 - bits);

    if (value >= ldexp(1, bits))
        return (union scalar){.u = largest};
    if (value > 0)
        return (union scalar){.u = (uint64_t)value};
    if (!is_signed || isnan(value))
        return (union scalar){0};
    return value <= -ldexp(1, bits) ? (union scalar){.u = ~largest}
                                    : (union scalar){.i = (int64_t)value};
}

union scalar scalar_cast(union scalar value, enum dtype from, enum dtype to) {
    if (to == DTYPE_BOOL)
        return (union scalar){.u = dtype_is_float(from) ? value.f != 0 : value.u != 0};
    if (dtype_is_float(from) && !dtype_is_float(to))
        value = float_to_integer(value.f, to);
    else if (!dtype_is_float(from) && dtype_is_float(to))
        value.f = from == DTYPE_U64 ? (double)value.u : (double)value.i;
    return through_memory(value, to, to);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double float_result(uint32_t opcode, double x, double y) {
    static double (*const functions[OP_FIRST_BINARY])(double) = {
        [OP_ABS] = fabs,    [OP_FLOOR] = floor, [OP_CEIL] = ceil,       [OP_ROUND] = nearbyint,
        [OP_SQRT] = sqrt,   [OP_EXP] = exp,     [OP_EXPM1] = expm1,     [OP_LOG] = log,
        [OP_LOG1P] = log1p, [OP_SIN] = sin,     [OP_COS] = cos,         [OP_ATAN] = atan,
        [OP_TANH] = tanh,   [OP_ERF] = erf,     [OP_SIGMOID] = sigmoid, [OP_ERFC] = erfc,
    };

    switch (opcode) {
    case OP_NEG:
        return -x;
    case OP_ADD:
        return x + y;
    case OP_SUB:
        return x - y;
    case OP_MUL:
        return x * y;
    case OP_DIV:
    case OP_DIV_EXACT:
        return x / y;
    case OP_REM:
        return fmod(x, y);
    case OP_POW:
        return pow(x, y);
    case OP_MIN:
        return y < x || isnan(y) ? y : x;
    case OP_MAX:
        return y > x || isnan(y) ? y : x;
    default:
        return functions[opcode](x);
    }
}

static uint64_t integer_power(union scalar base, union scalar exponent, bool is_signed) {
    uint64_t result = 1;

    if (is_signed && exponent.i < 0 && base.i != 1 && base.i != -1)
        return 0;
    for (; exponent.u != 0; exponent.u >>= 1, base.u *= base.u)
        if (exponent.u & 1)
            result *= base.u;
    return result;
}

static uint64_t quotient(union scalar x, union scalar y, bool is_signed) {
    if (y.u == 0)
        return 0;
    if (!is_signed)
        return x.u / y.u;
    return y.i == -1 ? -x.u : (uint64_t)(x.i / y.i);
}

static bool is_less(union scalar x, union scalar y, enum dtype dtype) {
    if (dtype_is_float(dtype))
        return x.f < y.f;
    return dtype_is_signed_int(dtype) ? x.i < y.i : x.u < y.u;
}

static uint64_t integer_result(uint32_t opcode, enum dtype dtype, union scalar x, union scalar y) {
    bool is_signed = dtype_is_signed_int(dtype);

    switch (opcode) {
    case OP_NEG:
        return -x.u;
    case OP_ABS:
        return is_signed && x.i < 0 ? -x.u : x.u;
    case OP_ADD:
        return x.u + y.u;
    case OP_SUB:
        return x.u - y.u;
    case OP_MUL:
        return x.u * y.u;
    case OP_DIV:
        return quotient(x, y, is_signed);
    case OP_REM:
        return y.u == 0 ? 0 : x.u - quotient(x, y, is_signed) * y.u;
    case OP_POW:
        return integer_power(x, y, is_signed);
    case OP_MIN:
        return is_less(y, x, dtype) ? y.u : x.u;
    case OP_MAX:
        return is_less(x, y, dtype) ? y.u : x.u;
    case OP_AND:
        return x.u & y.u;
    case OP_OR:
        return x.u | y.u;
    case OP_XOR:
        return x.u ^ y.u;
    case OP_SHIFT_LEFT:
        return y.u < 64 ? x.u << y.u : 0;
    default:
        if (is_signed)
            return (uint64_t)(x.i >> MIN(y.u, 63));
        return y.u < 64 ? x.u >> y.u : 0;
    }
}

union scalar scalar_apply(uint32_t opcode, enum dtype from, enum dtype to,
                          const union scalar arguments[3]) {
    union scalar x = arguments[0];
    union scalar y = arguments[1];
    bool equal = dtype_is_float(from) ? x.f == y.f : x.u == y.u;

    switch (opcode) {
    case OP_CAST:
        return scalar_cast(x, from, to);
    case OP_BITCAST:
        return through_memory(x, from, to);
    case OP_SELECT:
        return x.u ? y : arguments[2];
    case OP_EQUAL:
        return (union scalar){.u = equal};
    case OP_LESS:
        return (union scalar){.u = is_less(x, y, from)};
    case OP_LESS_EQUAL:
        return (union scalar){.u = equal || is_less(x, y, from)};
    default:
        if (dtype_is_float(from))
            return (union scalar){.f = float_result(opcode, x.f, y.f)};
        return (union scalar){.u = integer_result(opcode, from, x, y)};
    }
}
