/* The elementwise program. Its steps are specialisation constants, so the driver unrolls the loop
 * over them and keeps only the operations that they name. */
#include "shaders/include/opcodes.h"

/* A shader that never meets 64-bit elements defines NO_WIDE_STEPS. In the others, WIDE lets the
 * driver drop that code early. */
#ifndef NO_WIDE_STEPS
#include "shaders/include/wide.glsl"
#endif

layout(constant_id = CONSTANT_STEP_COUNT) const uint STEP_COUNT = 0;
layout(constant_id = CONSTANT_OPERAND_COUNT) const uint OPERAND_COUNT = 0;

/* clang-format off */
#define DECLARE_STEP(i) layout(constant_id = CONSTANT_STEPS + i) const uint STEP_##i = 0;
DECLARE_STEP(0) DECLARE_STEP(1) DECLARE_STEP(2) DECLARE_STEP(3)
DECLARE_STEP(4) DECLARE_STEP(5) DECLARE_STEP(6) DECLARE_STEP(7)
DECLARE_STEP(8) DECLARE_STEP(9) DECLARE_STEP(10) DECLARE_STEP(11)
DECLARE_STEP(12) DECLARE_STEP(13) DECLARE_STEP(14) DECLARE_STEP(15)
#define ALL_STEPS STEP_0, STEP_1, STEP_2, STEP_3, STEP_4, STEP_5, STEP_6, STEP_7, \
    STEP_8, STEP_9, STEP_10, STEP_11, STEP_12, STEP_13, STEP_14, STEP_15

#define STEP_TYPES(step) (1u << STEP_FROM(step) | 1u << STEP_TO(step))
#define FOUR_TYPES(a, b, c, d) (STEP_TYPES(a) | STEP_TYPES(b) | STEP_TYPES(c) | STEP_TYPES(d))
const uint PROGRAM_TYPES = FOUR_TYPES(STEP_0, STEP_1, STEP_2, STEP_3) |
                           FOUR_TYPES(STEP_4, STEP_5, STEP_6, STEP_7) |
                           FOUR_TYPES(STEP_8, STEP_9, STEP_10, STEP_11) |
                           FOUR_TYPES(STEP_12, STEP_13, STEP_14, STEP_15);
const bool WIDE = (PROGRAM_TYPES & TYPES_OF_8_BYTES) != 0u;

vec4 float_step(uint opcode, vec4 x, vec4 y) {
    switch (opcode) {
    case OP_NEG: return -x;
    case OP_ABS: return abs(x);
    case OP_FLOOR: return floor(x);
    case OP_CEIL: return ceil(x);
    case OP_ROUND: return roundEven(x);
    case OP_SQRT: return safe_sqrt(x);
    case OP_EXP: return exp(x);
    case OP_EXPM1: return exp_minus_1(x);
    case OP_LOG: return safe_log(x);
    case OP_LOG1P: return log_1_plus(x);
    case OP_SIN: case OP_COS: return shifted_sine(x, int(opcode == OP_COS));
    case OP_ATAN: return arc_tangent(x);
    case OP_TANH: return hyperbolic_tangent(x);
    case OP_ERF: return error_function(x);
    case OP_SIGMOID: return sigmoid(x);
    case OP_ADD: return x + y;
    case OP_SUB: return x - y;
    case OP_MUL: return x * y;
    case OP_DIV: return x / y;
    case OP_DIV_EXACT: return exact_quotient(x, y);
    case OP_POW: return power(x, y);
    case OP_MIN: return minimum(x, y);
    case OP_MAX: return maximum(x, y);
    default:
        UNROLL(lane, 4)
            x[lane] = float_remainder(x[lane], y[lane]);
        return x;
    }
}
/* clang-format on */

bvec4 integers_less(uint type, uvec4 x, uvec4 y) {
    return IS_SIGNED(type) ? lessThan(ivec4(x), ivec4(y)) : lessThan(x, y);
}

uvec4 integer_quotient(uint type, uvec4 x, uvec4 y) {
    bvec4 x_negative = integers_less(type, x, uvec4(0));
    bvec4 y_negative = integers_less(type, y, uvec4(0));
    uvec4 magnitude = mix(x, -x, x_negative) / max(mix(y, -y, y_negative), 1u);
    uvec4 quotient = mix(magnitude, -magnitude, notEqual(x_negative, y_negative));
    return mix(quotient, uvec4(0), equal(y, uvec4(0)));
}

uvec4 integer_power(uint type, uvec4 base, uvec4 exponent) {
    uvec4 result = uvec4(1);
    uvec4 square = base;
    for (uvec4 bits = exponent; bits != uvec4(0); bits >>= 1) {
        result *= mix(uvec4(1), square, equal(bits & 1u, uvec4(1)));
        square *= square;
    }
    uvec4 of_negative = mix(uvec4(0), result, equal(abs(ivec4(base)), ivec4(1)));
    return mix(result, of_negative, integers_less(type, exponent, uvec4(0)));
}

/* clang-format off */
uvec4 integer_step(uint opcode, uint type, uvec4 x, uvec4 y) {
    switch (opcode) {
    case OP_NEG: return -x;
    case OP_ABS: return IS_SIGNED(type) ? uvec4(abs(ivec4(x))) : x;
    case OP_ADD: return x + y;
    case OP_SUB: return x - y;
    case OP_MUL: return x * y;
    case OP_DIV: case OP_REM: {
        uvec4 quotient = integer_quotient(type, x, y);
        return opcode == OP_DIV ? quotient : mix(x - quotient * y, y, equal(y, uvec4(0)));
    }
    case OP_POW: return integer_power(type, x, y);
    case OP_MIN: return mix(x, y, integers_less(type, y, x));
    case OP_MAX: return mix(x, y, integers_less(type, x, y));
    case OP_AND: return x & y;
    case OP_OR: return x | y;
    case OP_XOR: return x ^ y;
    case OP_SHIFT_LEFT: return mix(uvec4(0), x << (y & 31u), lessThan(y, uvec4(32)));
    default:
        if (IS_SIGNED(type))
            return uvec4(ivec4(x) >> min(y, 31u));
        return mix(uvec4(0), x >> (y & 31u), lessThan(y, uvec4(32)));
    }
}
/* clang-format on */

uvec4 compare_step(uint opcode, uint type, uvec4 x, uvec4 y) {
    bvec4 same = IS_FLOAT(type) ? equal(as_floats(x), as_floats(y)) : equal(x, y);
    bvec4 less = IS_FLOAT(type) ? lessThan(as_floats(x), as_floats(y)) : integers_less(type, x, y);
    if (opcode == OP_LESS_EQUAL)
        return uvec4(same) | uvec4(less);
    return uvec4(opcode == OP_EQUAL ? same : less);
}

uvec4 floats_to_integers(uint type, vec4 x) {
    x = select_where(is_nan(x), vec4(0), x);
    if (type == U32)
        return mix(uvec4(max(x, 0)), uvec4(~0u), greaterThanEqual(x, vec4(4294967296.0)));
    uvec4 truncated = uvec4(ivec4(max(x, -2147483648.0)));
    return mix(truncated, uvec4(0x7fffffffu), greaterThanEqual(x, vec4(2147483648.0)));
}

uvec4 cast_step(uint from, uint to, uvec4 x) {
    if (to == BOOL)
        return min(IS_FLOAT(from) ? x & 0x7fffffffu : x, 1u);
    if (!IS_FLOAT(to))
        return wrap_integers(to, IS_FLOAT(from) ? floats_to_integers(to, as_floats(x)) : x);
    vec4 value = IS_FLOAT(from) ? as_floats(x) : IS_SIGNED(from) ? vec4(ivec4(x)) : vec4(x);
    return from_floats(to == F16 ? round_to_halves(value) : value);
}

uvec4 run_step(uint step, uvec4 x, uvec4 y, uvec4 z) {
    uint opcode = STEP_OPCODE(step), from = STEP_FROM(step), to = STEP_TO(step);
    if (opcode == OP_SELECT)
        return mix(z, y, notEqual(LANES == 1 ? x.xxxx : x, uvec4(0)));
#ifndef NO_WIDE_STEPS
    if (WIDE) {
        if (IS_8_BYTES(from) || IS_8_BYTES(to))
            return wide_step(opcode, from, to, x.xy, y.xy);
    }
#endif
    if (opcode == OP_BITCAST && IS_2_BYTES(to))
        return unpack_2_bytes(to, pack_2_bytes(from, x));
    if (opcode == OP_BITCAST)
        return wrap_integers(to, x);
    if (opcode == OP_CAST)
        return cast_step(from, to, x);
    if (opcode >= OP_EQUAL)
        return compare_step(opcode, from, x, y);
    if (IS_FLOAT(from))
        return from_floats(float_step(opcode, as_floats(x), as_floats(y)));
    return wrap_integers(to, integer_step(opcode, from, x, y));
}

/* `slots` holds one pack of every slot, the kernel's own result first. */
uvec4 run_program(uvec4 slots[SLOTS]) {
    uvec4 registers[REGISTERS];
    UNROLL(i, SLOTS)
        registers[i] = slots[i];
    UNROLL(i, PROGRAM_IMMEDIATES) {
        uvec2 words = uvec2(AT(frame.immediates, 2 * i), AT(frame.immediates, 2 * i + 1));
        registers[REGISTER_IMMEDIATES + i] = LANES == 1 ? words.xyxy : words.xxxx;
    }

    uint steps[PROGRAM_STEPS] = uint[](ALL_STEPS);
    uvec4 last = slots[0];
    UNROLL(i, STEP_COUNT) {
        uint step = steps[i];
        last = run_step(step, registers[STEP_ARGUMENT(step, 0)], registers[STEP_ARGUMENT(step, 1)],
                        registers[STEP_ARGUMENT(step, 2)]);
        registers[REGISTER_STEPS + i] = last;
    }
    return last;
}
