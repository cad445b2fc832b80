#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* The program alone: a thread takes LANES columns of one row. Every copy, cast and change of layout
 * is this kernel too. */
#define BAKED_PARAMETERS 0u
#include "shaders/include/kernel.glsl"

/* The workgroups take turns at the items. */
KERNEL_CONSTANT(0) bool LOOPS = false;

bool take_item(uint index) {
    item it;
    if (!seek_item(it, index))
        return false;
    fetch_operands(it);
    /* A plain copy has no steps, and stores its one operand. */
    finish(it, it.operands[SLOTS - 1]);
    return true;
}

void main() {
    load_parameters();
    uint index = workgroup_index() * THREADS + gl_LocalInvocationID.x;
    if (LOOPS) {
        while (take_item(index))
            index += frame.group_count * THREADS;
    } else {
        take_item(index);
    }
}
