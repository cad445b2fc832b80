/* What the attention shaders share. A workgroup takes a tile of queries through the keys they see, a
 * tile at a time. Each query has a reference score, its largest so far, and sums that are
 * weighted relative to it; when the reference rises, the sums shrink to match. */
#include "shaders/attention/parameters.h"
#define PARAMETERS attention_parameters
#define BAKED_PARAMETERS attention_parameters(WORDS_12, vector3x)
#define NO_WIDE_STEPS
#include "shaders/include/kernel.glsl"

KERNEL_CONSTANT(ATTENTION_KEY_SIZE) uint KEY_SIZE = 16;
KERNEL_CONSTANT(ATTENTION_VALUE_SIZE) uint VALUE_SIZE = 16;
KERNEL_CONSTANT(ATTENTION_MASK) uint MASK = MASK_NONE;
KERNEL_CONSTANT(ATTENTION_REPLACES) bool REPLACES = false;
KERNEL_CONSTANT(ATTENTION_GUARDED) bool GUARDED = false;
KERNEL_CONSTANT(ATTENTION_BOUNDED) bool BOUNDED = false;
KERNEL_CONSTANT(ATTENTION_ADDS_KEY_MASK) bool ADDS_KEY_MASK = false;
KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_TILE_QUERIES) uint TILE_QUERIES = 16;
KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_TILE_KEYS) uint TILE_KEYS = 16;
KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_PART_QUERIES) uint PART_QUERIES = 16;

/* The first reference. It is finite, so that a score of -infinity weighs nothing rather than NaN. */
#define LOWEST_FLOAT uintBitsToFloat(0xff7fffffu)
const float LOG2_E = 1.44269504089;

uint batch, first_query;
uint query_start, key_start, value_start, mask_start, tail_start, angle_start, newest_start;
/* The first and the end of the keys that any query of the tile sees, and that all of them do. */
uvec2 seen_by_any, seen_by_all;

/* Rows past the end repeat the last. Such queries are dropped, and such keys weigh nothing. */
uint query_row(uint row) {
    return min(first_query + row, p.queries - 1);
}

uvec2 seen_by(uint row) {
    uint at = tail_start + query_row(row) * p.tail_stride;
    int end = int(p.keys - (MASK == MASK_NONE ? load_4(at).x : load_5(at).x));
    return uvec2(clamp(ivec2(p.window > 0 ? end - int(p.window) : 0, end), 0, int(p.keys)));
}

/* Workgroups in flight together belong to few batches, and so share keys and values. Later queries
 * may see more keys, so they start first. */
void find_tile(uint index, uint vector_elements) {
    uint tiles = ceil_div(p.queries, TILE_QUERIES), abreast = BOUNDED ? p.batches_abreast : 1;
    uint turn = index / abreast, run = turn / tiles, tile = turn - run * tiles;
    batch = index + (run - turn) * abreast;
    first_query = (BOUNDED ? tiles - 1 - tile : tile) * TILE_QUERIES;

    item corner;
    seek(corner, batch * p.queries, 0);
    query_start = corner.at[1] / vector_elements;
    key_start = corner.at[2] / vector_elements;
    value_start = corner.at[3] / vector_elements;
    mask_start = corner.at[4];
    tail_start = MASK == MASK_NONE ? corner.at[4] : corner.at[5];
    angle_start = corner.at[5];
    newest_start = corner.at[6];
    if (BOUNDED) {
        uvec2 first = seen_by(0), last = seen_by(TILE_QUERIES - 1);
        seen_by_any = uvec2(first.x, last.y);
        seen_by_all = uvec2(last.x, first.y);
    }
}

uint keys_begin() {
    return BOUNDED ? seen_by_any.x : 0;
}

uint keys_end() {
    return BOUNDED ? seen_by_any.y : p.keys;
}

/* What lies past the end may be NaN, which a weight of zero would not hide. */
uint key_row(uint key) {
    return p.keys % TILE_KEYS == 0 && BAKED && !BOUNDED ? key : min(key, BOUNDED ? max(keys_end(), 1) - 1 : p.keys - 1);
}

bool crosses_bounds(uint first_key) {
    return BOUNDED && (first_key < seen_by_all.x || first_key + TILE_KEYS > seen_by_all.y);
}

bool is_within(uvec2 keys, uint key) {
    return key - keys.x < keys.y - keys.x;
}

/* Whatever the bounds. Behind a branch, each load would wait for the one before. */
float stored_mask(uint row, uint key) {
    uint start = mask_start + (MASK == MASK_FULL ? query_row(row) * p.mask_query_stride : 0);
    uint at = (BAKED && p.keys % TILE_KEYS == 0 && !BOUNDED ? key : min(key, p.keys - 1)) * p.mask_key_stride;
    float mask = 0;
    if (MASK != MASK_NONE)
        mask = uintBitsToFloat(load_4(start + at).x);
    if (ADDS_KEY_MASK)
        mask += uintBitsToFloat(load_4(mask_start + p.keys * p.mask_key_stride + at).x);
    return mix(-INFINITY, mask, key < p.keys);
}

float mask_at(uint row, uint key) {
    float mask = stored_mask(row, key);
    return BOUNDED ? mix(-INFINITY, mask, is_within(seen_by(row), key)) : mask;
}

/* Masked scores keep the model's own unit, so that a huge mask swallows them as it does there.
 * Without a mask, the scale waits for the exponential. */
float score_of(float product, float mask) {
    float scale = uintBitsToFloat(p.scale);
    if (MASK == MASK_NONE)
        return product + mask;
    if (REPLACES)
        return mask != 0 ? mask : product * scale;
    return fma(product, scale, mask);
}

/* The binary logarithm of a score's weight. */
float excess(float score, float reference) {
    precise float difference = score - reference;
    return difference * (MASK == MASK_NONE ? uintBitsToFloat(p.scale) * LOG2_E : LOG2_E);
}

float weight_of(float score, float reference) {
    return exp2(excess(score, reference));
}

/* A row with no weight at all, or with a NaN among its scores, has no softmax. */
vec4 weighted_mean(vec4 sum, float total) {
    bool valid = floatBitsToUint(total) - 1 < floatBitsToUint(INFINITY);
    return valid ? sum * (1 / total) : vec4(GUARDED ? 0 : NOT_A_NUMBER);
}

bool seek_result(out item it, uint row, uint column) {
    seek(it, batch * p.queries + first_query + row, column);
    return first_query + row < p.queries && column < VALUE_SIZE;
}
