#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor */

/* Merges SORT_WAYS neighbouring runs. A thread takes one entry, and finds its place by counting the
 * entries before it in each run; the binary searches advance together, so their loads overlap. */
#include "shaders/sort/entry.glsl"

uvec3 load_entry(uint index) {
    return LONG_KEYS ? quads_1[index].xyz : uvec3(pairs_1[index], 0);
}

void main() {
    load_parameters();
    uint index = workgroup_index() * THREADS + gl_LocalInvocationID.x;
    uint row = index / p.count;
    if (row >= p.rows)
        return;

    uvec3 entry = load_entry(index);
    uint group = (index - row * p.count) / p.run / SORT_WAYS;
    uvec4 starts = min((group * SORT_WAYS + uvec4(0, 1, 2, 3)) * p.run, p.count);
    uvec4 sizes = min(p.count - starts, p.run);
    uvec4 before = uvec4(0);
    for (uint step = 1u << findMSB(p.run); step > 0; step /= 2) {
        UNROLL(way, SORT_WAYS) {
            uint tried = before[way] + step;
            uvec3 other = load_entry(row * p.count + min(starts[way] + tried, p.count) - 1);
            if (tried <= sizes[way] && precedes(other, entry))
                before[way] = tried;
        }
    }

    uint rank = before.x + before.y + before.z + before.w;
    if (rank < p.kept)
        store_entry(row * p.result_count + group * p.kept + rank, entry);
}
