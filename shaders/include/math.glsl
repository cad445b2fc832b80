/* Functions of floats. Vulkan allows its own to be far off in relative terms near zero, and leaves
 * them undefined outside narrow ranges, so these mend both. */

vec4 select_where(bvec4 condition, vec4 then, vec4 otherwise) {
    return mix(otherwise, then, condition);
}

/* Unlike isnan(), this survives drivers that assume there are none. */
bvec4 is_nan(vec4 x) {
    return greaterThan(from_floats(x) & 0x7fffffffu, uvec4(0x7f800000u));
}

vec4 with_sign_of(vec4 magnitude, vec4 x) {
    return as_floats(from_floats(magnitude) ^ from_floats(x) & 0x80000000u);
}

bvec4 either(bvec4 x, bvec4 y) {
    return mix(x, bvec4(true), y);
}

/* NaN if either is. */
vec4 minimum(vec4 x, vec4 y) {
    return select_where(either(is_nan(y), lessThan(y, x)), y, x);
}

vec4 maximum(vec4 x, vec4 y) {
    return select_where(either(is_nan(y), lessThan(x, y)), y, x);
}

/* Drivers drop a conversion that is undone at once. They cannot know that dispatches are one
 * workgroup deep. */
vec4 round_to_halves(vec4 x) {
    return unpack_halves(pack_halves(x) ^ gl_WorkGroupID.z);
}

/* Mesa 26.1 takes x - x for zero even when it is told to keep infinities. */
vec4 difference_of(vec4 x, vec4 y) {
    precise vec4 difference = x - y;
    return difference;
}

vec4 safe_sqrt(vec4 x) {
    return select_where(lessThan(x, vec4(0)), vec4(NOT_A_NUMBER), sqrt(x));
}

/* Vulkan lets a quotient be 2.5 units off, which moves ties when it is rounded to an integer. The
 * halves of two significands multiply exactly, and so give the remainder that corrects it. A divisor
 * above 2^126 is scaled down first, or its reciprocal could be flushed to zero. */
vec4 exact_quotient(vec4 x, vec4 y) {
    vec4 scale = select_where(greaterThan(abs(y), vec4(8e37)), vec4(0.25), vec4(1));
    x *= scale;
    y *= scale;
    precise vec4 q = x / y;
    vec4 q_high = as_floats(from_floats(q) & 0xfffff000u);
    vec4 y_high = as_floats(from_floats(y) & 0xfffff000u);
    precise vec4 q_low = q - q_high, y_low = y - y_high;
    precise vec4 rest = x - q_high * y_high - q_high * y_low - q_low * y_high - q_low * y_low;
    precise vec4 corrected = q + rest / y;
    return select_where(is_nan(corrected), q, corrected);
}

vec4 exp_minus_1(vec4 x) {
    vec4 series = 1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040));
    series = x + x * x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * series)));
    return select_where(lessThan(abs(x), vec4(0.35)), series, exp(x) - 1);
}

/* log((1 + s) / (1 - s)), for |s| up to 0.2. */
vec4 log_of_ratio(vec4 s) {
    vec4 z = s * s;
    return 2 * s * (1 + z * (1.0 / 3 + z * (0.2 + z * (1.0 / 7 + z * (1.0 / 9)))));
}

vec4 safe_log(vec4 x) {
    vec4 result = select_where(lessThan(abs(x - 1), vec4(0.33)), log_of_ratio((x - 1) / (x + 1)),
                               log(x));
    result = select_where(equal(x, vec4(0)), vec4(-INFINITY), result);
    return select_where(lessThan(x, vec4(0)), vec4(NOT_A_NUMBER), result);
}

vec4 log_1_plus(vec4 x) {
    return select_where(lessThan(abs(x), vec4(0.33)), log_of_ratio(x / (2 + x)), safe_log(1 + x));
}

/* For |x| from 2^13 on: the nearest count of quarter turns, modulo 4, and the angle that is left.
 * As Payne and Hanek showed, only a window of the bits of 2 / pi matters; the rest give whole turns
 * or nothing. */
float reduce_large_angle(float x, out int turns) {
    const uint two_over_pi[8] = uint[](0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u,
                                       0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    uint bits = floatBitsToUint(abs(x));
    uint first = (bits >> 23) - 120;
    /* An index that varies would move the table to scratch memory. */
    uvec4 words = uvec4(two_over_pi[0], two_over_pi[1], two_over_pi[2], two_over_pi[3]);
    UNROLL(i, 4)
        words = first / 32 > i ? uvec4(words.yzw, two_over_pi[4 + i]) : words;
    uvec3 window = words.xyz << first % 32 | words.yzw >> 1 >> 31 - first % 32, high, low;
    umulExtended(window, uvec3(bits & 0x7fffffu | 0x800000u), high, low);

    uint lower = low.y + high.z;
    uint upper = low.x + high.y + uint(lower < high.z);
    float rest = float(int(upper << 2 | lower >> 30)) + float(lower << 2) / 4294967296.0;
    turns = int(upper + (1u << 29) >> 30) * (x < 0 ? -1 : 1);
    return bits < 0x7f800000u ? sign(x) * rest * (1.57079632679 / 4294967296.0) : NOT_A_NUMBER;
}

/* sin(x + quarter_turns * pi / 2). Pi / 2 is taken in four parts, whose products with the count of
 * quarter turns are exact for |x| below 2^13. Drivers regroup fma(), even in a precise
 * expression, so there is none here. */
vec4 shifted_sine(vec4 x, int quarter_turns) {
    vec4 turns = roundEven(x * 0.63661977236758134);
    precise vec4 r = x - turns * 1.5703125;
    r = r - turns * 4.837512969970703125e-4;
    r = r - turns * 7.549533620476723e-8;
    r = r - turns * 2.5633440682570896e-12;

    ivec4 quadrant = ivec4(turns);
    UNROLL(lane, 4) {
        if (abs(x[lane]) >= 8192)
            r[lane] = reduce_large_angle(x[lane], quadrant[lane]);
    }
    quadrant += quarter_turns;

    vec4 z = r * r;
    vec4 sine = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
    vec4 cosine = 1 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320))));
    vec4 result = select_where(equal(quadrant & 1, ivec4(0)), sine, cosine);
    return select_where(equal(quadrant & 2, ivec4(0)), result, -result);
}

vec4 arc_tangent(vec4 x) {
    vec4 a = abs(x);
    bvec4 steep = greaterThan(a, vec4(2.41421356));
    bvec4 middle = greaterThan(a, vec4(0.41421356));
    vec4 t = select_where(steep, -1 / a, select_where(middle, (a - 1) / (a + 1), a));
    vec4 base = select_where(steep, vec4(1.57079632679), vec4(middle) * 0.78539816340);
    vec4 z = t * t;
    vec4 series = 1.0 / 9 + z * (-1.0 / 11 + z * (1.0 / 13 + z * (-1.0 / 15)));
    series = t + t * z * (-1.0 / 3 + z * (0.2 + z * (-1.0 / 7 + z * series)));
    return with_sign_of(base + series, x);
}

vec4 hyperbolic_tangent(vec4 x) {
    vec4 z = x * x;
    vec4 series = x + x * z * (-1.0 / 3 + z * (2.0 / 15 + z * (-17.0 / 315 + z * (62.0 / 2835))));
    vec4 decay = exp(-2 * abs(x));
    return select_where(lessThan(abs(x), vec4(0.3)), series,
                        with_sign_of((1 - decay) / (1 + decay), x));
}

/* The Taylor series near zero; beyond it, formula 7.1.26 of Abramowitz and Stegun. */
vec4 error_function(vec4 x) {
    vec4 z = x * x;
    vec4 series = 1.1283791671 * x * (1 + z * (-1.0 / 3 + z * (0.1 + z * (-1.0 / 42))));
    vec4 t = 1 / (1 + 0.3275911 * abs(x));
    vec4 tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    tail = t * (0.254829592 + t * (-0.284496736 + t * tail)) * exp(-z);
    return select_where(lessThan(abs(x), vec4(0.25)), series, with_sign_of(1 - tail, x));
}

/* Its logarithm is a polynomial, fitted for an absolute error of 2e-8, which falls without end. */
vec4 complementary_error_function(vec4 x) {
    vec4 a = abs(x);
    vec4 exponent = -7.745688e-4 + a * (-1.4894855e-3 + a * (4.4552347e-4 + a * -4.5360834e-5));
    exponent = a * (-1.6279086 + a * (-0.9184164 + a * (-0.14848159 + a * (0.028253637 + a * exponent))));
    vec4 tail = exp2(exponent);
    return select_where(lessThan(x, vec4(0)), 2 - tail, tail);
}

vec4 sigmoid(vec4 x) {
    return 1 / (1 + exp(-x));
}

/* As C's pow(). */
vec4 power(vec4 x, vec4 y) {
    vec4 result = exp(y * safe_log(abs(x)));
    result = select_where(equal(abs(x), vec4(1)), vec4(1), result);
    bvec4 odd = equal(fract(y * 0.5), vec4(0.5));
    result = select_where(odd, with_sign_of(result, x), result);
    vec4 of_negative = select_where(equal(floor(y), y), result, vec4(NOT_A_NUMBER));
    of_negative = select_where(equal(x, vec4(-INFINITY)), result, of_negative);
    result = select_where(lessThan(x, vec4(0)), of_negative, result);
    return select_where(equal(y, vec4(0)), vec4(1), result);
}

/* As C's fmod(), and as exact: long division of the significands, eight bits a turn. */
float float_remainder(float x, float y) {
    uint a = floatBitsToUint(abs(x)), b = floatBitsToUint(abs(y));
    if (b == 0 || a >= 0x7f800000u || b > 0x7f800000u)
        return NOT_A_NUMBER;
    if (a < b)
        return x;

    uint divisor = b & 0x7fffffu | min(b >> 23, 1u) << 23;
    uint rest = (a & 0x7fffffu | min(a >> 23, 1u) << 23) % divisor;
    int exponent = max(int(b >> 23), 1);
    for (int gap = max(int(a >> 23), 1) - exponent; gap > 0; gap -= 8)
        rest = (rest << min(gap, 8)) % divisor;
    float magnitude = ldexp(float(rest) / 8388608, exponent - 127);
    return x < 0 ? -magnitude : magnitude;
}
