#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* A thread reduces one window for LANES channels. A small window is unrolled, and its taps are
 * loaded whether they are inside or not, so that all the loads are in flight together. */
#include "shaders/sample/pool.h"
#define PARAMETERS pool_parameters
#define BAKED_PARAMETERS \
    pool_parameters(vector0, vector1, vector2, vector3, vector4, vector5, vector6)
#include "shaders/include/kernel.glsl"
#include "shaders/sample/source.glsl"

KERNEL_CONSTANT(0) uint MODE = POOL_MAX;
KERNEL_CONSTANT(1) uint ORDER = 2; /* of the norm */
/* The window when it is unrolled, else zeros. */
KERNEL_CONSTANT(2) uint WINDOW_X = 0;
KERNEL_CONSTANT(3) uint WINDOW_Y = 0;
KERNEL_CONSTANT(4) uint WINDOW_Z = 0;

const uint NO_INDEX = ~0u;

reals totals[2];
uvec4 indices[2];

reals raise(reals x) {
    if (ORDER <= 2)
        return ORDER == 1 ? abs(x) : x * x;
    return reals(power(vec4(abs(x)), vec4(ORDER)));
}

reals root(reals x) {
    if (ORDER <= 2)
        return ORDER == 1 ? x : sqrt(x);
    return reals(power(vec4(x), vec4(1.0 / ORDER)));
}

uint weighted_sum(uvec3 position, uvec4 weights) {
    return position.x * weights.x + position.y * weights.y + position.z * weights.z;
}

void take_tap(uint plane, uvec3 position) {
    bvec4 inside = bvec4(all(lessThan(position, p.sizes.xyz)));
    reals values[2];
    load_source(plane + weighted_sum(min(position, p.sizes.xyz - 1), p.strides), values);

    UNROLL(pack, PACKS) {
        reals x = values[pack];
        if (MODE == POOL_MEAN || MODE == POOL_NORM) {
            totals[pack] += mix(reals(0), MODE == POOL_NORM ? raise(x) : x, inside);
            continue;
        }
        x = mix(reals(-INFINITY), x, inside);
        bvec4 larger = greaterThan(x, totals[pack]);
        totals[pack] = mix(totals[pack], x, larger);
        if (MODE == POOL_ARGMAX && inside.x) {
            uvec4 index = uvec4(weighted_sum(position, p.index_steps));
            indices[pack] = mix(indices[pack], index, equal(indices[pack], uvec4(NO_INDEX)));
            indices[pack] = mix(indices[pack], index, larger);
        }
    }
}

/* How many taps of the window at `start` lie before `limit`. */
uvec3 taps_before(uvec3 start, uvec3 limit) {
    uvec3 distance = uvec3(max(ivec3(limit - start), 0));
    return min((distance + p.dilations.xyz - 1) / p.dilations.xyz, p.window.xyz);
}

void take_window(uint plane, uvec3 start) {
    if (WINDOW_X > 0) {
        UNROLL(tap, WINDOW_X * WINDOW_Y * WINDOW_Z) {
            uvec3 at = uvec3(tap / WINDOW_Z / WINDOW_Y, tap / WINDOW_Z % WINDOW_Y, tap % WINDOW_Z);
            take_tap(plane, start + at * p.dilations.xyz);
        }
        return;
    }
    uvec3 first = taps_before(start, uvec3(0));
    uvec3 end = taps_before(start, p.sizes.xyz);
    for (uint x = first.x; x < end.x; x++)
        for (uint y = first.y; y < end.y; y++)
            for (uint z = first.z; z < end.z; z++)
                take_tap(plane, start + uvec3(x, y, z) * p.dilations.xyz);
}

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;
    fetch_operands(it);

    uvec3 start = uvec3(it.at[2], it.at[3], it.at[4]);
    totals[0] = totals[1] = reals(MODE == POOL_MAX || MODE == POOL_ARGMAX ? -INFINITY : 0);
    indices[0] = indices[1] = uvec4(NO_INDEX);
    take_window(it.at[1], start);

    uvec3 counts = taps_before(start, p.counted_to.xyz) - taps_before(start, p.counted_from.xyz);
    UNROLL(pack, PACKS) {
        if (MODE == POOL_MEAN)
            totals[pack] /= max(real(counts.x) * real(counts.y) * real(counts.z), 1);
        if (MODE == POOL_NORM)
            totals[pack] = root(totals[pack]);
    }
    if (MODE == POOL_ARGMAX)
        finish(it, indices);
    else
        finish_reals(it, totals);
}
