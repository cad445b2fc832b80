/* The elementwise program. Its steps are specialisation constants, so the driver unrolls the loop
 * over them and keeps only the operations that they name. */
#include "shaders/include/opcodes.h"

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

/* Sets of what the program uses. Code behind a test of these is dropped before the driver unrolls
 * the steps, rather than once in each copy. */
#ifndef OF_LOADER_STEPS
#define OF_LOADER_STEPS(bits) 0u
#endif
#define OF_ALL_STEPS(bits) (OF_LOADER_STEPS(bits) | \
    bits(STEP_0) | bits(STEP_1) | bits(STEP_2) | bits(STEP_3) | \
    bits(STEP_4) | bits(STEP_5) | bits(STEP_6) | bits(STEP_7) | bits(STEP_8) | bits(STEP_9) | \
    bits(STEP_10) | bits(STEP_11) | bits(STEP_12) | bits(STEP_13) | bits(STEP_14) | bits(STEP_15))
#define TYPE_BITS(step) (1u << STEP_FROM(step) | 1u << STEP_TO(step))
#define UNARY_BIT(step) (STEP_OPCODE(step) < 32u ? 1u << (step & 31u) : 0u)
#define BINARY_BIT(step) ((step & 32u) >> 5 << (step & 31u))
const uint PROGRAM_TYPES = OF_ALL_STEPS(TYPE_BITS);
const uint UNARY_OPCODES = OF_ALL_STEPS(UNARY_BIT), BINARY_OPCODES = OF_ALL_STEPS(BINARY_BIT);
const bool WIDE = (PROGRAM_TYPES & TYPES_OF_8_BYTES) != 0u;
const bool HAS_INTEGERS = (PROGRAM_TYPES & ~(1u | 1u << F32 | 1u << F16)) != 0u;
#define USES(code) ((((code) < 32 ? UNARY_OPCODES : BINARY_OPCODES) >> (code) % 32 & 1u) != 0u)
#define ON(code, expression) if (USES(code)) { if (opcode == (code)) result = expression; }

/* A shader that never meets 64-bit elements defines NO_WIDE_STEPS. */
#ifdef NO_WIDE_STEPS
#define run_wide_step run_step
#else
#include "shaders/include/wide.glsl"
#endif

vec4 float_remainders(vec4 x, vec4 y) {
    UNROLL(lane, 4)
        x[lane] = float_remainder(x[lane], y[lane]);
    return x;
}

vec4 float_step(uint opcode, vec4 x, vec4 y) {
    vec4 result = x;
    ON(OP_NEG, -x)
    ON(OP_ABS, abs(x))
    ON(OP_FLOOR, floor(x))
    ON(OP_CEIL, ceil(x))
    ON(OP_ROUND, roundEven(x))
    ON(OP_SQRT, safe_sqrt(x))
    ON(OP_EXP, exp(x))
    ON(OP_EXPM1, exp_minus_1(x))
    ON(OP_LOG, safe_log(x))
    ON(OP_LOG1P, log_1_plus(x))
    ON(OP_ATAN, arc_tangent(x))
    ON(OP_TANH, hyperbolic_tangent(x))
    ON(OP_ERF, error_function(x))
    ON(OP_ERFC, complementary_error_function(x))
    ON(OP_SIGMOID, sigmoid(x))
    ON(OP_ADD, x + y)
    ON(OP_SUB, difference_of(x, y))
    ON(OP_MUL, x * y)
    ON(OP_DIV, x / y)
    ON(OP_DIV_EXACT, exact_quotient(x, y))
    ON(OP_POW, power(x, y))
    ON(OP_MIN, minimum(x, y))
    ON(OP_MAX, maximum(x, y))
    ON(OP_SIN, shifted_sine(x, 0))
    ON(OP_COS, shifted_sine(x, 1))
    ON(OP_REM, float_remainders(x, y))
    return result;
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

uvec4 shifted_right(uint type, uvec4 x, uvec4 bits) {
    if (IS_SIGNED(type))
        return uvec4(ivec4(x) >> min(bits, 31u));
    return mix(uvec4(0), x >> (bits & 31u), lessThan(bits, uvec4(32)));
}

/* clang-format off */
uvec4 integer_step(uint opcode, uint type, uvec4 x, uvec4 y) {
    uvec4 result = x;
    ON(OP_NEG, -x)
    ON(OP_ABS, IS_SIGNED(type) ? uvec4(abs(ivec4(x))) : x)
    ON(OP_ADD, x + y)
    ON(OP_SUB, x - y)
    ON(OP_MUL, x * y)
    ON(OP_DIV, integer_quotient(type, x, y))
    ON(OP_REM, mix(x - integer_quotient(type, x, y) * y, y, equal(y, uvec4(0))))
    ON(OP_POW, integer_power(type, x, y))
    ON(OP_MIN, mix(x, y, integers_less(type, y, x)))
    ON(OP_MAX, mix(x, y, integers_less(type, x, y)))
    ON(OP_AND, x & y)
    ON(OP_OR, x | y)
    ON(OP_XOR, x ^ y)
    ON(OP_SHIFT_LEFT, mix(uvec4(0), x << (y & 31u), lessThan(y, uvec4(32))))
    ON(OP_SHIFT_RIGHT, shifted_right(type, x, y))
    return result;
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
    uvec4 result = from_floats(float_step(opcode, as_floats(x), as_floats(y)));

    if (HAS_INTEGERS) {
        if (!IS_FLOAT(from))
            result = wrap_integers(to, integer_step(opcode, from, x, y));
        if (opcode >= OP_EQUAL)
            result = compare_step(opcode, from, x, y);
    }
    ON(OP_CAST, cast_step(from, to, x))
    ON(OP_BITCAST, IS_2_BYTES(to) ? unpack_2_bytes(to, pack_2_bytes(from, x)) : wrap_integers(to, x))
    return opcode == OP_SELECT ? mix(z, y, notEqual(LANES == 1 ? x.xxxx : x, uvec4(0))) : result;
}

/* Mesa does not unroll a loop that holds another, and the registers would go to memory. */
const bool HAS_REMAINDERS = USES(OP_REM), HAS_POWERS = USES(OP_POW);
const bool HAS_INTEGER_POWERS = HAS_INTEGERS && HAS_POWERS;
const bool HAS_INNER_LOOPS = WIDE || HAS_REMAINDERS || HAS_INTEGER_POWERS;
#define RUN(function, i, step) \
    registers[REGISTER_STEPS + i] = last = function(step, registers[STEP_ARGUMENT(step, 0)], \
        registers[STEP_ARGUMENT(step, 1)], registers[STEP_ARGUMENT(step, 2)]);
#define RUN_IF_PRESENT(i) \
    if (STEP_COUNT > i) { \
        uint step = STEP_##i; \
        if ((TYPE_BITS(STEP_##i) & TYPES_OF_8_BYTES) != 0u) RUN(run_wide_step, i, step) \
        else RUN(run_step, i, step) \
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
    if (HAS_INNER_LOOPS) {
        RUN_IF_PRESENT(0) RUN_IF_PRESENT(1) RUN_IF_PRESENT(2) RUN_IF_PRESENT(3)
        RUN_IF_PRESENT(4) RUN_IF_PRESENT(5) RUN_IF_PRESENT(6) RUN_IF_PRESENT(7)
        RUN_IF_PRESENT(8) RUN_IF_PRESENT(9) RUN_IF_PRESENT(10) RUN_IF_PRESENT(11)
        RUN_IF_PRESENT(12) RUN_IF_PRESENT(13) RUN_IF_PRESENT(14) RUN_IF_PRESENT(15)
    } else {
        UNROLL(i, STEP_COUNT) {
            uint step = steps[i];
            RUN(run_step, i, step)
        }
    }
    return last;
}
