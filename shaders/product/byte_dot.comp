#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: dot */

/* Products of bytes with the instruction that multiplies and adds four pairs at once. */
#include "shaders/product/byte_parts.glsl"

uvec4 as_shared(uvec4 bytes) {
    return bytes;
}

void multiply_words(uint sum, uint left, uvec4 right) {
    UNROLL(column, 4)
        totals[sum][column] += DOT_OF_BYTES(left, right[column]);
}

void carry(bool last) {}

void main() {
    make_tile();
}
