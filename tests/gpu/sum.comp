#version 460
/* result[i] = first[i] + second[i] + BAKED + addend, on words, one to an invocation. */

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(constant_id = 3) const uint BAKED = 0;

layout(binding = 0) writeonly buffer Result { uint result[]; };
layout(binding = 1) readonly buffer First { uint first[]; };
layout(binding = 2) readonly buffer Second { uint second[]; };
layout(binding = 3) buffer Status { uint fault, seed; };
layout(binding = 8) uniform Parameters { uint count, addend, has_second, has_status; };

const uint FORBIDDEN = 0xdeadbeefu;

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= count)
        return;

    uint sum = first[i] + BAKED + addend;
    if (has_second != 0)
        sum += second[i];
    if (has_status != 0) {
        sum += seed;
        if (first[i] == FORBIDDEN)
            fault = 1;
    }
    result[i] = sum;
}
