#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* Reads a table (slot 1) at indices (slot 2). A thread makes LANES columns.
 * Track 1 reaches the table along the axes that are not indexed. */
#include "shaders/gather/parameters.h"
#define PARAMETERS gather_parameters
#define BAKED_PARAMETERS gather_parameters(WORDS_4)
#define STATUS_SLOT GATHER_STATUS_SLOT
#include "shaders/include/kernel.glsl"

#include "shaders/include/index.glsl"

KERNEL_CONSTANT(0) bool LANES_SHARE_INDEX = true;

uvec4 index_at(uint at) {
    return ACCESS_2 == ACCESS_INDEX ? uvec4(at) : load_2(at);
}

uint offset_of(uvec4 index) {
    return min(checked_position(TYPE_2, index, p.size) - p.first, p.count - 1) * p.stride;
}

/* Of four lanes. A check may store, so all indices are loaded before the first. */
uvec4 gather_lanes(item it) {
    uvec4 indices[4], at, elements;
    UNROLL(lane, 4)
        indices[lane] = index_at(it.at[2] + lane * column_stride(2));
    UNROLL(lane, 4)
        at[lane] = it.at[1] + lane * column_stride(1) + offset_of(indices[lane]);
    UNROLL(lane, 4)
        elements[lane] = ACCESS_1 == ACCESS_INDEX ? at[lane] : load_1(at[lane]).x;
    return elements;
}

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;

    uvec4 packs[2];
    fetch_operands(it);
    if (LANES_SHARE_INDEX)
        load_lanes_1(it.at[1] + offset_of(index_at(it.at[2])), column_stride(1), packs);
    else
        packs[0] = packs[1] = gather_lanes(it);
    finish(it, packs);
}
