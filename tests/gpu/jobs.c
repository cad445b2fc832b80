#include <sys/mman.h>

#include "gpu/device/context.h"
#include "tests/gpu/fixture.h"

enum {
    WORDS = 333,
    BYTES = WORDS * sizeof(uint32_t),
    SHARED_BYTES = 65536,
};

TestSuite(jobs, .fini = expect_clean_close);

struct shared {
    uint8_t *data;
    bool released;
};

static void unmap(void *context) {
    struct shared *shared = context;

    munmap(shared->data, SHARED_BYTES);
    shared->released = true;
}

static struct gpu_buffer *wrap_memfd(struct gpu *gpu, struct shared *shared) {
    AUTO_CLOSE int fd = memfd_create("tensors", MFD_CLOEXEC);
    struct gpu_buffer *buffer;

    cr_assert(fd >= 0 && ftruncate(fd, SHARED_BYTES) == 0);
    *shared = (struct shared){mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)};
    cr_assert_neq(shared->data, MAP_FAILED);
    MUST(gpu_buffer_wrap, gpu, &(struct gpu_mapping){shared->data, SHARED_BYTES, unmap, shared},
         &buffer);
    return buffer;
}

/* Also checks that nothing but the output changes. */
static void run_in_buffer(struct gpu_instance *instance, struct gpu_buffer *buffer, uint64_t from,
                          uint64_t to, uint32_t total) {
    static uint8_t before[SHARED_BYTES];
    static uint8_t after[SHARED_BYTES];
    struct gpu_job job = {&(struct gpu_tensor){buffer, from}, &(struct gpu_tensor){buffer, to}};

    fill_random(before, SHARED_BYTES);
    MUST(gpu_buffer_write, buffer, 0, before, SHARED_BYTES);
    MUST(gpu_instance_run, instance, &job, NULL);
    MUST(gpu_buffer_read, buffer, 0, after, SHARED_BYTES);
    expect_sums(before + from, after + to, WORDS, total);
    memcpy(after + to, before + to, BYTES);
    cr_assert_eq(memcmp(before, after, SHARED_BYTES), 0);
}

static void run_at_all_offsets(struct gpu *gpu, struct gpu_buffer *buffer) {
    static const uint64_t offsets[][2] = {
        {0, 4096}, {1, 4096}, {256, 8195}, {8, 4100}, {0, SHARED_BYTES - BYTES}};
    AUTO(plan) *plan = chain_plan(WORDS, 4, 0);
    AUTO(gpu_instance) *instance = instance_of(gpu, plan);

    for (size_t i = 0; i < COUNT_OF(offsets); i++)
        run_in_buffer(instance, buffer, offsets[i][0], offsets[i][1], chain_total(4, 0));
}

Test(jobs, use_shared_memory_at_any_offset) {
    for (int staged = 0; staged < 2; staged++) {
        struct shared shared;
        AUTO(gpu) *gpu = open_gpu((struct gpu_config){.no_host_import = staged});
        AUTO(gpu_buffer) *buffer = wrap_memfd(gpu, &shared);
        if (staged || gpu_device(gpu)->software)
            cr_assert_eq(gpu_buffer_is_staged(buffer), !gpu_imports_host_memory(gpu));
        run_at_all_offsets(gpu, buffer);
    }
}

Test(jobs, use_device_memory_at_any_offset) {
    AUTO(gpu_buffer) *buffer = NULL;

    MUST(gpu_buffer_new, test_gpu(), GPU_MEMORY_DEVICE, GPU_USE_CLIENTS, SHARED_BYTES, &buffer);
    run_at_all_offsets(test_gpu(), buffer);
}

Test(jobs, allocate_and_record_nothing_when_warm) {
    struct shared shared;
    AUTO(plan) *plan = chain_plan(WORDS, 5, 0);
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    AUTO(gpu_buffer) *buffer = wrap_memfd(test_gpu(), &shared);
    struct gpu_stats warm;

    for (int round = 0; round < 3; round++) {
        run_and_expect(instance, WORDS, chain_total(5, 0));
        run_in_buffer(instance, buffer, 0, 4096, chain_total(5, 0));
        run_in_buffer(instance, buffer, 3, 8192, chain_total(5, 0));
        if (round == 0)
            warm = stats_of(test_gpu());
    }

    struct gpu_stats after = stats_of(test_gpu());
    cr_assert_eq(after.recordings, warm.recordings);
    cr_assert_eq(after.submissions, warm.submissions + 6);
    for (int pool = 0; pool < GPU_POOLS; pool++) {
        cr_assert_eq(after.pools[pool].misses, warm.pools[pool].misses);
        if (pool != GPU_POOL_FENCES)
            cr_assert_eq(after.pools[pool].hits, warm.pools[pool].hits);
    }
}

Test(jobs, stay_right_when_bindings_are_evicted) {
    struct shared shared;
    AUTO(plan) *plan = chain_plan(WORDS, 3, 0);
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);

    for (int round = 0; round < 2; round++) {
        AUTO(gpu_buffer) *buffer = wrap_memfd(test_gpu(), &shared);
        for (uint64_t i = 0; i < 40; i++)
            run_in_buffer(instance, buffer, i * 256, 32768 + i * 512, chain_total(3, 0));
    }
    cr_assert_eq(stats_of(test_gpu()).pools[GPU_POOL_DESCRIPTORS].in_use, 1);
}

Test(jobs, hold_a_buffer_that_its_owner_frees) {
    struct shared shared;
    AUTO(plan) *plan = chain_plan(WORDS, 3, 0);
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    struct gpu_buffer *buffer = wrap_memfd(test_gpu(), &shared);
    struct gpu_job job = {&(struct gpu_tensor){buffer, 0}, &(struct gpu_tensor){buffer, 4096}};

    MUST(gpu_instance_bind, instance, &job);
    MUST(gpu_submit, instance);
    gpu_buffer_free(buffer);
    cr_assert_not(shared.released);
    MUST(gpu_instance_finish, instance, NULL);
    cr_assert(shared.released);
    run_and_expect(instance, WORDS, chain_total(3, 0));
}

Test(jobs, refuse_a_tensor_outside_its_buffer) {
    struct shared shared;
    AUTO(plan) *plan = chain_plan(WORDS, 1, 0);
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    AUTO(gpu_buffer) *buffer = wrap_memfd(test_gpu(), &shared);
    struct gpu_tensor output = {buffer, SHARED_BYTES - BYTES + 1};
    struct gpu_job job = {&(struct gpu_tensor){buffer, 0}, &output};

    MUST_FAIL(ERROR_INVALID_ARGUMENT, "output 0", gpu_instance_bind, instance, &job);
    output.offset = UINT64_MAX - 3;
    MUST_FAIL(ERROR_INVALID_ARGUMENT, "do not fit", gpu_instance_bind, instance, &job);
    run_and_expect(instance, WORDS, chain_total(1, 0));
}

Test(jobs, share_a_submission) {
    enum {
        JOBS = 5
    };
    static uint32_t words[JOBS][2][WORDS];
    struct gpu_instance *instances[JOBS];
    struct gpu_fence *submission;
    AUTO(plan) *plan = chain_plan(WORDS, 6, 0);

    fill_random(words, sizeof words);
    for (int i = 0; i < JOBS; i++) {
        struct gpu_tensor tensors[] = {{.data = words[i][0]}, {.data = words[i][1]}};
        instances[i] = instance_of(test_gpu(), plan);
        MUST(gpu_instance_bind, instances[i], &(struct gpu_job){&tensors[0], &tensors[1]});
    }
    MUST(gpu_submit_slices, instances, JOBS, true, &submission);
    gpu_fence_free(submission);
    cr_assert_eq(stats_of(test_gpu()).submissions, 1);
    for (int i = JOBS - 1; i >= 0; i--) {
        uint64_t gpu_ns = 0;
        MUST(gpu_instance_finish, instances[i], &gpu_ns);
        cr_assert_gt(gpu_ns, 0);
        expect_sums(words[i][0], words[i][1], WORDS, chain_total(6, 0));
        gpu_instance_free(instances[i]);
    }
}

Test(jobs, of_costly_plans_go_in_pieces_two_at_a_time) {
    static uint32_t words[2][WORDS];
    struct gpu_tensor tensors[] = {{.data = words[0]}, {.data = words[1]}};
    AUTO(plan) *plan = chain_plan(WORDS, 9, 0);

    ARRAY_FOREACH (dispatch, &plan->dispatches)
        dispatch->flops = gpu_caps(test_gpu())->flops;
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    fill_random(words, sizeof words);
    MUST(gpu_instance_bind, instance, &(struct gpu_job){&tensors[0], &tensors[1]});
    MUST(gpu_submit, instance);
    cr_assert_eq(stats_of(test_gpu()).submissions, 2);
    MUST(gpu_instance_finish, instance, NULL);
    cr_assert_eq(stats_of(test_gpu()).submissions, 9);
    expect_sums(words[0], words[1], WORDS, chain_total(9, 0));
    run_and_expect(instance, WORDS, chain_total(9, 0));
}

/* Returns how many submissions it took. */
static uint64_t run_chain(struct gpu_instance *instance, uint32_t length, bool brief) {
    static uint32_t words[2][WORDS];
    struct gpu_tensor tensors[] = {{.data = words[0]}, {.data = words[1]}};
    uint64_t before = stats_of(test_gpu()).submissions;
    uint64_t gpu_ns = 0;
    struct gpu_fence *fence;

    fill_random(words, sizeof words);
    MUST(gpu_instance_bind, instance, &(struct gpu_job){&tensors[0], &tensors[1]});
    if (brief) {
        MUST(gpu_submit, instance);
    } else {
        MUST(gpu_submit_slices, &instance, 1, false, &fence);
        gpu_fence_free(fence);
    }
    MUST(gpu_instance_finish, instance, &gpu_ns);
    cr_assert_gt(gpu_ns, 0);
    expect_sums(words[0], words[1], WORDS, chain_total(length, 0));
    return stats_of(test_gpu()).submissions - before;
}

Test(jobs, of_one_submission_are_recorded_once_more_and_can_still_go_in_pieces) {
    struct gpu_config *config = &test_gpu()->config;
    AUTO(plan) *plan = chain_plan(WORDS, 6, 0);

    config->slice_us = config->submission_us / 8;
    ARRAY_FOREACH (dispatch, &plan->dispatches)
        dispatch->flops = gpu_caps(test_gpu())->flops * config->slice_us * 1e-6 / 4;
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    cr_assert_eq(run_chain(instance, 6, false), 1);

    uint64_t recordings = stats_of(test_gpu()).recordings;
    for (int round = 0; round < 8; round++) {
        cr_assert_eq(run_chain(instance, 6, false), 1);
        cr_assert_gt(run_chain(instance, 6, true), 1);
    }
    cr_assert_eq(stats_of(test_gpu()).recordings, recordings + 1);
}

Test(jobs, of_thousands_of_dispatches_run_and_recycle_their_pools) {
    AUTO(plan) *plan = chain_plan(8, 3000, 0);
    uint64_t misses[2];

    for (int round = 0; round < 2; round++) {
        AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
        run_and_expect(instance, 8, chain_total(3000, 0));
        misses[round] = stats_of(test_gpu()).pools[GPU_POOL_DESCRIPTORS].misses;
    }
    cr_assert_gt(misses[0], 1);
    cr_assert_eq(misses[1], misses[0]);
}

Test(jobs, may_be_empty) {
    struct gpu_job job = {&(struct gpu_tensor){0}, &(struct gpu_tensor){0}};
    AUTO(plan) *no_dispatches = plan_of_words(0);
    AUTO(plan) *no_elements = chain_plan(0, 3, 0);
    AUTO(gpu_instance) *first = instance_of(test_gpu(), no_dispatches);
    AUTO(gpu_instance) *second = instance_of(test_gpu(), no_elements);

    MUST(gpu_instance_run, first, &job, NULL);
    MUST(gpu_instance_profile, first, &job, NULL);
    MUST(gpu_instance_run, second, &job, NULL);
}

Test(jobs, fail_alone_on_a_fault_and_follow_their_seed) {
    uint32_t input = FORBIDDEN;
    uint32_t outputs[3];
    AUTO(plan) *plan = plan_of_words(1);

    add_sum(plan, (struct sum){THE_OUTPUT, THE_INPUT, NO_STORAGE, .with_status = true});
    plan->tail_count = 1;
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    struct gpu_tensor output = {.data = outputs};
    struct gpu_job job = {&(struct gpu_tensor){.data = &input}, &output};

    MUST_FAIL(ERROR_BAD_DATA, "node 'sum': a forbidden word", gpu_instance_run, instance, &job,
              NULL);
    input = 0;
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        output.data = &outputs[i];
        job.seed = i % 2;
        MUST(gpu_instance_run, instance, &job, NULL);
    }
    cr_assert_neq(outputs[0], outputs[1]);
    cr_assert_eq(outputs[0], outputs[2]);
}

static int write_sevens(void *context, size_t index,
                        int (*sink)(void *, uint64_t, const void *, size_t, struct error *),
                        void *sink_context, struct error *err) {
    for (uint64_t offset = 0; offset < BYTES; offset += sizeof(uint32_t))
        if (sink(sink_context, offset, &(uint32_t){7}, sizeof(uint32_t), err) < 0)
            return -1;
    return 0;
}

Test(jobs, read_weights_literals_and_zeroed_counters) {
    static uint32_t input[WORDS];
    static uint32_t output[WORDS];
    static uint32_t hundreds[WORDS];
    AUTO(plan) *plan = plan_of_words(WORDS);
    storage_id between[] = {add_storage(plan, SPACE_ARENA, 0), add_storage(plan, SPACE_ARENA, 0)};
    storage_id literal = add_storage(plan, SPACE_LITERALS, 0);

    for (int i = 0; i < WORDS; i++)
        hundreds[i] = 100;
    MUST(plan_add_literal, plan, hundreds, BYTES, &plan->storages.items[literal].offset);
    cr_assert(ARRAY_PUSH(plan->memory, &plan->weights, (struct weight){.bytes = BYTES}));
    add_sum(plan, (struct sum){between[0], THE_INPUT, add_storage(plan, SPACE_WEIGHT, 0)});
    add_sum(plan, (struct sum){between[1], between[0], literal});
    add_sum(plan, (struct sum){THE_OUTPUT, between[1], add_storage(plan, SPACE_COUNTERS, 0)});
    plan->head_count = plan->tail_count = 1;

    fill_random(input, BYTES);
    MUST(test_run_plan, test_gpu(),
         &(struct test_run){plan, (const void *[]){input}, (void *[]){output}, write_sevens});
    expect_sums(input, output, WORDS, 107);
}

Test(jobs, refuse_a_plan_that_the_device_cannot_bind) {
    AUTO(plan) *plan = chain_plan(WORDS, 3, 0);
    struct storage *storage = &plan->storages.items[plan->dispatches.items[0].slots[0]];
    struct gpu_executable *never;

    storage->offset = plan->arena_bytes;
    MUST_FAIL(ERROR_INTERNAL, "outside its buffer", gpu_executable_new, test_gpu(), plan, NULL,
              GPU_COMPILE_MISSING, &never);
    storage->bytes = gpu_caps(test_gpu())->max_buffer_range + 4;
    MUST_FAIL(ERROR_LIMIT, "range of a buffer", gpu_executable_new, test_gpu(), plan, NULL,
              GPU_COMPILE_MISSING, &never);
}

Test(jobs, can_be_profiled_and_measured) {
    enum {
        LENGTH = 6
    };
    static uint32_t words[2][WORDS];
    struct gpu_job job = {&(struct gpu_tensor){.data = words[0]},
                          &(struct gpu_tensor){.data = words[1]}};
    struct gpu_span spans[LENGTH];
    uint64_t repeated_ns = 0;
    AUTO(plan) *plan = chain_plan(WORDS, LENGTH, 0);

    plan->dispatches.items[3].flops = gpu_caps(test_gpu())->flops;
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    fill_random(words, sizeof words);
    MUST(gpu_instance_profile, instance, &job, spans);
    expect_sums(words[0], words[1], WORDS, chain_total(LENGTH, 0));
    for (int i = 0; i < LENGTH; i++) {
        cr_assert_eq(spans[i].start_ns, i > 0 ? spans[i - 1].end_ns : 0);
        cr_assert_geq(spans[i].end_ns, spans[i].start_ns);
    }
    cr_assert_gt(spans[LENGTH - 1].end_ns, 0);
    MUST(gpu_instance_measure, instance, &job, 4, &repeated_ns);
    cr_assert_gt(repeated_ns, 0);
    run_and_expect(instance, WORDS, chain_total(LENGTH, 0));
}
