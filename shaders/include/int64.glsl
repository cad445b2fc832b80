/* 64-bit integers as two words, the low one first, so that they need no device feature. */

const uvec2 LONG_ZERO = uvec2(0), LONG_ONE = uvec2(1, 0);

bool long_is_negative(uint type, uvec2 x) {
    return type == I64 && int(x.y) < 0;
}

bool long_less(uint type, uvec2 x, uvec2 y) {
    if (x.y == y.y)
        return x.x < y.x;
    return type == I64 ? int(x.y) < int(y.y) : x.y < y.y;
}

uvec2 long_add(uvec2 x, uvec2 y) {
    uint low = x.x + y.x;
    return uvec2(low, x.y + y.y + uint(low < x.x));
}

uvec2 long_subtract(uvec2 x, uvec2 y) {
    return uvec2(x.x - y.x, x.y - y.y - uint(x.x < y.x));
}

uvec2 long_negate_if(bool condition, uvec2 x) {
    return condition ? long_subtract(LONG_ZERO, x) : x;
}

uvec2 long_magnitude(uint type, uvec2 x) {
    return long_negate_if(long_is_negative(type, x), x);
}

uvec2 long_multiply(uvec2 x, uvec2 y) {
    uint high, low;
    umulExtended(x.x, y.x, high, low);
    return uvec2(low, high + x.x * y.y + x.y * y.x);
}

/* By fewer than 64 bits. */
uvec2 long_shift_left(uvec2 x, uint bits) {
    uint within = bits & 31u;
    uvec2 shifted = uvec2(x.x << within, x.y << within | x.x >> 1 >> 31 - within);
    return bits < 32 ? shifted : uvec2(0, shifted.x);
}

/* By fewer than 64 bits, bringing in zeros. */
uvec2 long_shift_right(uvec2 x, uint bits) {
    uint within = bits & 31u;
    uvec2 shifted = uvec2(x.x >> within | x.y << 1 << 31 - within, x.y >> within);
    return bits < 32 ? shifted : uvec2(shifted.y, 0);
}

/* -1 for zero. */
int long_top_bit(uvec2 x) {
    return x.y != 0 ? 32 + findMSB(x.y) : findMSB(x.x);
}

/* Unsigned; y is not zero. */
uvec2 long_divide(uvec2 x, uvec2 y, out uvec2 rest) {
    uvec2 quotient = LONG_ZERO;

    if ((x.y | y.y) == 0) {
        quotient.x = x.x / y.x;
        x.x -= quotient.x * y.x;
    } else {
        for (int bit = long_top_bit(x) - long_top_bit(y); bit >= 0; bit--) {
            uvec2 part = long_shift_left(y, bit);
            quotient = long_shift_left(quotient, 1);
            if (!long_less(U64, x, part)) {
                x = long_subtract(x, part);
                quotient.x |= 1;
            }
        }
    }
    rest = x;
    return quotient;
}

uvec2 long_division_step(uint opcode, uint type, uvec2 x, uvec2 y) {
    if (y == LONG_ZERO)
        return LONG_ZERO;

    uvec2 rest;
    uvec2 quotient = long_divide(long_magnitude(type, x), long_magnitude(type, y), rest);
    if (opcode == OP_REM)
        return long_negate_if(long_is_negative(type, x), rest);
    return long_negate_if(long_is_negative(type, x) != long_is_negative(type, y), quotient);
}

uvec2 long_power(uint type, uvec2 base, uvec2 exponent) {
    if (long_is_negative(type, exponent) && long_magnitude(type, base) != LONG_ONE)
        return LONG_ZERO;

    uvec2 result = LONG_ONE;
    for (; exponent != LONG_ZERO; exponent = long_shift_right(exponent, 1)) {
        if ((exponent.x & 1u) != 0)
            result = long_multiply(result, base);
        base = long_multiply(base, base);
    }
    return result;
}

uvec2 long_shift_step(uint opcode, uint type, uvec2 x, uvec2 bits) {
    bool too_far = bits.y != 0 || bits.x >= 64;
    if (opcode == OP_SHIFT_LEFT)
        return too_far ? LONG_ZERO : long_shift_left(x, bits.x);

    uint sign = long_is_negative(type, x) ? ~0u : 0u;
    return (too_far ? LONG_ZERO : long_shift_right(x ^ sign, bits.x)) ^ sign;
}

/* Rounded once, to nearest even. */
float long_to_float(uint type, uvec2 x) {
    uvec2 magnitude = long_magnitude(type, x);
    int dropped = max(long_top_bit(magnitude) - 31, 0);
    uvec2 kept = long_shift_right(magnitude, dropped);
    uint sticky = uint(long_shift_left(kept, dropped) != magnitude);
    float value = float(kept.x | sticky) * uintBitsToFloat(127 + dropped << 23);
    return long_is_negative(type, x) ? -value : value;
}

/* `significand` * 2^`exponent`, toward zero and saturating. */
uvec2 long_from_parts(uint type, bool negative, uvec2 significand, int exponent) {
    if (exponent <= -64 || negative && type == U64)
        return LONG_ZERO;
    if (long_top_bit(significand) + exponent >= (type == U64 ? 64 : 63))
        return type == U64 ? uvec2(~0u) : negative ? uvec2(0, 1u << 31) : uvec2(~0u, ~0u >> 1);
    return long_negate_if(negative, exponent < 0 ? long_shift_right(significand, -exponent)
                                                 : long_shift_left(significand, exponent));
}

uvec2 long_from_float(uint type, uint bits) {
    if ((bits & 0x7fffffffu) > 0x7f800000u)
        return LONG_ZERO;
    return long_from_parts(type, int(bits) < 0, uvec2(bits & 0x7fffffu | 0x800000u, 0),
                           int(bits >> 23 & 255u) - 150);
}
