#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
/* builds: matrix */

/* One subgroup loads numbered matrices, and each of its threads reports the numbers that it got. */
#include "shaders/fragments/survey.h"

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(constant_id = 3) const uint ROWS = 16;
layout(constant_id = 4) const uint COLUMNS = 16;
layout(constant_id = 5) const uint DEPTH = 16;

layout(binding = 0, std430) writeonly buffer Report {
    holdings threads[];
};
const uint HALF_VECTORS = (ROWS > COLUMNS ? ROWS : COLUMNS) * DEPTH / 8;
shared uvec4 floats[ROWS * COLUMNS / 4], halves[HALF_VECTORS];

#define REPORT(matrix) \
    threads[lane].matrix.count = matrix.length(); \
    for (int i = 0; i < min(matrix.length(), HELD_MAX); i++) \
    threads[lane].matrix.places[i] = uint(float(matrix[i]))

void main() {
    uint lane = gl_SubgroupInvocationID;
    for (uint i = lane; i < ROWS * COLUMNS / 4; i += gl_WorkGroupSize.x)
        floats[i] = floatBitsToUint(vec4(0, 1, 2, 3) + 4 * i);
    for (uint i = lane; i < HALF_VECTORS; i += gl_WorkGroupSize.x) {
        vec2 pair = vec2(0, 1) + 8 * i;
        halves[i] = uvec4(packHalf2x16(pair), packHalf2x16(pair + 2), packHalf2x16(pair + 4),
                          packHalf2x16(pair + 6));
    }
    barrier();

    coopmat<float, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator> sum;
    coopmat<float16_t, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA> left;
    coopmat<float16_t, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB> right;
    coopMatLoad(sum, floats, 0, COLUMNS / 4, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(left, halves, 0, DEPTH / 8, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(right, halves, 0, DEPTH / 8, gl_CooperativeMatrixLayoutColumnMajor);

    REPORT(sum);
    REPORT(left);
    REPORT(right);
}
