#version 460
#extension GL_GOOGLE_include_directive : require

/* Pads up to PAD_AXES axes. A thread makes one element. Track 1 reaches the input along the other
 * axes. */
#include "shaders/pad/parameters.h"
#define PARAMETERS pad_parameters
#define BAKED_PARAMETERS pad_parameters(vector0, vector1, vector2)
#include "shaders/include/kernel.glsl"

KERNEL_CONSTANT(0) uint BORDER = BORDER_CONSTANT;

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;

    uint source = it.at[1];
    bool inside = true;
    UNROLL(axis, PAD_AXES) {
        int position = border_position(BORDER, int(it.at[2 + axis]), int(p.sizes[axis]));
        inside = inside && position >= 0;
        source += uint(position) * p.strides[axis];
    }
    emit(it, inside ? load_1(source) : p.fill);
}
