#include <stdio.h>

#include "tests/gpu/fixture.h"

TestSuite(context, .fini = expect_clean_close);

Test(context, selects_a_device_by_number_name_or_uuid) {
    const struct gpu_device *chosen = gpu_device(test_gpu());
    struct gpu_devices devices;
    char number[16];

    MUST(gpu_list_devices, &devices);
    cr_assert_lt(chosen->index, devices.count);
    cr_assert_str_eq(devices.items[chosen->index].uuid, chosen->uuid);

    snprintf(number, sizeof number, "%u", chosen->index);
    const char *ways[] = {number, chosen->name + 1, chosen->uuid};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        AUTO(gpu) *gpu = open_gpu((struct gpu_config){.device = ways[i]});
        cr_assert_str_eq(gpu_device(gpu)->identity, chosen->identity);
    }
}

Test(context, names_a_device_that_is_not_there) {
    struct gpu *gpu = NULL;

    MUST_FAIL(ERROR_NO_DEVICE, "'abacus'", gpu_new, &(struct gpu_config){.device = "abacus"}, &gpu);
    MUST_FAIL(ERROR_NO_DEVICE, "'99'", gpu_new, &(struct gpu_config){.device = "99"}, &gpu);
    cr_assert_null(gpu);
}

Test(context, refuses_a_software_device_when_told_to) {
    const struct gpu_device *device = gpu_device(test_gpu());
    struct gpu_config config = {.device = device->uuid, .refuse_software = true};
    AUTO(gpu) *gpu = NULL;
    struct error err;

    cr_assert_eq(gpu_new(&config, &gpu, &err) < 0, device->software);
}

Test(context, has_nothing_optional_at_the_floor) {
    AUTO(gpu) *gpu = open_gpu((struct gpu_config){.floor = true});
    AUTO(plan) *plan = chain_plan(100, 3, 0);
    AUTO(gpu_instance) *instance = instance_of(gpu, plan);

    cr_assert_eq(gpu_caps(gpu)->features, 0);
    cr_assert_eq(gpu_caps(gpu)->max_invocations, 128);
    cr_assert_not(gpu_imports_host_memory(gpu));
    run_and_expect(instance, 100, chain_total(3, 0));
}

Test(context, leaves_the_matrix_units_off_when_told_to) {
    AUTO(gpu) *gpu = open_gpu((struct gpu_config){.no_matrix = true});
    const struct caps *all = gpu_caps(test_gpu());
    bool same_identity = strcmp(gpu_device(gpu)->identity, gpu_device(test_gpu())->identity) == 0;

    cr_assert_eq(gpu_caps(gpu)->features,
                 all->features & ~(FEATURE_MATRIX_F16 | FEATURE_MATRIX_I8));
    cr_assert_eq(same_identity, !caps_have(all, FEATURE_MATRIX_F16));
}

Test(context, stays_lost_and_can_be_replaced) {
    AUTO(plan) *plan = chain_plan(64, 3, 0);
    uint32_t input[64] = {0};
    uint32_t output[64] = {0};
    struct gpu_job job = {&(struct gpu_tensor){.data = input},
                          &(struct gpu_tensor){.data = output}};
    struct gpu *lost = open_gpu((struct gpu_config){0});
    AUTO(gpu_instance) *instance = instance_of(lost, plan);
    AUTO(gpu_buffer) *stale = NULL;
    struct gpu_buffer *never;

    MUST(gpu_buffer_new, lost, GPU_MEMORY_DEVICE, GPU_USE_CLIENTS, sizeof input, &stale);
    MUST(gpu_instance_bind, instance, &job);
    MUST(gpu_submit, instance);
    gpu_abandon(lost);
    MUST_FAIL(ERROR_DEVICE_LOST, "lost", gpu_instance_finish, instance, NULL);
    cr_assert_eq(output[0], 0);
    MUST_FAIL(ERROR_DEVICE_LOST, "lost", gpu_instance_run, instance, &job, NULL);
    MUST_FAIL(ERROR_DEVICE_LOST, "lost", gpu_buffer_new, lost, GPU_MEMORY_DEVICE, GPU_USE_CLIENTS,
              4, &never);
    gpu_free(lost);

    AUTO(gpu_instance) *fresh = instance_of(test_gpu(), plan);
    job.inputs = &(struct gpu_tensor){.buffer = stale};
    MUST_FAIL(ERROR_DEVICE_LOST, "its buffer was lost", gpu_instance_run, fresh, &job, NULL);
    run_and_expect(fresh, 64, chain_total(3, 0));
}
