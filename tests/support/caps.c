#include "tests/support/caps.h"

const struct caps large_nvidia_caps = {
    .vendor = VENDOR_NVIDIA,
    .features = FEATURE_NARROW_STORAGE | FEATURE_SUBGROUPS | FEATURE_F64 | FEATURE_F16_ARITHMETIC |
                FEATURE_MATRIX_F16 | FEATURE_INTEGER_DOT | FEATURE_MATRIX_I8,
    .subgroup_size = 32,
    .matrix = {16, 16, 16},
    .byte_matrix = {16, 16, 32},
    .fragments = {{4, 2, 1, 0x76543210}, 0x76543210, {4, 2, 1, 0x76543210}},
    .max_invocations = 1024,
    .max_shared_bytes = 48 * KIB,
    .max_buffer_range = UINT32_MAX,
    .max_buffer_bytes = 64 * GIB,
    .max_loop_turns = UINT32_MAX,
    .compute_units = 132,
    .flops = 60e12,
    .matrix_flops = 600e12,
    .bytes_per_second = 3e12,
    .bus_bytes_per_second = 50e9,
    .fast_integer_dot = true,
};

const struct caps mali_caps = {
    .vendor = VENDOR_MALI,
    .features = FEATURE_NARROW_STORAGE | FEATURE_SUBGROUPS | FEATURE_F16_ARITHMETIC,
    .subgroup_size = 16,
    .max_invocations = 512,
    .max_shared_bytes = 32 * KIB,
    .max_buffer_range = 256 * MIB,
    .max_buffer_bytes = 2 * GIB,
    .max_texture_side = 16384,
    .max_texels = 1 << 16,
    .packed_halves = true,
    .max_loop_turns = UINT32_MAX,
    .compute_units = 4,
    .flops = 0.4e12,
    .bytes_per_second = 20e9,
};

const struct caps floor_caps = {
    .subgroup_size = 1,
    .max_invocations = 128,
    .max_shared_bytes = 16 * KIB,
    .max_buffer_range = 128 * MIB,
    .max_buffer_bytes = GIB,
    .max_loop_turns = 65535,
    .compute_units = 1,
    .flops = 20e9,
    .bytes_per_second = 4e9,
};
