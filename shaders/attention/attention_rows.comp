#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full */

/* Attention for a few queries, as a decoder's step has: a workgroup takes one, in fp32 arithmetic.
 *
 * The threads form bands, one row of keys wide. Each band takes PART_KEYS of a tile, and keeps its
 * own reference and sums until the end. Workgroups take turns at the tiles of a long cache, and the
 * last to finish joins their results, always in the same order. */
#include "shaders/attention/attention.glsl"

KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_PART_KEYS) uint PART_KEYS = 1;
KERNEL_CONSTANT(ATTENTION_ROTATED_PAIRS) uint ROTATED_PAIRS = 0;
KERNEL_CONSTANT(ATTENTION_NEWEST_WITH_QUERIES) bool NEWEST_WITH_QUERIES = false;
const bool IS_STEP = ROTATED_PAIRS > 0;

const uint KEY_VECTORS = KEY_SIZE / 4, VALUE_VECTORS = VALUE_SIZE / 4;
const uint ACROSS = KEY_VECTORS > VALUE_VECTORS ? KEY_VECTORS : VALUE_VECTORS;
const uint BANDS = TILE_KEYS / PART_KEYS, PITCH = KEY_VECTORS | 1;

/* clang-format off */
layout(binding = ATTENTION_SCRATCH_SLOT) coherent buffer Scratch { vec4 scratch[]; };
layout(binding = ATTENTION_COUNTERS_SLOT) coherent buffer Counters { uint arrivals[]; };
/* clang-format on */

shared float products[TILE_KEYS * PITCH];
shared float scores[TILE_KEYS];
shared vec4 band_sums[BANDS * VALUE_VECTORS];
shared vec2 band_endings[BANDS];
shared bool arrived_last;

uint band, across;
vec4 sum;
float total, reference;

/* Halves stay packed: converting them would wait for the load. */
uvec4 fetched_keys[PART_KEYS], fetched_values[PART_KEYS];
const bool FETCHES_AHEAD = TYPE_2 == F16 && TYPE_3 == F16 && !FEW_REGISTERS;

void fetch_tile(uint first_key) {
    UNROLL(i, PART_KEYS) {
        uint key = key_row(first_key + band + i * BANDS);
        uint key_at = key_start + key * p.key_pitch + min(across, KEY_VECTORS - 1);
        uint value_at = value_start + key * p.value_pitch + min(across, VALUE_VECTORS - 1);
        fetched_keys[i] = TYPE_2 == F16 ? pairs_2[key_at].xyxy : quads_2[key_at];
        fetched_values[i] = TYPE_3 == F16 ? pairs_3[value_at].xyxy : quads_3[value_at];
    }
}

vec4 widened(uint type, uvec4 fetched) {
    return type == F16 ? unpack_halves(fetched.xy) : as_floats(fetched);
}

/* A step's, in place of the last row that it sees of the cache. */
vec4 newest_key, newest_value;

vec4 load_newest(uint at) {
    return as_floats(NEWEST_WITH_QUERIES ? load4_1(newest_start + at) : load4_6(newest_start + at));
}

/* Gives this thread's part of the rotated query. */
vec4 start_step(vec4 query) {
    const uint PAIRS = max(ROTATED_PAIRS, 1);
    uint column = 4 * min(across, KEY_VECTORS - 1), pair = column % PAIRS;
    uint partner = column < PAIRS ? column + PAIRS : pair;
    vec4 cosines = as_floats(load4_5(angle_start + pair)), sines = as_floats(load4_5(angle_start + PAIRS + pair));
    vec4 query_partner = as_floats(load4_1(4 * query_start + partner));
    vec4 key = load_newest(column), key_partner = load_newest(partner);
    bvec4 turns = bvec4(column < 2 * PAIRS);

    newest_value = load_newest(p.newest_pitch + column);
    sines = column < PAIRS ? -sines : sines;
    newest_key = mix(key, key * cosines + key_partner * sines, turns);
    return mix(query, query * cosines + query_partner * sines, turns);
}

vec4 row_of(uint key, vec4 cached, vec4 newest) {
    return IS_STEP ? mix(cached, newest, bvec4(key + 1 >= keys_end())) : cached;
}

void attend(vec4 query, uint first_key, uint next_key) {
    uint own_key = gl_LocalInvocationID.x;
    float mask = own_key < TILE_KEYS ? mask_at(0, first_key + own_key) : 0;
    uvec4 values[PART_KEYS];

    if (!FETCHES_AHEAD)
        fetch_tile(first_key);
    UNROLL(i, PART_KEYS) {
        values[i] = fetched_values[i];
        if (band < BANDS && across < KEY_VECTORS)
            products[(band + i * BANDS) * PITCH + across] =
                dot(query, row_of(first_key + band + i * BANDS, widened(TYPE_2, fetched_keys[i]), newest_key));
    }
    if (FETCHES_AHEAD) {
        if (next_key < keys_end())
            fetch_tile(next_key);
    }
    barrier();
    if (own_key < TILE_KEYS) {
        float product = 0;
        UNROLL(i, KEY_VECTORS)
            product += products[own_key * PITCH + i];
        scores[own_key] = score_of(product, mask);
    }
    barrier();

    float own[PART_KEYS], top = reference;
    UNROLL(i, PART_KEYS) {
        own[i] = scores[min(band, BANDS - 1) + i * BANDS];
        top = max(top, own[i]);
    }
    float shrink = weight_of(reference, top);
    reference = top;
    total *= shrink;
    sum *= shrink;
    UNROLL(i, PART_KEYS) {
        float weight = weight_of(own[i], reference);
        total += weight;
        sum += weight * row_of(first_key + band + i * BANDS, widened(TYPE_3, values[i]), newest_value);
    }
}

/* Leaves in the first band what that many have together. */
void join_bands(uint count) {
    if (band < count && across < VALUE_VECTORS)
        band_sums[band * VALUE_VECTORS + across] = sum;
    if (band < count && across == 0)
        band_endings[band] = vec2(total, reference);
    barrier();
    if (band > 0 || across >= VALUE_VECTORS)
        return;

    for (uint other = 1; other < count; other++)
        reference = max(reference, band_endings[other].y);
    total = 0;
    sum = vec4(0);
    for (uint other = 0; other < count; other++) {
        float weight = weight_of(band_endings[other].y, reference);
        total += weight * band_endings[other].x;
        sum += weight * band_sums[other * VALUE_VECTORS + across];
    }
}

/* Whether this workgroup is the last of the row's. A result there ends with its total and reference. */
bool hand_over(uint row, uint split, uint splits) {
    uint at = (row * p.splits + split) * (VALUE_VECTORS + 1);
    if (band == 0 && across < VALUE_VECTORS)
        scratch[at + across] = sum;
    if (gl_LocalInvocationID.x == 0)
        scratch[at + VALUE_VECTORS] = vec4(total, reference, 0, 0);
    memoryBarrierBuffer();
    barrier();
    if (gl_LocalInvocationID.x == 0) {
        arrived_last = atomicAdd(arrivals[row], 1) == splits - 1;
        if (arrived_last)
            arrivals[row] = 0;
    }
    memoryBarrierBuffer();
    barrier();
    return arrived_last;
}

void take_over(uint row, uint splits) {
    uint at = (row * p.splits + band) * (VALUE_VECTORS + 1);
    if (band < splits && across < VALUE_VECTORS) {
        sum = scratch[at + across];
        total = scratch[at + VALUE_VECTORS].x;
        reference = scratch[at + VALUE_VECTORS].y;
    }
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    /* A short cache needs only the first splits, which then spread over the compute units. */
    uint rows = frame.group_count / p.splits, split = workgroup_index() / rows, row = workgroup_index() - split * rows;
    find_tile(row, 4);
    band = gl_LocalInvocationID.x / ACROSS;
    across = gl_LocalInvocationID.x % ACROSS;
    vec4 query = as_floats(load4_1(4 * (query_start + first_query * p.query_pitch + min(across, KEY_VECTORS - 1))));
    if (IS_STEP)
        query = start_step(query);

    uint seen = keys_end() - min(keys_begin(), keys_end());
    uint splits = seen <= ATTENTION_UNSPLIT_TILES * TILE_KEYS ? 1 : min(ceil_div(seen, TILE_KEYS), p.splits);
    if (split >= splits)
        return;

    sum = vec4(0);
    total = 0;
    reference = LOWEST_FLOAT;
    uint first_key = keys_begin() + split * TILE_KEYS;
    if (FETCHES_AHEAD)
        fetch_tile(first_key);
    for (; first_key < keys_end(); first_key += splits * TILE_KEYS)
        attend(query, first_key, first_key + splits * TILE_KEYS);
    join_bands(BANDS);
    if (splits > 1) {
        if (!hand_over(row, split, splits))
            return;
        take_over(row, splits);
        join_bands(splits);
    }

    item it;
    if (seek_result(it, 0, 4 * across) && band == 0)
        emit(it, from_floats(weighted_mean(sum, total)));
}
