/* Every shader includes this first. Before it, a shader with parameters of its own includes their
 * struct and defines PARAMETERS as its name; it then reads them from `p`. A shader worth compiling
 * for one shape also defines BAKED_PARAMETERS as that struct made of WORDS_n. main() starts with
 * load_parameters().
 *
 * Elements travel as a uvec4: four 32-bit lanes, or one 64-bit element in xy. Halves are widened to
 * floats, and small integers to 32 bits. */
#extension GL_EXT_control_flow_attributes : require
#ifdef HAVE_NARROW_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef HAVE_SUBGROUPS
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

#include "shaders/include/abi.h"
#include "shaders/include/registers.h"

#define UNROLL(i, count) [[unroll]] for (uint i = 0; i < (count); i++)
/* NVIDIA's compiler does not unroll a loop that holds a barrier, and arrays indexed by it then leave
 * the registers. This calls function(i) for each i below `count`, which is at most 4. */
#define REPEAT(count, function) \
    { \
        function(0); \
        if (count > 1) function(1); \
        if (count > 2) function(2); \
        if (count > 3) function(3); \
    }
#define KERNEL_CONSTANT(index) layout(constant_id = CONSTANT_KERNEL + (index)) const

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
const uint THREADS = gl_WorkGroupSize.x;
layout(constant_id = CONSTANT_FEW_REGISTERS) const bool FEW_REGISTERS = false;

#ifdef OWN_PUSH_CONSTANTS
const launch_constants this_launch = launch_constants(0, 0);
#else
layout(push_constant) uniform Launch {
    launch_constants this_launch;
};
#endif

/* Reading a push constant costs each dispatch 0.3 us on an H200. */
layout(constant_id = CONSTANT_IN_PARTS) const bool IN_PARTS = false;

/* A few workgroups past `frame.group_count` may run. Use nothing else to tell workgroups apart. */
uint workgroup_index() {
    uint index = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    if (IN_PARTS)
        index += this_launch.first_workgroup;
    return index;
}

uint ceil_div(uint value, uint divisor) {
    return (value + divisor - 1) / divisor;
}

/* A shader that runs loaders defines HAS_LOADERS. The program must know what their steps use. */
#ifdef HAS_LOADERS
/* clang-format off */
#define DECLARE_LOADER_STEP(i) \
    layout(constant_id = CONSTANT_KERNEL + LOADER_STEP_CONSTANTS + i) const uint LOADER_STEP_##i = 0;
DECLARE_LOADER_STEP(0) DECLARE_LOADER_STEP(1) DECLARE_LOADER_STEP(2) DECLARE_LOADER_STEP(3)
DECLARE_LOADER_STEP(4) DECLARE_LOADER_STEP(5) DECLARE_LOADER_STEP(6) DECLARE_LOADER_STEP(7)
#define OF_LOADER_STEPS(bits) (bits(LOADER_STEP_0) | bits(LOADER_STEP_1) | bits(LOADER_STEP_2) | \
    bits(LOADER_STEP_3) | bits(LOADER_STEP_4) | bits(LOADER_STEP_5) | bits(LOADER_STEP_6) | bits(LOADER_STEP_7))
/* clang-format on */
#endif

/* clang-format off */
#include "shaders/include/parameters.glsl"
#include "shaders/include/types.glsl"
#include "shaders/include/range.glsl"
#include "shaders/include/slots.glsl"
#include "shaders/include/math.glsl"
#include "shaders/include/program.glsl"
#include "shaders/include/frame.glsl"
#ifdef HAS_LOADERS
#include "shaders/include/loader.glsl"
#endif
/* clang-format on */

/* The includer's main() runs inside this one, so that the check follows each of its returns. */
void kernel_main();
void main() {
    kernel_main();
    check_range();
}
#define main kernel_main
