#version 460
#extension GL_GOOGLE_include_directive : require

/* A thread moves one item of the rows, which the frame runs over. Track 0 reaches the cache along
 * the other axes. */
#include "shaders/scatter/parameters.h"
#define PARAMETERS append_parameters
#define BAKED_PARAMETERS append_parameters(vector0x, vector0y, vector0z)
#include "shaders/include/kernel.glsl"

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;

    uvec4 packs[2];
    load_lanes_2(it.at[2], column_stride(2), packs);
    fetch_operands(it);
    uint position = load_3(it.at[3]).x + it.at[APPEND_COORDINATE_TRACK];
    if (p.wraps != 0 && position >= p.size)
        position -= p.size;
    it.at[0] += position * p.stride;
    if (position < p.size)
        finish(it, packs);
}
