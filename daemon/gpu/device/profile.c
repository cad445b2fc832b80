/* Guesses a device's speed from its vendor and size. Vulkan reports neither clocks nor bandwidth,
 * and a factor of two does no harm. */
#include "gpu/device/physical.h"

struct profile {
    uint32_t units;                 /* where the driver does not count them */
    double flops, bytes_per_second; /* of one unit */
    double matrix_gain;
};

static const struct profile discrete_profiles[VENDOR_SOFTWARE + 1] = {
    [VENDOR_NVIDIA] = {40, 450e9, 10e9, 3},
    [VENDOR_AMD] = {40, 320e9, 10e9, 3},
    [VENDOR_INTEL] = {24, 500e9, 16e9, 4},
};

static const struct profile integrated_profiles[VENDOR_SOFTWARE + 1] = {
    [VENDOR_NVIDIA] = {8, 250e9, 10e9, 4}, [VENDOR_AMD] = {8, 250e9, 7e9, 2},
    [VENDOR_INTEL] = {4, 250e9, 12e9, 3},  [VENDOR_ADRENO] = {4, 300e9, 10e9, 2},
    [VENDOR_MALI] = {6, 80e9, 4e9, 2},     [VENDOR_SOFTWARE] = {4, 2e9, 1e9, 1},
};

static const struct profile unknown_profile = {4, 25e9, 3e9, 1};

/* NVIDIA's data-centre chips, known by their 64 warps a unit, have stacked memory and matrix units
 * at full rate. */
static const struct profile data_centre_profile = {108, 450e9, 22e9, 10};
enum {
    DATA_CENTRE_WARPS = 64,
    DATA_CENTRE_UNITS = 80
};

/* Sixteen lanes of PCI Express 4, and of 5. */
#define BUS_BYTES_PER_SECOND 25e9
#define DATA_CENTRE_BUS_BYTES_PER_SECOND 50e9

static bool is_discrete(const struct physical *physical) {
    return physical->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static const struct profile *profile_of(const struct physical *physical) {
    const struct profile *profiles =
        is_discrete(physical) ? discrete_profiles : integrated_profiles;

    if (physical->nvidia_cores.shaderWarpsPerSM == DATA_CENTRE_WARPS &&
        physical->nvidia_cores.shaderSMCount >= DATA_CENTRE_UNITS)
        return &data_centre_profile;
    return profiles[physical->vendor].units ? &profiles[physical->vendor] : &unknown_profile;
}

static uint32_t counted_units(const struct physical *physical) {
    const VkPhysicalDeviceShaderCorePropertiesAMD *amd = &physical->amd_cores;

    if (physical->nvidia_cores.shaderSMCount)
        return physical->nvidia_cores.shaderSMCount;
    return amd->shaderEngineCount * amd->shaderArraysPerEngineCount *
           amd->computeUnitsPerShaderArray;
}

void profile_estimate(const struct physical *physical, struct caps *caps) {
    const struct profile *profile = profile_of(physical);
    uint32_t counted = counted_units(physical);

    caps->compute_units = counted ? counted : profile->units;
    caps->flops = caps->compute_units * profile->flops;
    caps->bytes_per_second = caps->compute_units * profile->bytes_per_second;
    if (is_discrete(physical))
        caps->bus_bytes_per_second = profile == &data_centre_profile
                                         ? DATA_CENTRE_BUS_BYTES_PER_SECOND
                                         : BUS_BYTES_PER_SECOND;
    caps->fast_integer_dot = physical->integer_dot.integerDotProduct4x8BitPackedSignedAccelerated;
    caps->matrix_flops = caps->flops;
    if (caps_have(caps, FEATURE_MATRIX_F16))
        caps->matrix_flops *= profile->matrix_gain;
}
