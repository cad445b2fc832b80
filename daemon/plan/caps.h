/* What a device can do, as plain data: the compiler and its tests need no GPU. */
#pragma once

#include "base/macros.h"

enum vendor {
    VENDOR_OTHER,
    VENDOR_NVIDIA,
    VENDOR_AMD,
    VENDOR_INTEL,
    VENDOR_ADRENO,
    VENDOR_MALI,
    VENDOR_SOFTWARE,
};

/* Each bit is set only when the device was created with the Vulkan features behind it. */
enum feature {
    /* 8- and 16-bit access to storage buffers; without it narrow elements are stored atomically. */
    FEATURE_NARROW_STORAGE = 1 << 0,
    /* Basic, vote, arithmetic and shuffle operations in full subgroups of `subgroup_size`. */
    FEATURE_SUBGROUPS = 1 << 1,
    FEATURE_F64 = 1 << 2,
    /* shaderFloat16. */
    FEATURE_F16_ARITHMETIC = 1 << 3,
    /* Cooperative matrices of halves with fp32 sums, at subgroup scope, of the `matrix` shape, and
     * the Vulkan memory model at device scope. Implies the three bits above other than F64. */
    FEATURE_MATRIX_F16 = 1 << 4,
    /* Dot products of four packed bytes. Implies FEATURE_NARROW_STORAGE. */
    FEATURE_INTEGER_DOT = 1 << 5,
    /* Cooperative matrices of signed bytes with int32 sums, of the `byte_matrix` shape. Implies the
     * two bits above. */
    FEATURE_MATRIX_I8 = 1 << 6,
};

/* Which elements of a fragment each thread holds. Vulkan leaves that open, so it is surveyed.
 *
 * The threads of a subgroup form a grid, `column_lanes` wide. A fragment's columns are dealt to the
 * grid's columns `column_run` at a time, and its rows likewise. Four bits for each of a thread's
 * elements, row by row, give their indices. */
struct fragment_layout {
    uint32_t column_lanes; /* 0: the layout is not of this kind */
    uint32_t column_run, row_run;
    uint32_t order;
};

struct fragment_layouts {
    struct fragment_layout sum;
    uint32_t left_order; /* 0: a left operand's elements are with other threads than a sum's */
    struct fragment_layout right; /* transposed: its columns run along k */
};

enum {
    SPILLS_ALLOWED = 8
};

struct pipeline_key;

/* What the driver's compiler has said so far. Any thread. */
struct spill_record {
    bool (*is_empty)(const struct spill_record *record);
    /* The pipeline's spills if they are known and more than are allowed, else 0. */
    uint32_t (*find)(const struct spill_record *record, const struct pipeline_key *key);
};

struct caps {
    enum vendor vendor;
    uint32_t features;

    uint32_t subgroup_size; /* of the shaders that depend on it */
    /* The other shaders may ask for any power of two between these; 0 where there is no choice. */
    uint32_t narrowest_subgroup, widest_subgroup;
    /* The most that a thread can have, of 32 bits; 0 where the driver does not count spills. */
    uint32_t registers;
    const struct spill_record *spills; /* may be NULL */
    struct {
        uint32_t m, n, k;
    } matrix, byte_matrix;
    struct fragment_layouts fragments;

    uint32_t max_invocations; /* in a one-dimensional workgroup */
    uint32_t max_shared_bytes;
    uint64_t max_buffer_range; /* of one storage descriptor */
    uint64_t max_buffer_bytes; /* of one buffer and its allocation */
    uint32_t max_texture_side;
    uint32_t max_texels; /* in a view of a buffer */
    /* Turns of all loops of one invocation together, where a driver caps them; else UINT32_MAX. */
    uint32_t max_loop_turns;

    /* Arithmetic in halves rounds to nearest even, and keeps subnormals and infinities. Implies
     * FEATURE_F16_ARITHMETIC and FEATURE_NARROW_STORAGE. */
    bool packed_halves;
    bool no_winograd; /* the self-test has turned it off */

    /* Estimates. They pick the untuned defaults and split long plans, and never affect results. */
    uint32_t compute_units;
    double flops, matrix_flops, bytes_per_second;
    double bus_bytes_per_second; /* to and from the host's memory; 0 if that is its own */
    bool fast_integer_dot;       /* it has an instruction for them */
};

static inline bool caps_have(const struct caps *caps, uint32_t features) {
    return (caps->features & features) == features;
}

/* An arena's offsets run on through buffers of this size. No storage lies across two. */
static inline uint64_t caps_arena_buffer_bytes(const struct caps *caps) {
    return caps->max_buffer_bytes / KIB * KIB;
}

/* Lowers `caps` to the least that vkinfer runs on: no features, Vulkan 1.1's guaranteed limits. */
static inline void caps_clamp_to_floor(struct caps *caps) {
    caps->features = 0;
    caps->max_invocations = 128;
    caps->max_shared_bytes = 16 * KIB;
    caps->max_buffer_range = 128 * MIB;
    caps->max_buffer_bytes = GIB;
    caps->max_texture_side = 4096;
    caps->max_texels = 65536;
    caps->packed_halves = false;
}
