/* What the products of bytes share: loading, and the zero points.
 *
 * Matrix units multiply only bytes of one kind, so an unsigned byte has its top bit flipped, which
 * makes it signed and 128 less, and its zero point moves with it. The zero points come last:
 *
 *     sum (a - x)(b - y) = sum ab - x * sum b - y * (sum a - depth * x)
 *
 * Each thread adds up the bytes that it loads, for the sums of the lines: the tile's rows, and then
 * its columns. Everything wraps around at 32 bits, as the result does.
 *
 * A vector of a tile holds VECTOR_ELEMENTS bytes, in its first words. */
#include "shaders/product/bytes.h"

layout(constant_id = CONSTANT_KERNEL + BYTES_VECTOR_ELEMENTS) const uint VECTOR_ELEMENTS = 4;
layout(constant_id = CONSTANT_KERNEL + BYTES_FLAGS) const uint FLAGS = 0;
const uint VECTOR_WORDS = VECTOR_ELEMENTS / 4;
const bool LEFT_OFF_CENTRE = (FLAGS & BYTES_LEFT_OFF_CENTRE) != 0u;
const bool RIGHT_OFF_CENTRE = (FLAGS & BYTES_RIGHT_OFF_CENTRE) != 0u;

#ifdef HAVE_INTEGER_DOT
/* OpSDot on packed bytes, spelt out because few versions of glslang know the GLSL extension. */
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(uint x, uint y, spirv_literal int format);
#define DOT_OF_BYTES(x, y) uint(packed_dot(x, y, 0))
#endif

uvec4 take_vector(uint load, uvec4 vector, bool left);
#define TAKE_VECTOR(ring, load, vector, left) take_vector(load, vector, left)
#define NO_WIDE_STEPS
#include "shaders/product/tile.glsl"

shared uint line_sums[TILE_ROWS + TILE_COLUMNS];
uint loaded_sums[LEFT_LOADS + RIGHT_LOADS];

/* Four bytes that stand for zero. */
uint centre_of(bool left) {
    return (left ? TYPE_1 : TYPE_2) == U8 ? 0x80808080u : 0;
}

uvec4 load_bytes(uint start, uint k, bool wanted, bool left) {
    uvec4 value = uvec4(centre_of(left));
    uint at = start + k / CHUNK;
    if (CHUNK == 16) {
        if (wanted)
            value = left ? quads_1[at] : quads_2[at];
        return value;
    }
    UNROLL(word, VECTOR_WORDS) {
        if (wanted && (word == 0 || k + 4 * word < p.depth))
            value[word] = left ? words_1[at + word] : words_2[at + word];
    }
    return value;
}

uvec4 load_left(window w, uint k, bool wanted) {
    return load_bytes(w.start, k, wanted, true);
}

uvec4 load_right(uint start, uint k, bool wanted) {
    return load_bytes(start, k, wanted, false);
}

uvec4 without_padding(uvec4 vector, uint k, bool left) {
    ivec4 bytes = clamp(int(p.channels - k) - ivec4(0, 4, 8, 12), 0, 4);
    uvec4 padding = uvec4(~0u) << 4 * bytes << 4 * bytes;
    return vector & ~padding | centre_of(left) & padding;
}

uint sum_of_bytes(uint word) {
#ifdef HAVE_INTEGER_DOT
    return DOT_OF_BYTES(word, 0x01010101u);
#else
    word ^= 0x80808080u;
    uint pairs = (word & 0x00ff00ffu) + (word >> 8 & 0x00ff00ffu);
    return (pairs & 0xffffu) + (pairs >> 16) - 4 * 128;
#endif
}

uvec4 take_vector(uint load, uvec4 vector, bool left) {
    vector ^= centre_of(left);
    if (left ? RIGHT_OFF_CENTRE : LEFT_OFF_CENTRE) {
        UNROLL(word, VECTOR_WORDS)
            loaded_sums[left ? load : LEFT_LOADS + load] += sum_of_bytes(vector[word]);
    }
    return vector;
}

void start_line_sums() {
    UNROLL(i, LEFT_LOADS + RIGHT_LOADS)
        loaded_sums[i] = 0;
    UNROLL(i, (TILE_ROWS + TILE_COLUMNS + THREADS - 1) / THREADS) {
        uint line = i * THREADS + gl_LocalInvocationID.x;
        if (line < TILE_ROWS + TILE_COLUMNS)
            line_sums[line] = 0;
    }
}

/* Ends with a barrier. */
void finish_line_sums() {
    UNROLL(i, LEFT_LOADS) {
        if (RIGHT_OFF_CENTRE && loads(i, TILE_ROWS))
            atomicAdd(line_sums[loaded_row(i)], loaded_sums[i]);
    }
    UNROLL(i, RIGHT_LOADS) {
        if (LEFT_OFF_CENTRE && loads(i, TILE_COLUMNS))
            atomicAdd(line_sums[TILE_ROWS + loaded_row(i)], loaded_sums[LEFT_LOADS + i]);
    }
    barrier();
}

/* The zero points have tracks, and travel in the item like the program's operands. */
void fetch_with_zeros(inout item it) {
    fetch_operands(it);
    if (LEFT_OFF_CENTRE)
        load_lanes_3(it.at[BYTES_LEFT_ZEROS_SLOT], column_stride(BYTES_LEFT_ZEROS_SLOT),
                     it.operands[BYTES_LEFT_ZEROS_SLOT]);
    if (RIGHT_OFF_CENTRE)
        load_lanes_4(it.at[BYTES_RIGHT_ZEROS_SLOT], column_stride(BYTES_RIGHT_ZEROS_SLOT),
                     it.operands[BYTES_RIGHT_ZEROS_SLOT]);
}

/* Finishes the sums of products at this place in the tile. */
void finish_sums(item it, uint row, uint column, uvec4 packs[2]) {
    UNROLL(pack, PACKS) {
        uvec4 x = uvec4(0);
        if (LEFT_OFF_CENTRE) {
            uint at = TILE_ROWS + column + 4 * pack;
            x = it.operands[BYTES_LEFT_ZEROS_SLOT][pack] - (centre_of(true) & 0xffu);
            packs[pack] -= x * uvec4(line_sums[at], line_sums[at + 1], line_sums[at + 2], line_sums[at + 3]);
        }
        if (RIGHT_OFF_CENTRE) {
            uvec4 y = it.operands[BYTES_RIGHT_ZEROS_SLOT][pack] - (centre_of(false) & 0xffu);
            packs[pack] -= y * (line_sums[row] - p.channels * x);
        }
    }
    finish(it, packs);
}
