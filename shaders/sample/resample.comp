#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* A thread interpolates LANES channels at one position. The position comes from the output's
 * coordinates, in tracks 2 to 4, or from a grid at slot 2, whose points list the last axis first. */
#include "shaders/sample/resample.h"
#define PARAMETERS resample_parameters
#define BAKED_PARAMETERS                                                                        \
    resample_parameters(vector0, vector1, vector2, vector3, vector4, vector5, vector6, vector7, \
                        LANES_OF(vector8))
#include "shaders/include/kernel.glsl"
#include "shaders/sample/source.glsl"

KERNEL_CONSTANT(0) uint AXES = 1;
KERNEL_CONSTANT(1) uint FILTER = FILTER_NEAREST;
KERNEL_CONSTANT(2) uint BORDER = BORDER_EDGE;
KERNEL_CONSTANT(3) bool FROM_GRID = false;
KERNEL_CONSTANT(4) bool NORMALISES = false;
KERNEL_CONSTANT(5) bool EXTRAPOLATES = false;
KERNEL_CONSTANT(6) bool STRETCHED = false;

const uint TAP_BITS = FILTER; /* 1, 2 or 4 taps an axis */
const uint TAPS = 1 << TAP_BITS;
/* Positions are held within this, where their integers cannot overflow. */
const float FAR = 1e9;
/* A scale such as 0.3 is not exact, and moves a tie off the half. ONNX Runtime allows as much. */
const float TIE_WIDTH = 1e-6;

real source_position(item it, uint axis) {
    real coordinate = real(it.at[2 + axis]);
    if (FROM_GRID)
        coordinate = to_reals(TYPE_2, load_2(it.at[2] + (AXES - 1 - axis) * p.grid_stride)).x;

    precise real position = (coordinate + as_floats(p.before)[axis]) * as_floats(p.factor)[axis];
    float divisor = as_floats(p.divisor)[axis];
    if (!FROM_GRID && TYPE_1 != F64 && (FILTER == FILTER_NEAREST || EXTRAPOLATES))
        position = exact_quotient(vec4(position), vec4(divisor)).x;
    else if (!FROM_GRID)
        position /= divisor;
    position += as_floats(p.after)[axis];
    return position > -FAR ? min(position, FAR) : -FAR;
}

int nearest(real position, uint rounding) {
    real below = floor(position), fraction = position - below;
    if (rounding == NEAREST_HALF_EVEN)
        return int(below) + (fraction == 0.5 ? int(below) & 1 : int(fraction > 0.5));
    if (rounding == NEAREST_HALF_DOWN)
        return int(below) + int(fraction > 0.5 + TIE_WIDTH);
    if (rounding == NEAREST_HALF_UP)
        return int(below) + int(fraction >= 0.5 - TIE_WIDTH);
    return int(below) + int(rounding == NEAREST_CEIL && fraction > 0);
}

real filter_weight(real distance) {
    real x = abs(distance);
    if (FILTER == FILTER_LINEAR)
        return max(1 - x, 0);
    real a = uintBitsToFloat(p.cubic_slope);
    real outer = x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : outer;
}

struct tap {
    uint offset;
    real weight;
};

tap tap_at(uint axis, int index, real weight) {
    int at = border_position(BORDER, index, int(p.sizes[axis]));
    return tap(uint(max(at, 0)) * p.strides[axis], at < 0 ? 0 : weight);
}

reals sums[2] = reals[2](reals(0), reals(0));
real total_weight = 0;

/* A tap with no weight adds nothing, even if it holds an infinity. */
void accumulate(uint start, tap t) {
    reals values[2];
    load_source(start + t.offset, values);
    UNROLL(pack, PACKS)
        sums[pack] += t.weight * mix(values[pack], reals(0), bvec4(t.weight == 0));
    total_weight += t.weight;
}

void interpolate(uint start, real positions[RESAMPLE_AXES]) {
    tap taps[RESAMPLE_AXES][4];
    UNROLL(axis, AXES) {
        real below = floor(positions[axis]);
        UNROLL(i, TAPS) {
            int step = int(i) + 1 - int(TAPS / 2);
            real weight = filter_weight(step - (positions[axis] - below));
            taps[axis][i] = tap_at(axis, int(below) + step, weight);
        }
    }
    UNROLL(corner, 1 << TAP_BITS * AXES) {
        tap joint = tap(0, 1);
        UNROLL(axis, AXES) {
            tap t = taps[axis][corner >> TAP_BITS * axis & TAPS - 1];
            joint = tap(joint.offset + t.offset, joint.weight * t.weight);
        }
        accumulate(start, joint);
    }
}

/* Along one axis, with the filter widened so that it covers every element that is dropped. */
void interpolate_stretched(uint start, real position) {
    float stretch = uintBitsToFloat(p.stretch);
    int reach = int(ceil(TAPS / 2 * stretch));
    real below = floor(position);
    for (int step = 1 - reach; step <= reach; step++) {
        real weight = filter_weight((step - (position - below)) / stretch);
        accumulate(start, tap_at(0, int(below) + step, weight));
    }
}

/* Moves elements of any type. False outside the source. */
bool pick_nearest(uint start, real positions[RESAMPLE_AXES], out uvec4 packs[2]) {
    bool inside = true;
    UNROLL(axis, AXES) {
        tap t = tap_at(axis, nearest(positions[axis], p.rounding[axis]), 1);
        start += t.offset;
        inside = inside && t.weight != 0;
    }
    load_lanes_1(start, column_stride(1), packs);
    return inside;
}

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;
    fetch_operands(it);

    real positions[RESAMPLE_AXES];
    bool inside = true;
    UNROLL(axis, AXES) {
        positions[axis] = source_position(it, axis);
        if (EXTRAPOLATES)
            inside = inside && positions[axis] >= 0 && positions[axis] <= p.sizes[axis] - 1;
    }

    uvec4 packs[2];
    if (FILTER == FILTER_NEAREST) {
        inside = pick_nearest(it.at[1], positions, packs) && inside;
    } else {
        if (STRETCHED)
            interpolate_stretched(it.at[1], positions[0]);
        else
            interpolate(it.at[1], positions);
        UNROLL(pack, 2)
            packs[pack] = from_reals(NORMALISES ? sums[pack] / total_weight : sums[pack]);
    }
    if (!inside)
        packs[0] = packs[1] = LANES == 1 ? p.fill.xyxy : p.fill.xxxx;
    finish(it, packs);
}
