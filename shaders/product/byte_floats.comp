#version 460
#extension GL_GOOGLE_include_directive : require

/* Products of bytes for any device. Many multiply integers at a fraction of the rate of floats, so
 * bytes become floats in shared memory, and the sums become integers before they could be rounded. */
#include "shaders/product/byte_parts.glsl"

const bool DEEP = (FLAGS & BYTES_DEEP) != 0u;

vec4 sums[SUMS];
uint summed_depth;

uvec4 as_shared(uvec4 bytes) {
    return from_floats(vec4(ivec4(unpack_1_byte(I8, bytes.x))));
}

void multiply_words(uint sum, uint left, uvec4 right) {
    sums[sum] += uintBitsToFloat(left) * as_floats(right);
}

void clear_sums() {
    UNROLL(i, SUMS)
        sums[i] = vec4(0);
    summed_depth = 0;
}

void carry(bool last) {
    summed_depth += TILE_DEPTH;
    if (!last && (!DEEP || summed_depth + TILE_DEPTH <= BYTES_FLOAT_DEPTH))
        return;
    UNROLL(i, SUMS)
        totals[i] += uvec4(ivec4(sums[i]));
    clear_sums();
}

void main() {
    clear_sums();
    make_tile();
}
