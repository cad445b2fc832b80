/* Finds the elements of a product's two operands. */
#include "shaders/product/parameters.h"
#define PARAMETERS product_parameters
#define BAKED_PARAMETERS \
    product_parameters(BAKED_PICTURE, LANES_OF(vector5), LANES_OF(vector6), LANES_OF(vector7), \
                       LANES_OF(vector8), vector9, vector10, vector11)

#include "shaders/include/kernel.glsl"

KERNEL_CONSTANT(PRODUCT_CHUNK) uint CHUNK = 4;
KERNEL_CONSTANT(PRODUCT_WINDOWED) bool WINDOWED = false;
KERNEL_CONSTANT(PRODUCT_EDGES) uint EDGES = EDGES_NONE;
KERNEL_CONSTANT(PRODUCT_RAGGED_CHANNELS) bool RAGGED_CHANNELS = false;
KERNEL_CONSTANT(PRODUCT_BATCHED) bool BATCHED = true;
KERNEL_CONSTANT(PRODUCT_RIGHT_FORMAT) uint RIGHT_FORMAT = 0;

const bool BLOCKED = (RIGHT_FORMAT & RIGHT_BLOCKED) != 0u;
const bool PAIRED = (RIGHT_FORMAT & RIGHT_PAIRED) != 0u;
const uint BITS = RIGHT_FORMAT >> RIGHT_BITS_AT & 255u;
const bool UNPACKS = BITS != 0u;

/* Where each operand's batch starts. */
uvec2 batch_start(uint batch) {
    uvec2 start = uvec2(p.left.offset, p.right_offset);
    UNROLL(axis, PRODUCT_BATCH_AXES) {
        if (BATCHED && p.batch_dims[axis] > 1) {
            start += batch % p.batch_dims[axis] *
                     uvec2(p.left_batch_pitches[axis], p.right_batch_pitches[axis]);
            batch /= p.batch_dims[axis];
        }
    }
    return start;
}

/* The columns of a paired product are taken from the two halves in turns, `run` at a time. */
uint paired_column(uint column, uint run) {
    return column / (2 * run) * run + column % run + column / run % 2 * (p.columns / 2);
}

/* The second sums take the place of the program's first operand. */
void finish_pair(item it, vec4 first, vec4 second) {
    it.operands[SLOTS - 1][0] = from_floats(second);
    finish_floats(it, first, first);
}

/* Where a column's weights start, in a batch that begins at `start`. Packed ones go by the column. */
uint weights_start(uint start, uint column) {
    uint in_block = BLOCKED ? column % BLOCK_COLUMNS : 0;
    return UNPACKS ? column : start + (column - in_block) * p.right_pitch + in_block * (BLOCK_DEPTH / CHUNK);
}

/* How many elements from that start the right operand has k. */
uint right_depth(uint k) {
    return BLOCKED ? k / BLOCK_DEPTH * BLOCK_DEPTH * BLOCK_COLUMNS + k % BLOCK_DEPTH : k;
}

/* A row of the left operand: its window's corner, which may be off the picture. */
struct window {
    uint start;
    ivec2 corner;
};

uint pixel_offset(ivec2 at) {
    return uint(at.y) * p.left.row_pitch + uint(at.x) * p.left.pixel_pitch;
}

window window_at(uint start, uint image, uvec2 pixel) {
    ivec2 corner = ivec2(pixel * uvec2(p.left.stride_x, p.left.stride_y) - uvec2(p.left.left, p.left.top));
    return window(start + image * p.left.image_pitch + pixel_offset(corner), corner);
}

window window_of(uint start, uint row) {
    if (!WINDOWED)
        return window(start + row * p.left.pixel_pitch, ivec2(0));
    uint line = fast_quotient(row, p.left.out_width, p.per_out_width);
    uint image = fast_quotient(line, p.left.out_height, p.per_out_height);
    return window_at(start, image, uvec2(row - line * p.left.out_width, line - image * p.left.out_height));
}

/* A position along the sum: the same for every row. */
struct tap {
    uint offset, channel;
    ivec2 shift;
};

tap tap_of(uint k) {
    if (!WINDOWED)
        return tap(k / CHUNK, k, ivec2(0));
    uint index = fast_quotient(k, p.padded_channels, p.per_channels);
    uint y = fast_quotient(index, p.left.window_width, p.per_window_width);
    uint channel = k - index * p.padded_channels;
    ivec2 shift = ivec2((index - y * p.left.window_width) * p.left.dilation_x, y * p.left.dilation_y);
    return tap(pixel_offset(shift) + channel / CHUNK, channel, shift);
}

/* Returns what the tap lands on, and for the picture the chunk to load. */
uint locate(window w, tap t, out uint chunk) {
    ivec2 at = w.corner + t.shift, moved = at;
    uint landing = land(p.left, EDGES & EDGES_KIND, moved);
    if (EDGES > EDGES_KIND)
        moved = stored_pixel(EDGES, moved);
    chunk = w.start + t.offset + (EDGES >= EDGES_BORDER ? pixel_offset(moved - at) : 0);
    return landing;
}

/* A chunk of four, or zeros unless it is `wanted`. Halves stay packed: converting them would wait for
 * the load. */
uvec4 load_four(window w, tap t, bool wanted) {
    uint chunk, landing = locate(w, t, chunk);
    uint fill = TYPE_1 == F16 ? packHalf2x16(vec2(uintBitsToFloat(p.fill))) : p.fill;
    uvec4 value = uvec4(wanted && landing == LANDS_ON_FILL ? fill : 0);
    if (wanted && landing == LANDS_ON_PICTURE)
        value = TYPE_1 == F16 ? pairs_1[chunk].xyxy : quads_1[chunk];
    return value;
}

vec4 widen_four(uint type, uvec4 loaded) {
    return type == F16 ? unpack_halves(loaded.xy) : as_floats(loaded);
}

/* Signed ones. A float from 2^23 on counts in steps of 1, and converting is slow on most GPUs. */
vec4 bytes_as_floats(uint word) {
    return as_floats(uvec4(word ^ 0x80808080u) >> uvec4(0, 8, 16, 24) & 0xffu | 0x4b000000u) - (8388608.0 + 128);
}

/* Of four channels from `first` on. What lies past the last may be anything. */
vec4 real_channels(vec4 value, uint first) {
    if (!RAGGED_CHANNELS)
        return value;
    return mix(vec4(0), value, lessThan(first + uvec4(0, 1, 2, 3), uvec4(p.channels)));
}

#ifdef HAS_LOADERS
#include "shaders/product/loader.glsl"
#endif
