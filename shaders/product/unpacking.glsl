/* A right operand of 2, 4 or 8 bits a weight, as kernels/quantised_product.h describes it. Its
 * `right_pitch` counts words. */
const uint BLOCK_SHIFT = RIGHT_FORMAT >> RIGHT_BLOCK_SHIFT_AT;
const bool HAS_ZERO_POINTS = (RIGHT_FORMAT & RIGHT_ZERO_POINTS) != 0u;
const bool TABLED = (RIGHT_FORMAT & RIGHT_TABLED) != 0u;

/* The word that holds weight k of a column. */
uint word_of(uint column, uint k) {
    return column * p.right_pitch + k / 4 * BITS / 8;
}

/* The scale and the zero point of weight k's block. */
vec2 load_block(uint column, uint k) {
    uint at = column * ((p.channels - 1 >> BLOCK_SHIFT) + 1) + (k >> BLOCK_SHIFT);
    float zero = float(1u << BITS >> 1);
    if (HAS_ZERO_POINTS)
        zero = TYPE_4 == U8 ? float(load_4(at).x) : uintBitsToFloat(load_4(at).x);
    return vec2(uintBitsToFloat(load_3(at).x), zero);
}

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
    vec4 raised = as_floats(uvec4(word) >> (places & 16u) & uvec4((1u << BITS) - 1) << places % 16 | exponents);
    if (!HAS_ZERO_POINTS || TYPE_4 == U8)
        return raised - (as_floats(exponents) + zero);
    precise vec4 codes = raised - as_floats(exponents);
    return codes - zero;
}

/* For tiles: the bits of `count` weights, 4 or 8, and their block. Zero weights unless `wanted`. */
uvec4 load_codes(uint column, uint k, uint count, bool wanted) {
    uvec4 loaded = uvec4(0);
    if (wanted) {
        loaded.xy = count * BITS > 32 ? pairs_2[word_of(column, k) / 2] : uvec2(words_2[word_of(column, k)]);
        loaded.zw = floatBitsToUint(load_block(column, k));
    }
    return loaded;
}

/* Whether a block's weights do. */
bool misfits_halves(float scale) {
    float reach = abs(scale) * (TABLED ? 1 : float(1u << BITS));
    return reach >= HALF_OVERFLOW || (TYPE_3 == F32 && reach > 0 && reach < HALF_UNDERFLOW);
}

/* The vector for what load_codes() gave: four floats, or eight halves. */
uvec4 unpack_vector(uvec4 loaded, uint k, uint count) {
    vec2 block = uintBitsToFloat(loaded.zw);
    uint word = loaded.x >> k * BITS % 32;
    vec4 low = unpack_four(word, 0, block.y) * block.x;
    if (count == 4)
        return from_floats(low);

    if (misfits_halves(block.x))
        mark_operands();
    vec4 high = BITS == 8 ? unpack_four(loaded.y, 0, block.y) : unpack_four(word, 4, block.y);
    return uvec4(pack_halves(low), pack_halves(high * block.x));
}
