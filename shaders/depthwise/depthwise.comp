#version 460
#extension GL_GOOGLE_include_directive : require

/* Convolution of each channel by itself. The input is channels-last, and the weights are
 * [taps][channels]. A thread makes LANES channels of a small block of pixels, and loads each input
 * pixel once for all of them. Neighbouring threads take neighbouring channels. */
#include "shaders/depthwise/parameters.h"
#define PARAMETERS depthwise_parameters
#define BAKED_PARAMETERS depthwise_parameters(BAKED_PICTURE, LANES_OF(vector5))
#define NO_WIDE_STEPS
#define HAS_LOADERS
#include "shaders/include/kernel.glsl"

KERNEL_CONSTANT(DEPTHWISE_EDGES) uint EDGES = EDGES_NONE;
KERNEL_CONSTANT(DEPTHWISE_WINDOW_WIDTH) uint WINDOW_WIDTH = 0;
KERNEL_CONSTANT(DEPTHWISE_WINDOW_HEIGHT) uint WINDOW_HEIGHT = 0;
KERNEL_CONSTANT(DEPTHWISE_STRIDE_X) uint STRIDE_X = 1;
KERNEL_CONSTANT(DEPTHWISE_STRIDE_Y) uint STRIDE_Y = 1;
KERNEL_CONSTANT(DEPTHWISE_PIXELS_ACROSS) uint ACROSS = 1;
KERNEL_CONSTANT(DEPTHWISE_PIXELS_DOWN) uint DOWN = 1;

const uint PATCH_WIDTH = (ACROSS - 1) * STRIDE_X + WINDOW_WIDTH;
const uint PATCH_HEIGHT = (DOWN - 1) * STRIDE_Y + WINDOW_HEIGHT;

mat2x4 sums[DOWN * ACROSS];
uint image_start, weight_start;
loader_operands channel_operands;

/* Eight lanes are halves; four are either type. */
mat2x4 widen(uint type, uvec4 loaded) {
    if (type == F16)
        return mat2x4(unpack_halves(loaded.xy), unpack_halves(loaded.zw));
    return mat2x4(as_floats(loaded), vec4(0));
}

mat2x4 weight(uint tap) {
    uint at = weight_start + tap * p.weight_pitch;
    return widen(TYPE_2, LANES == 4 && TYPE_2 == F16 ? pairs_2[at].xyxy : quads_2[at]);
}

struct pixel {
    uvec4 loaded;
    uint landing;
};

/* Behind a branch, each load would wait for the one before. */
pixel load_pixel(ivec2 at) {
    uint landing = land(p.picture, EDGES & EDGES_KIND, at);
    if (EDGES > EDGES_KIND)
        at = stored_pixel(EDGES, at);
    uint offset = uint(at.y) * p.picture.row_pitch + uint(at.x) * p.picture.pixel_pitch;
    uint index = image_start + (landing == LANDS_ON_PICTURE ? offset : 0);
    return pixel(LANES == 4 && TYPE_1 == F16 ? pairs_1[index].xyxy : quads_1[index], landing);
}

mat2x4 value_of(pixel given) {
    mat2x4 value = widen(TYPE_1, given.loaded);
    vec4 outside = vec4(given.landing == LANDS_ON_FILL ? uintBitsToFloat(p.fill) : 0);
    UNROLL(pack, PACKS) {
        if (HAS_LOADER)
            value[pack] = run_loader(value[pack], channel_operands, pack);
        value[pack] = mix(outside, value[pack], bvec4(given.landing == LANDS_ON_PICTURE));
    }
    return value;
}

void add_to_patch(uint x, uint y, pixel given) {
    mat2x4 value = value_of(given);
    UNROLL(i, DOWN * ACROSS) {
        uvec2 tap = uvec2(x - i % ACROSS * STRIDE_X, y - i / ACROSS * STRIDE_Y);
        if (tap.x < WINDOW_WIDTH && (DOWN == 1 || tap.y < WINDOW_HEIGHT))
            sums[i] += matrixCompMult(value, weight(tap.y * WINDOW_WIDTH + tap.x));
    }
}

/* So many loads are made before any is used. */
const uint PATCH_LOADS = FEW_REGISTERS ? 1 : PATCH_WIDTH < 12 ? PATCH_WIDTH : 8;
const uint WINDOW_LOADS = FEW_REGISTERS ? 1 : 5;

void sum_patch(ivec2 corner) {
    UNROLL(y, PATCH_HEIGHT) {
        UNROLL(turn, (PATCH_WIDTH + PATCH_LOADS - 1) / PATCH_LOADS) {
            uint first = turn * PATCH_LOADS;
            pixel loaded[PATCH_LOADS > 0 ? PATCH_LOADS : 1];
            UNROLL(i, PATCH_LOADS)
                loaded[i] = load_pixel(corner + ivec2(first + i, y));
            UNROLL(i, PATCH_LOADS)
                add_to_patch(first + i, y, loaded[i]);
        }
    }
}

void sum_window(ivec2 corner) {
    uint width = p.picture.window_width;
    for (uint y = 0; y < p.picture.window_height; y++) {
        for (uint first = 0; first < width; first += WINDOW_LOADS) {
            pixel loaded[WINDOW_LOADS];
            mat2x4 weights[WINDOW_LOADS];
            UNROLL(i, WINDOW_LOADS)
                loaded[i] = load_pixel(corner + ivec2(min(first + i, width - 1) * p.picture.dilation_x,
                                                      y * p.picture.dilation_y));
            UNROLL(i, WINDOW_LOADS)
                weights[i] = weight(y * width + min(first + i, width - 1));
            UNROLL(i, WINDOW_LOADS) {
                mat2x4 terms = matrixCompMult(value_of(loaded[i]), weights[i]);
                UNROLL(pack, 2)
                    sums[0][pack] += mix(vec4(0), terms[pack], bvec4(first + i < width));
            }
        }
    }
}

/* Over a large window, a thread would wait many times for weights that are not in the cache. So the
 * first threads each ask for one line of them at the start. Gives zero, once that has come. */
float touch_weights(uint thread) {
    const uint LINE_WORDS = 16, VECTOR_WORDS = TYPE_2 == F16 ? LANES / 2 : LANES;
    uint words = p.picture.window_width * p.picture.window_height * p.weight_pitch * VECTOR_WORDS;
    uint word = words_2[p.weight_offset * VECTOR_WORDS + min(thread, (words - 1) / LINE_WORDS) * LINE_WORDS];
    /* Drivers cannot know that dispatches are one workgroup deep. */
    return uintBitsToFloat(word & gl_WorkGroupID.z);
}

const uint TOUCHED_TAPS_MIN = 25;
const bool TOUCHES_WEIGHTS =
    (FEW_REGISTERS ? 0 : WINDOW_WIDTH == 0 ? TOUCHED_TAPS_MIN : WINDOW_WIDTH * WINDOW_HEIGHT) >= TOUCHED_TAPS_MIN;

void main() {
    load_parameters();
    uvec2 size = uvec2(p.picture.out_width, p.picture.out_height);
    uint vectors = ceil_div(frame_columns(), LANES);
    uvec2 blocks = uvec2(ceil_div(size.x, ACROSS), ceil_div(size.y, DOWN));
    uint index = workgroup_index() * THREADS + gl_LocalInvocationID.x;
    uint block = index / vectors, line = block / blocks.x, image = line / blocks.y;
    if (image >= p.images)
        return;
    uint vector = index - block * vectors;
    uvec2 first = uvec2(block - line * blocks.x, line - image * blocks.y) * uvec2(ACROSS, DOWN);

    image_start = p.picture.offset + image * p.picture.image_pitch + vector;
    weight_start = p.weight_offset + vector;
    if (HAS_LOADER)
        load_loader_operands(vector * LANES, LANES, channel_operands);
    UNROLL(i, DOWN * ACROSS)
        sums[i] = mat2x4(0);
    if (TOUCHES_WEIGHTS)
        sums[0][0].x = touch_weights(index);
    ivec2 corner = ivec2(first * uvec2(p.picture.stride_x, p.picture.stride_y) -
                         uvec2(p.picture.left, p.picture.top));
    if (WINDOW_WIDTH > 0)
        sum_patch(corner);
    else
        sum_window(corner);

    UNROLL(i, DOWN * ACROSS) {
        uvec2 at = first + uvec2(i % ACROSS, i / ACROSS);
        if ((size.x % ACROSS == 0 || at.x < size.x) && (size.y % DOWN == 0 || at.y < size.y)) {
            item it;
            seek(it, (image * size.y + at.y) * size.x + at.x, vector * LANES);
            fetch_operands(it);
            finish_floats(it, sums[i][0], sums[i][1]);
        }
    }
}
