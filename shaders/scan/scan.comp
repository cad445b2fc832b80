#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* Running sums or products along the frame's rows. Each thread of a team totals one stretch of the
 * row, takes in the totals before its own, and goes through its stretch again. */
#include "shaders/scan/parameters.h"
#define PARAMETERS scan_parameters
#include "shaders/include/kernel.glsl"

#include "shaders/include/combine.glsl"

KERNEL_CONSTANT(0) uint OPCODE = OP_ADD;
KERNEL_CONSTANT(1) bool EXCLUSIVE = false;

shared uvec2 totals[THREADS];

uvec4 take_in(uvec4 total, uvec4 element) {
    return combine(OPCODE, TYPE_1, total, element);
}

void main() {
    load_parameters();
    uint thread = gl_LocalInvocationID.x;
    uint member = thread % p.team_size;
    uint row = workgroup_index() * (THREADS / p.team_size) + thread / p.team_size;
    uint first = min(member * p.stretch, frame_columns());
    uint count = row < frame.rows ? min(p.stretch, frame_columns() - first) : 0;
    uvec4 identity = uvec2(p.identity_low, p.identity_high).xyxy;
    item it;
    seek(it, row, first);

    uvec4 total = identity;
    for (uint i = 0; member + 1 < p.team_size && i < count; i++)
        total = take_in(total, load_1(it.at[1] + i * column_stride(1)));
    totals[thread] = total.xy;
    barrier();

    total = identity;
    for (uint other = thread - member; other < thread; other++)
        total = take_in(total, totals[other].xyxy);
    for (uint i = 0; i < count; i++) {
        uvec4 next = take_in(total, load_1(it.at[1]));
        uvec4 result = EXCLUSIVE ? total : next;
        emit(it, IS_FLOAT(TYPE_1) ? result : wrap_integers(TYPE_1, result));
        total = next;
        UNROLL(slot, SLOTS)
            it.at[slot] += column_stride(slot);
    }
}
