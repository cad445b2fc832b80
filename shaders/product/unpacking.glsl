/* A right operand of 2, 4 or 8 bits a weight, as kernels/quantised_product.h describes it. Its
 * `right_pitch` counts words. */
const uint BLOCK_SHIFT = RIGHT_FORMAT >> RIGHT_BLOCK_SHIFT_AT;
const bool HAS_ZERO_POINTS = (RIGHT_FORMAT & RIGHT_ZERO_POINTS) != 0u;
const bool TABLED = (RIGHT_FORMAT & RIGHT_TABLED) != 0u;

/* The word that holds weight k of a column. */
uint word_of(uint column, uint k) {
    return column * p.right_pitch + k / 4 * BITS / 8;
}

#ifdef HAVE_NARROW_STORAGE
/* clang-format off */
layout(binding = 3) readonly buffer Shorts3 { uint16_t shorts_3[]; };
layout(binding = 4) readonly buffer Bytes4 { uint8_t bytes_4[]; };
/* clang-format on */
#define SCALE_BITS(at) (TYPE_3 == F16 ? uint(shorts_3[at]) : load_3(at).x)
#define ZERO_BITS(at) (TYPE_4 == U8 ? uint(bytes_4[at]) : load_4(at).x)
#define SCALE_IS_HALF (TYPE_3 == F16)
#else
#define SCALE_BITS(at) load_3(at).x
#define ZERO_BITS(at) load_4(at).x
#define SCALE_IS_HALF false
#endif

/* The scale and the zero point of weight k's block, as they are stored: converting them would wait
 * for the load. */
uvec2 load_block(uint column, uint k) {
    uint at = column * ((p.channels - 1 >> BLOCK_SHIFT) + 1) + (k >> BLOCK_SHIFT);
    return uvec2(SCALE_BITS(at), HAS_ZERO_POINTS ? ZERO_BITS(at) : 0);
}

float scale_of(uvec2 block) {
    return SCALE_IS_HALF ? unpackHalf2x16(block.x).x : uintBitsToFloat(block.x);
}

float zero_of(uvec2 block) {
    if (!HAS_ZERO_POINTS)
        return float(1u << BITS >> 1);
    return TYPE_4 == U8 ? float(block.y) : uintBitsToFloat(block.y);
}

/* The same number, which the driver then keeps in a register: an instruction that masks and sets
 * bits at once has room for only one constant. Dispatches are one workgroup deep. */
#define IN_REGISTER(bits) ((bits) + gl_WorkGroupID.z)

/* Four weights of a word from number `first` on, but for their scale.
 *
 * Converting an integer is slow on most GPUs. So each field stays where it is, and gets the exponent
 * at which its lowest bit is worth 1. */
vec4 unpack_four(uint word, uint first, float zero) {
    uvec4 places = (first + uvec4(0, 1, 2, 3)) * BITS;
    if (TABLED) {
        uvec4 codes = uvec4(word) >> (places ^ 4u) & 15u;
        return as_floats(uvec4(words_4[codes.x], words_4[codes.y], words_4[codes.z], words_4[codes.w]));
    }
    uvec4 exponents = 150 - places % 16 << 23;
    vec4 raised = as_floats(uvec4(word) >> (places & 16u) & uvec4((1u << BITS) - 1) << places % 16 | IN_REGISTER(exponents));
    if (!HAS_ZERO_POINTS || TYPE_4 == U8)
        return raised - (as_floats(exponents) + zero);
    precise vec4 codes = raised - as_floats(exponents);
    return codes - zero;
}

#ifdef UNPACKS_TO_HALVES
/* Weight number `which` of each half of a word, made as above but in fp16 arithmetic, for a whole zero
 * point. The scale is that of the whole range of codes, since a step's may be too small for a half. */
f16vec2 unpack_pair(uint word, uint which, uvec2 block) {
    float range = float(1u << BITS);
    uint place = which * BITS, exponent = 25 - BITS - place % 8 << 10;
    uint raised = word >> (place & 8u) & ((1u << BITS) - 1 << place % 8) * 0x10001u | IN_REGISTER(exponent * 0x10001u);
    precise f16vec2 codes = unpackFloat2x16(raised) - float16_t((float(1024 >> place % 8) + zero_of(block)) / range);
    return codes * float16_t(scale_of(block) * range);
}

uvec4 unpack_nibbles(uint word, uvec2 block) {
    f16vec2 pairs[4];
    UNROLL(i, 4)
        pairs[i] = unpack_pair(word, i, block);
    uvec4 vector;
    UNROLL(i, 4)
        vector[i] = packFloat2x16(f16vec2(pairs[i % 2 * 2][i / 2], pairs[i % 2 * 2 + 1][i / 2]));
    return vector;
}
#endif

/* For tiles: the bits of `count` weights, 4 or 8, and their block. Zero weights unless `wanted`. */
uvec4 load_codes(uint column, uint k, uint count, bool wanted) {
    uvec4 loaded = uvec4(0);
    if (wanted) {
        loaded.xy = count * BITS > 32 ? pairs_2[word_of(column, k) / 2] : uvec2(words_2[word_of(column, k)]);
        loaded.zw = load_block(column, k);
    }
    return loaded;
}

/* Of the blocks that this thread has made halves of: the largest scale's bits, and the smallest's less
 * one, so that zero does not count. */
uint largest_scale = 0, smallest_scale = ~0u;

void note_scale(float scale) {
    largest_scale = max(largest_scale, floatBitsToUint(abs(scale)));
    smallest_scale = min(smallest_scale, floatBitsToUint(abs(scale)) - 1);
}

void check_scales() {
    float range = TABLED ? 1 : float(1u << BITS);
    if (largest_scale >= floatBitsToUint(HALF_OVERFLOW / range) ||
        (TYPE_3 == F32 && smallest_scale < floatBitsToUint(HALF_UNDERFLOW / range)))
        mark_operands();
}

/* The vector for what load_codes() gave: four floats, or eight halves. */
uvec4 unpack_vector(uvec4 loaded, uint k, uint count) {
    float scale = scale_of(loaded.zw), zero = zero_of(loaded.zw);
    uint word = loaded.x >> k * BITS % 32;
    vec4 low = unpack_four(word, 0, zero) * scale;
    if (count == 4)
        return from_floats(low);

    note_scale(scale);
#ifdef UNPACKS_TO_HALVES
    if (BITS == 4 && !TABLED && (!HAS_ZERO_POINTS || TYPE_4 == U8))
        return unpack_nibbles(word, loaded.zw);
#endif
    vec4 high = BITS == 8 ? unpack_four(loaded.y, 0, zero) : unpack_four(word, 4, zero);
    return uvec4(pack_halves(low), pack_halves(high * scale));
}
