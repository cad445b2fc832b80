/* Functions of doubles, good to a few units in the last place. Vulkan has only arithmetic and the
 * square root. Special values are told by their bits, which no driver's optimiser assumes away. */

#define DOUBLE_INFINITY packDouble2x32(uvec2(0, 0x7ff00000u))
#define DOUBLE_NAN packDouble2x32(uvec2(0, 0x7ff80000u))
const double LN2_HIGH = 0.693147180369123816490LF, LN2_LOW = 1.90821492927058770002e-10LF;
const double HALF_PI = 1.57079632679489661923LF;

int biased_exponent(double x) {
    return int(unpackDouble2x32(x).y >> 20 & 0x7ffu);
}

bool double_is_finite(double x) {
    return biased_exponent(x) != 0x7ff;
}

bool double_is_nan(double x) {
    uvec2 bits = unpackDouble2x32(x);
    return (bits.y & 0x7fffffffu | min(bits.x, 1u)) > 0x7ff00000u;
}

double double_with_sign_of(double magnitude, double x) {
    uvec2 sign = uvec2(0, unpackDouble2x32(x).y & 0x80000000u);
    return packDouble2x32(unpackDouble2x32(magnitude) ^ sign);
}

/* Halves go to the even neighbour. Without AVX-512, lavapipe's roundEven() takes 1.5 to 1. */
double double_round(double x) {
    const double ALL_WHOLE = 4503599627370496.0LF;
    precise double shifted = abs(x) + ALL_WHOLE, whole = shifted - ALL_WHOLE;
    return abs(x) < ALL_WHOLE ? double_with_sign_of(whole, x) : x;
}

/* |x| is this integer times 2^(max(biased exponent, 1) - 1075). */
uvec2 double_significand(double x) {
    uvec2 bits = unpackDouble2x32(x);
    return uvec2(bits.x, bits.y & 0xfffffu | uint(biased_exponent(x) != 0) << 20);
}

/* x * 2^exponent, in two halves so that each factor is a normal number. */
double double_scale(double x, int exponent) {
    int first = exponent >> 1;
    precise double scaled = x * packDouble2x32(uvec2(0, 1023 + first << 20));
    scaled *= packDouble2x32(uvec2(0, 1023 + exponent - first << 20));
    return scaled;
}

double long_to_double(uint type, uvec2 x) {
    precise double high = (type == I64 ? double(int(x.y)) : double(x.y)) * 4294967296.0LF;
    precise double sum = high + double(x.x);
    return sum;
}

uvec2 long_from_double(uint type, double x) {
    if (double_is_nan(x))
        return LONG_ZERO;
    return long_from_parts(type, x < 0, double_significand(x), biased_exponent(x) - 1075);
}

/* exp(x) - 1 for |x| up to 0.7. */
double exp_series(double x) {
    double sum = 1;
    for (int term = 18; term > 1; term--)
        sum = 1 + sum * x / term;
    return x * sum;
}

double double_exp(double x) {
    if (double_is_nan(x) || x > 710)
        return double_is_nan(x) ? x : DOUBLE_INFINITY;
    if (x < -746)
        return 0;

    double doublings = roundEven(x * 1.44269504088896340736LF);
    precise double rest = x - doublings * LN2_HIGH - doublings * LN2_LOW;
    return double_scale(1 + exp_series(rest), int(doublings));
}

double double_expm1(double x) {
    return abs(x) < 0.7 ? exp_series(x) : double_exp(x) - 1;
}

/* The sum of s^(2k+1) / (2k+1), alternating if `sign` is -1: atanh or atan, for |s| up to 0.42. */
double odd_series(double s, double sign) {
    double sum = 0;
    for (int power = 43; power > 1; power -= 2)
        sum = (sum + 1.0LF / power) * (sign * s * s);
    return s + s * sum;
}

double double_log(double x) {
    if (x <= 0 || !double_is_finite(x))
        return x == 0 ? -DOUBLE_INFINITY : x < 0 ? DOUBLE_NAN : x;

    uvec2 significand = double_significand(x);
    int top = long_top_bit(significand);
    int exponent = max(biased_exponent(x), 1) - 1075 + top;
    double fraction = double_scale(long_to_double(U64, significand), -top);
    if (fraction > 1.41421356) {
        fraction *= 0.5;
        exponent++;
    }
    precise double small = 2 * odd_series((fraction - 1) / (fraction + 1), 1) + exponent * LN2_LOW;
    precise double sum = exponent * LN2_HIGH + small;
    return sum;
}

double double_log1p(double x) {
    return abs(x) < 0.5 ? 2 * odd_series(x / (2 + x), 1) : double_log(1 + x);
}

/* sin(x + quarter_turns * pi / 2). The parts of pi / 2 have 23 bits, so that their products with
 * the count of quarter turns are exact for |x| up to about 10^9. */
double double_shifted_sine(double x, int quarter_turns) {
    if (!double_is_finite(x))
        return DOUBLE_NAN;

    double turns = roundEven(x * 0.63661977236758134308LF);
    precise double r = x - turns * 1.57079625129699707e+00LF;
    r = r - turns * 7.54978941586159635e-08LF;
    r = r - turns * 5.39030252995776477e-15LF;
    r = r - turns * 3.28200354287350047e-22LF;
    r = clamp(r, -1, 1);

    int quadrant = int(turns - 4 * floor(turns * 0.25)) + quarter_turns;
    int odd = 1 - (quadrant & 1);
    double sum = 1;
    for (int power = 20 + odd; power > 1; power -= 2)
        sum = 1 - sum * (r * r) / (power * (power - 1));
    sum *= odd == 1 ? r : 1;
    return (quadrant & 2) == 0 ? sum : -sum;
}

double double_atan(double x) {
    double a = abs(x);
    double base = a > 2.41421356 ? HALF_PI : a > 0.41421356 ? HALF_PI / 2 : 0;
    double t = a > 2.41421356 ? -1 / a : a > 0.41421356 ? (a - 1) / (a + 1) : a;
    return double_with_sign_of(base + odd_series(t, -1), x);
}

double double_tanh(double x) {
    double decay = double_expm1(-2 * abs(x));
    return double_with_sign_of(abs(decay) / (2 + decay), x);
}

/* 2 / sqrt(pi) * exp(-x^2) * (x + 2x^3 / 3 + 4x^5 / 15 + ...), whose terms do not cancel. */
double double_erf(double x) {
    if (abs(x) > 6)
        return double_with_sign_of(1, x);

    double square = x * x, sum = 1;
    for (int divisor = 221; divisor > 1; divisor -= 2)
        sum = 1 + sum * (2 * square) / divisor;
    return 1.12837916709551257390LF * x * sum * double_exp(-square);
}

/* As C's pow(). Small whole exponents are multiplied out, so that exact results stay exact. */
double double_power(double x, double y) {
    bool whole = floor(y) == y;
    if (y == 0 || x == 1)
        return 1;
    if (x < 0 && double_is_finite(x) && !whole)
        return DOUBLE_NAN;

    double result = 1;
    if (whole && abs(y) <= 64) {
        double square = y < 0 ? 1 / abs(x) : abs(x);
        for (int bits = int(abs(y)); bits != 0; bits >>= 1, square *= square)
            result *= (bits & 1) != 0 ? square : 1;
    } else if (x != -1) {
        result = double_exp(y * double_log(abs(x)));
    }
    bool odd = whole && floor(y * 0.5) != y * 0.5;
    return odd ? double_with_sign_of(result, x) : result;
}

/* As C's fmod(), and as exact: long division of the significands. */
double double_remainder(double x, double y) {
    if (y == 0 || !double_is_finite(x) || double_is_nan(y))
        return DOUBLE_NAN;
    if (abs(x) < abs(y))
        return x;

    uvec2 divisor = double_significand(y), rest;
    int exponent = max(biased_exponent(y), 1);
    long_divide(double_significand(x), divisor, rest);
    for (int gap = max(biased_exponent(x), 1) - exponent; gap > 0; gap--) {
        rest = long_shift_left(rest, 1);
        if (!long_less(U64, rest, divisor))
            rest = long_subtract(rest, divisor);
    }
    return double_with_sign_of(double_scale(long_to_double(U64, rest), exponent - 1075), x);
}
