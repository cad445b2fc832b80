#include "base/clock.h"
#include "base/log.h"
#include "gpu/pipeline_registry.h"

static bool runs_in_full_subgroups(const struct gpu *gpu, const struct pipeline_key *key) {
    return key->spirv->needs & (FEATURE_SUBGROUPS | FEATURE_MATRIX_F16) &&
           key->constant_count > 0 && key->constants[0] % gpu->caps.subgroup_size == 0;
}

static VkResult create_pipeline(struct gpu *gpu, const struct pipeline_key *key,
                                VkShaderModule module, VkPipelineCache cache, VkPipeline *ret) {
    uint32_t count = key->constant_count + 1;
    AUTO_FREE VkSpecializationMapEntry *entries = calloc(count, sizeof *entries);
    AUTO_FREE uint32_t *values = calloc(count, sizeof *values);
    VkSpecializationInfo constants = {count, entries, count * sizeof *values, values};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroup_size = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = gpu->caps.subgroup_size,
    };
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage.stage = VK_SHADER_STAGE_COMPUTE_BIT,
        .stage.module = module,
        .stage.pName = "main",
        .stage.pSpecializationInfo = &constants,
        .layout = gpu->pipeline_layout,
    };

    if (!entries || !values)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    for (uint32_t i = 0; i < count; i++) {
        bool from_key = i < key->constant_count;
        entries[i] = (VkSpecializationMapEntry){from_key ? i : CONSTANT_HIDE_PARAMETERS,
                                                i * sizeof *values, sizeof *values};
        values[i] = from_key ? key->constants[i] : gpu->hides_parameters;
    }
    if (runs_in_full_subgroups(gpu, key)) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
        info.stage.pNext = gpu->pins_subgroups ? &subgroup_size : NULL;
    }
    return vkCreateComputePipelines(gpu->device, cache, 1, &info, NULL, ret);
}

int pipeline_compile(struct gpu *gpu, const struct pipeline_key *key, VkPipelineCache cache,
                     VkPipeline *ret, struct error *err) {
    VkShaderModuleCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
        .codeSize = key->spirv->bytes,
        .pCode = key->spirv->words,
    };
    VkShaderModule module;

    if (!caps_have(&gpu->caps, key->spirv->needs))
        return error_set(err, ERROR_UNSUPPORTED, "the shader needs features that the device lacks");
    if (gpu_check_alive(gpu, err) < 0 ||
        VK_CHECK(gpu, vkCreateShaderModule(gpu->device, &info, NULL, &module), "load a shader",
                 err) < 0)
        return -1;

    uint64_t start = clock_ns();
    VkResult result = create_pipeline(gpu, key, module, cache, ret);
    log_debug("compiled %zu bytes of SPIR-V in %.1f ms", key->spirv->bytes,
              (double)(clock_ns() - start) / NS_PER_MS);
    vkDestroyShaderModule(gpu->device, module, NULL);
    return VK_CHECK(gpu, result, "compile a pipeline", err);
}
