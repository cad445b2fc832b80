#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor */

/* The first pass of a sort: turns elements into entries, and sorts runs of them with a bitonic
 * network in shared memory. The run's length is a power of two; a workgroup takes as many runs as
 * fill SORT_BLOCK, so short rows share one. */
#include "shaders/sort/entry.glsl"

KERNEL_CONSTANT(1) bool DESCENDING = false;

const uint SIGN = 0x80000000u;

shared uvec2 entries[SORT_BLOCK];
shared uint low_halves[LONG_KEYS ? SORT_BLOCK : 1];

/* High half first. Both zeros are equal, and every NaN lies above infinity. */
uvec2 key_of(uvec4 element) {
    uvec2 bits = LONG_KEYS ? element.yx : uvec2(element.x, 0);
    if (!IS_FLOAT(TYPE_1))
        return IS_SIGNED(TYPE_1) ? uvec2(bits.x ^ SIGN, bits.y) : bits;

    uint magnitude = bits.x & ~SIGN | min(bits.y, 1u);
    if (magnitude > (LONG_KEYS ? 0x7ff00000u : 0x7f800000u))
        return uvec2(~0u);
    return bits.x >= SIGN && magnitude != 0 ? ~bits : uvec2(bits.x | SIGN, bits.y);
}

uvec3 get(uint at) {
    return uvec3(entries[at], LONG_KEYS ? low_halves[at] : 0);
}

void put(uint at, uvec3 entry) {
    entries[at] = entry.xy;
    if (LONG_KEYS)
        low_halves[at] = entry.z;
}

/* The row, and the run within it, of a place in the block. */
uvec2 locate(uint at) {
    uint runs_per_row = ceil_div(p.count, p.run);
    uint run = workgroup_index() * (SORT_BLOCK / p.run) + at / p.run;
    return uvec2(run / runs_per_row, run % runs_per_row);
}

void load_block() {
    for (uint at = gl_LocalInvocationID.x; at < SORT_BLOCK; at += THREADS) {
        uvec2 place = locate(at);
        uint position = place.y * p.run + (at & p.run - 1);
        uvec2 key = uvec2(~0u);
        if (place.x < p.rows && position < p.count) {
            key = key_of(load_1(p.offset + place.x * p.row_stride + position * p.stride));
            key = DESCENDING ? ~key : key;
        }
        put(at, uvec3(position, key));
    }
}

/* Orders each pair of places that differ by the bits of `flip`, the highest of which is `gap`. */
void exchange(uint gap, uint flip) {
    barrier();
    for (uint pair = gl_LocalInvocationID.x; pair < SORT_BLOCK / 2; pair += THREADS) {
        uint low = 2 * pair - (pair & gap - 1);
        uvec3 first = get(low), second = get(low ^ flip);
        if (precedes(second, first)) {
            put(low, second);
            put(low ^ flip, first);
        }
    }
}

void main() {
    load_parameters();
    load_block();
    for (uint size = 2; size <= p.run; size *= 2) {
        for (uint gap = size / 2; gap > 0; gap /= 2)
            exchange(gap, gap == size / 2 ? size - 1 : gap);
    }
    barrier();

    for (uint at = gl_LocalInvocationID.x; at < SORT_BLOCK; at += THREADS) {
        uvec2 place = locate(at);
        uint rank = at & p.run - 1;
        uint column = place.y * p.kept + rank;
        if (place.x < p.rows && rank < p.kept && column < p.result_count)
            store_entry(place.x * p.result_count + column, get(at));
    }
}
