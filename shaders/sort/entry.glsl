/* An entry is an element's position in x, and its key in y, with the low half of a 64-bit key in z.
 * Keys compare as unsigned numbers, and positions break ties, which makes the sort stable. */
#include "shaders/sort/parameters.h"
#define PARAMETERS sort_parameters
#include "shaders/include/kernel.glsl"

/* Keys have 64 bits, and an entry takes four words of memory rather than two. */
KERNEL_CONSTANT(0) bool LONG_KEYS = false;

bool precedes(uvec3 a, uvec3 b) {
    if (a.y != b.y)
        return a.y < b.y;
    return LONG_KEYS && a.z != b.z ? a.z < b.z : a.x < b.x;
}

void store_entry(uint index, uvec3 entry) {
    if (LONG_KEYS)
        quads_0[index] = uvec4(entry, 0);
    else
        pairs_0[index] = entry.xy;
}
