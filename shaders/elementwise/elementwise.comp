#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* The program alone: a thread takes LANES columns of one row. Every copy, cast and change of layout
 * is this kernel too. */
#define BAKED_PARAMETERS 0u
#include "shaders/include/kernel.glsl"

void main() {
    load_parameters();
    item it;
    if (!seek_thread(it))
        return;
    fetch_operands(it);
    /* A plain copy has no steps, and stores its one operand. */
    finish(it, it.operands[SLOTS - 1]);
}
