#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* Several workgroups share the depth of the same items, and leave partial results in scratch
 * memory. The last to arrive merges them, always in the same order. */
#include "shaders/reduce/team.glsl"

/* clang-format off */
layout(binding = 3) coherent buffer Scratch { uvec4 scratch[]; };
layout(binding = 4) coherent buffer Counters { uint arrivals[]; };
/* clang-format on */

shared bool arrived_last;

void put_partial(uint index, partial result) {
    UNROLL(i, PARTIAL_PACKS)
        scratch[index * PARTIAL_PACKS + i] = result.packs[i];
}

partial get_partial(uint index) {
    partial result = nothing();
    UNROLL(i, PARTIAL_PACKS)
        result.packs[i] = scratch[index * PARTIAL_PACKS + i];
    return result;
}

void main() {
    load_parameters();
    join_team();
    uint block = workgroup_index() / p.splits;
    uint split = workgroup_index() - block * p.splits;
    uint index = block * team_count() + team;
    item it;
    bool wanted = seek_item(it, index);

    uint first = split * p.split_depth;
    uint end = wanted ? min(first + p.split_depth, p.depth) : 0;
    partial result = gather_team(accumulate(it, first, end));
    if (wanted && member == 0)
        put_partial(index * p.splits + split, result);
    memoryBarrierBuffer();
    barrier();

    if (gl_LocalInvocationID.x == 0) {
        bool last = false;
        if (workgroup_index() < frame.group_count)
            last = atomicAdd(arrivals[block], 1) == p.splits - 1;
        if (last)
            arrivals[block] = 0;
        arrived_last = last;
    }
    memoryBarrierBuffer();
    barrier();

    if (!arrived_last)
        return;
    result = nothing();
    for (uint other = member; wanted && other < p.splits; other += team_size())
        result = merge(result, get_partial(index * p.splits + other));
    result = gather_team(result);
    if (wanted && member == 0)
        conclude(it, result);
}
