/* The program's steps on 64-bit elements, which fill the xy of a register. */
#include "shaders/include/int64.glsl"
#ifdef HAVE_F64
#include "shaders/include/float64.glsl"
#endif

bool wide_is_nan(uint type, uvec2 x) {
    return type == F64 && (x.y & 0x7fffffffu | min(x.x, 1u)) > 0x7ff00000u;
}

bool wide_less(uint type, uvec2 x, uvec2 y) {
#ifdef HAVE_F64
    if (type == F64)
        return packDouble2x32(x) < packDouble2x32(y);
#endif
    return long_less(type, x, y);
}

bool wide_equal(uint type, uvec2 x, uvec2 y) {
#ifdef HAVE_F64
    if (type == F64)
        return packDouble2x32(x) == packDouble2x32(y);
#endif
    return x == y;
}

/* OP_ADD, OP_MUL, OP_MIN or OP_MAX: the steps that reductions and scans repeat. */
uvec2 wide_extreme_or_total(uint opcode, uint type, uvec2 x, uvec2 y) {
    if (opcode == OP_MIN)
        return wide_less(type, y, x) || wide_is_nan(type, y) ? y : x;
    if (opcode == OP_MAX)
        return wide_less(type, x, y) || wide_is_nan(type, y) ? y : x;
#ifdef HAVE_F64
    if (type == F64) {
        double left = packDouble2x32(x), right = packDouble2x32(y);
        return unpackDouble2x32(opcode == OP_ADD ? left + right : left * right);
    }
#endif
    return opcode == OP_ADD ? long_add(x, y) : long_multiply(x, y);
}

/* clang-format off */
uvec2 long_step(uint opcode, uint type, uvec2 x, uvec2 y) {
    switch (opcode) {
    case OP_NEG: return long_subtract(LONG_ZERO, x);
    case OP_ABS: return long_magnitude(type, x);
    case OP_SUB: return long_subtract(x, y);
    case OP_DIV: case OP_REM: return long_division_step(opcode, type, x, y);
    case OP_POW: return long_power(type, x, y);
    case OP_AND: return x & y;
    case OP_OR: return x | y;
    case OP_XOR: return x ^ y;
    default: return long_shift_step(opcode, type, x, y);
    }
}

#ifdef HAVE_F64
double double_step(uint opcode, double x, double y) {
    switch (opcode) {
    case OP_NEG: return double_with_sign_of(x, -1);
    case OP_ABS: return abs(x);
    case OP_FLOOR: return floor(x);
    case OP_CEIL: return ceil(x);
    case OP_ROUND: return double_round(x);
    case OP_SQRT: return x < 0 ? DOUBLE_NAN : sqrt(x);
    case OP_EXP: return double_exp(x);
    case OP_EXPM1: return double_expm1(x);
    case OP_LOG: return double_log(x);
    case OP_LOG1P: return double_log1p(x);
    case OP_SIN: case OP_COS: return double_shifted_sine(x, int(opcode == OP_COS));
    case OP_ATAN: return double_atan(x);
    case OP_TANH: return double_tanh(x);
    case OP_ERF: return double_erf(x);
    case OP_SIGMOID: return 1 / (1 + double_exp(-x));
    case OP_SUB: return x - y;
    case OP_DIV: return x / y;
    case OP_POW: return double_power(x, y);
    default: return double_remainder(x, y);
    }
}
/* clang-format on */

uvec2 cast_from_double(uint to, double x) {
    if (to == BOOL)
        return uvec2((unpackDouble2x32(x) & uvec2(~0u, 0x7fffffffu)) != LONG_ZERO);
    if (IS_FLOAT(to))
        return uvec2(floatBitsToUint(float(x)));
    if (IS_8_BYTES(to))
        return long_from_double(to, x);
    if (double_is_nan(x))
        return LONG_ZERO;
    if (to == U32)
        return uvec2(uint(clamp(x, 0, 4294967295.0LF)));
    return uvec2(int(clamp(x, -2147483648.0LF, 2147483647.0LF)));
}

double cast_to_double(uint from, uvec2 x) {
    if (IS_FLOAT(from))
        return double(uintBitsToFloat(x.x));
    if (IS_8_BYTES(from))
        return long_to_double(from, x);
    return IS_SIGNED(from) ? double(int(x.x)) : double(x.x);
}
#endif

/* A result of up to 32 bits is in x, and not yet rounded or wrapped to its type. */
uvec2 wide_cast(uint from, uint to, uvec2 x) {
#ifdef HAVE_F64
    if (from == F64)
        return cast_from_double(to, packDouble2x32(x));
    if (to == F64)
        return unpackDouble2x32(cast_to_double(from, x));
#endif
    if (IS_FLOAT(from))
        return long_from_float(to, x.x);
    if (!IS_8_BYTES(from))
        return uvec2(x.x, IS_SIGNED(from) ? int(x.x) >> 31 : 0);
    if (IS_FLOAT(to))
        return uvec2(floatBitsToUint(long_to_float(from, x)));
    return to == BOOL ? uvec2(x != LONG_ZERO) : x;
}

uvec2 wide_result(uint opcode, uint from, uint to, uvec2 x, uvec2 y) {
    if (opcode == OP_CAST)
        return wide_cast(from, to, x);
    if (opcode == OP_BITCAST)
        return x;
    if (opcode >= OP_EQUAL)
        return uvec2(opcode != OP_LESS && wide_equal(from, x, y) ||
                     opcode != OP_EQUAL && wide_less(from, x, y));
    if (opcode == OP_ADD || opcode == OP_MUL || opcode == OP_MIN || opcode == OP_MAX)
        return wide_extreme_or_total(opcode, from, x, y);
#ifdef HAVE_F64
    if (from == F64)
        return unpackDouble2x32(double_step(opcode, packDouble2x32(x), packDouble2x32(y)));
#endif
    return long_step(opcode, from, x, y);
}

uvec4 wide_step(uint opcode, uint from, uint to, uvec2 x, uvec2 y) {
    uvec2 result = wide_result(opcode, from, to, x, y);

    if (IS_8_BYTES(to))
        return result.xyxy;
    if (to == F16)
        return from_floats(round_to_halves(as_floats(result.xxxx)));
    return wrap_integers(to, result.xxxx);
}
