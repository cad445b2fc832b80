#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor */

/* A thread takes one index, and raises the element that it names to its own coordinate. The frame
 * runs over the indices; track 0 reaches the output along the other axes. */
#include "shaders/scatter/parameters.h"
#define PARAMETERS claim_parameters
#define STATUS_SLOT CLAIM_STATUS_SLOT
#include "shaders/include/kernel.glsl"

#include "shaders/include/index.glsl"

layout(binding = 0) buffer Claims {
    int claims[];
};

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;

    uint position = checked_position(TYPE_2, load_2(it.at[CLAIM_INDEX_SLOT]), p.size);
    atomicMax(claims[it.at[0] + position * p.stride], int(it.at[CLAIM_COORDINATE_TRACK]));
}
