#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* Reads a table (slot 1) at indices (slot 2). A thread makes LANES columns, which share one index.
 * Track 1 reaches the table along the axes that are not indexed. */
#include "shaders/gather/parameters.h"
#define PARAMETERS gather_parameters
#define BAKED_PARAMETERS gather_parameters(WORDS_4)
#define STATUS_SLOT GATHER_STATUS_SLOT
#include "shaders/include/kernel.glsl"

#include "shaders/include/index.glsl"

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;

    uvec4 index = ACCESS_2 == ACCESS_INDEX ? uvec4(it.at[2]) : load_2(it.at[2]);
    fetch_operands(it);
    uint position = min(checked_position(TYPE_2, index, p.size) - p.first, p.count - 1);
    uvec4 packs[2];
    load_lanes_1(it.at[1] + position * p.stride, column_stride(1), packs);
    finish(it, packs);
}
