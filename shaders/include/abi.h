/* What C and GLSL agree on for every kernel. Both languages include this file. */
#ifndef SHADERS_ABI_H
#define SHADERS_ABI_H

#ifdef VULKAN
#define SHARED_FUNCTION
#else
#include <stdint.h>
#include <sys/types.h>
#define SHARED_FUNCTION static inline
typedef uint32_t uvec4 __attribute__((vector_size(16)));
#endif

/* Parameter structs follow std140 in both languages as long as they hold only uint, int, float,
 * uvec4 and arrays of uvec4. AT() indexes such an array by the word. */
#define AT(vectors, word) (vectors)[(word) / 4][(word) % 4]

/* Storage buffers of a dispatch. Slot 0 is the output; a program's operands count down from the
 * last. The parameter block is bound after them, then the marks, and then slot 1 again as RGBA
 * texels, for the few shaders that fetch those. */
#define SLOTS 8
#define PARAMETER_BLOCK_BYTES 768
#define MARKS_BINDING (SLOTS + 1)
#define TEXELS_BINDING (SLOTS + 2)

/* A magnitude from the first on becomes an infinity as a half. Below the second, which is 2^-17, a
 * half has fewer than eight bits left. */
#define HALF_OVERFLOW 65520.0
#define HALF_UNDERFLOW 7.62939453125e-6

/* What a dispatch checks: see range.glsl. */
#define CHECK_OVERFLOW 1u
#define CHECK_UNDERFLOW 2u
#define CHECK_OPERANDS 4u /* the kernel calls mark_operands() itself */

/* Its mark is MARK_POINTS after an overflow, and otherwise that part of it by which its results are
 * tiny. From MARK_THRESHOLD on, they do not fit. */
#define MARK_POINTS 64u
#define MARK_THRESHOLD 40u
#define MARK_OPERANDS 0x40000000u

/* Descriptor sets. The second is bound only for a shader that has a texture. */
#define SET_OF_BUFFERS 0
#define SET_OF_TEXTURE 1
#define SETS 2
#define TEXTURE_SAMPLED 0
#define TEXTURE_STORED 1
#define TEXTURE_BINDINGS 2

/* The push constants of a plan's dispatches. */
struct launch_constants {
    uint first_workgroup; /* a long dispatch runs in parts, each from a later workgroup */
    uint run;             /* of a dispatch that has several */
};

/* For the shaders that run outside a plan, whose parameters change from job to job. */
#define PUSH_CONSTANT_BYTES 128

/* A dispatch's workgroups are numbered in rows of at most this many, within every device's limit.
 */
#define GROUPS_PER_ROW 32768

/* Specialisation constants, by id. 0 to 2 are the workgroup size. */
#define CONSTANT_BAKED 3
#define CONSTANT_LANES 4
#define CONSTANT_RAGGED 5
#define CONSTANT_STEP_COUNT 6
#define CONSTANT_OPERAND_COUNT 7
#define CONSTANT_SLOTS 8  /* each slot's type, and its access << 8 */
#define CONSTANT_STEPS 16 /* the program */
#define CONSTANT_RANK 32  /* at least the frame's rank; coarse, so that shapes share pipelines */
#define CONSTANT_RANGE_CHECKS 33
#define CONSTANT_KERNEL 34 /* the shader's own */
#define CONSTANT_WORDS 74  /* when baked: the parameter block, word for word */
/* Five of a matrix shader's own, from here on. */
#define FRAGMENT_LAYOUT_CONSTANTS 23
/* Not part of a pipeline's key: set for a driver that recompiles a shader at every dispatch if it
 * can tell which words of the parameter block are read. */
#define CONSTANT_HIDE_PARAMETERS 1000
/* Nor is this: set where packHalf2x16() is made to round as IEEE 754 does. */
#define CONSTANT_DEVICE_ROUNDS 1001
/* A key's `in_parts`. */
#define CONSTANT_IN_PARTS 1003

/* How a slot's lanes lie along the frame's columns. */
#define ACCESS_STRIDED 0
#define ACCESS_VECTOR 1 /* contiguous and aligned */
#define ACCESS_SPLAT 2  /* one element for all */
#define ACCESS_INDEX 3  /* no buffer: an element is its own address */

/* The frame is the space that a kernel iterates over. Axis 0 holds its columns, and the other axes,
 * inner to outer, make up its rows. Each slot has a track through it: an offset and strides. */
#define FRAME_AXES 8
struct frame_parameters {
    uint rank;
    uint rows;
    uint group_count;
    uint mark; /* which of the marks is this dispatch's */
    uvec4 dims[2];
    uvec4 offsets[2];
    uvec4 strides[2 * SLOTS];
    uvec4 immediates[4];
};
#define FRAME_WORDS 100

/* Registers of the elementwise program. Those below SLOTS hold the slots' elements, where 0 is the
 * kernel's own result. Then come the immediates, and then one for each step's result. */
#define PROGRAM_IMMEDIATES 8
#define PROGRAM_STEPS 16
#define REGISTER_IMMEDIATES SLOTS
#define REGISTER_STEPS (REGISTER_IMMEDIATES + PROGRAM_IMMEDIATES)
#define REGISTERS (REGISTER_STEPS + PROGRAM_STEPS)

/* A loader's program has the same registers, and fewer of each kind. */
#define LOADER_OPERANDS 2
#define LOADER_IMMEDIATES 4
#define LOADER_STEPS 8
/* Among the kernel's constants. The form is a byte each for its steps, its operands, and the first
 * one's slot. */
#define LOADER_FORM_CONSTANT 19
#define LOADER_STEP_CONSTANTS 28
#define LOADER_IMMEDIATE_CONSTANTS (LOADER_STEP_CONSTANTS + LOADER_STEPS)

/* `from` is the type of the last argument, and `to` that of the result. */
SHARED_FUNCTION uint program_step(uint opcode, uint from, uint to, uint a, uint b, uint c) {
    return opcode | from << 8 | to << 12 | a << 16 | b << 21 | c << 26;
}
#define STEP_OPCODE(step) ((step)&255u)
#define STEP_FROM(step) ((step) >> 8 & 15u)
#define STEP_TO(step) ((step) >> 12 & 15u)
#define STEP_ARGUMENT(step, i) ((step) >> (16 + 5 * (i)) & 31u)

#endif
