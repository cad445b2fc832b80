#include "tests/gpu/fixture.h"

enum {
    WORKGROUP = 64
};

static const uint32_t sum_words[] = {
#include "tests/gpu/sum.inc"
};
static const struct spirv sum_spirv = {.words = sum_words, .bytes = sizeof sum_words};

static uint32_t word_count(const struct plan *plan) {
    return (uint32_t)plan->inputs.items[0].shape.dims[0];
}

storage_id add_storage(struct plan *plan, enum space space, uint32_t index) {
    uint64_t bytes =
        space == SPACE_STATUS ? sizeof(struct status_cell) : word_count(plan) * sizeof(uint32_t);
    storage_id id;

    MUST(plan_add_storage, plan, space, index, bytes, &id);
    if (space == SPACE_ARENA) {
        plan->storages.items[id].offset = plan->arena_bytes;
        plan->arena_bytes += round_up(bytes, STORAGE_ALIGNMENT);
    }
    return id;
}

struct plan *plan_of_words(uint32_t count) {
    struct plan *plan = plan_new();
    struct port port = {DTYPE_U32, SHAPE(count)};

    cr_assert(plan && ARRAY_PUSH(plan->memory, &plan->inputs, port) &&
              ARRAY_PUSH(plan->memory, &plan->outputs, port));
    add_storage(plan, SPACE_INPUT, 0);
    add_storage(plan, SPACE_OUTPUT, 0);
    return plan;
}

void add_sum(struct plan *plan, struct sum sum) {
    uint32_t constants[] = {WORKGROUP, 1, 1, sum.baked};
    uint32_t parameters[] = {word_count(plan), sum.addend, sum.second != NO_STORAGE,
                             sum.with_status};
    storage_id status = sum.with_status ? add_storage(plan, SPACE_STATUS, 0) : NO_STORAGE;
    struct dispatch dispatch = {
        .pipeline = {&sum_spirv, COUNT_OF(constants),
                     arena_copy(plan->memory, constants, sizeof constants)},
        .groups = {(uint32_t)ceil_div(word_count(plan), WORKGROUP), 1, 1},
        .slots = {sum.result, sum.first, sum.second, status, NO_STORAGE, NO_STORAGE, NO_STORAGE,
                  NO_STORAGE},
        .barrier = true,
        .status = status,
        .fault = "a forbidden word",
        .label = "node 'sum'",
    };

    MUST(plan_add_literal, plan, parameters, sizeof parameters, &dispatch.parameters);
    cr_assert(ARRAY_PUSH(NULL, &plan->dispatches, dispatch));
}

struct plan *chain_plan(uint32_t count, uint32_t length, uint32_t baked) {
    struct plan *plan = plan_of_words(count);
    storage_id between[2] = {add_storage(plan, SPACE_ARENA, 0), add_storage(plan, SPACE_ARENA, 0)};
    storage_id from = THE_INPUT;

    for (uint32_t i = 0; i < length; i++) {
        storage_id to = i + 1 == length ? THE_OUTPUT : between[i % 2];
        add_sum(plan, (struct sum){to, from, NO_STORAGE, .baked = baked, .addend = i + 1});
        from = to;
    }
    plan->head_count = length > 1;
    plan->tail_count = 1;
    return plan;
}

uint32_t chain_total(uint32_t length, uint32_t baked) {
    return length * (length + 1) / 2 + length * baked;
}

struct gpu *open_gpu(struct gpu_config config) {
    struct gpu_config environment = test_gpu_config();
    struct gpu *gpu;

    config.device = config.device ? config.device : environment.device;
    config.floor |= environment.floor;
    config.validate = environment.validate;
    config.poison = true;
    MUST(gpu_new, &config, &gpu);
    return gpu;
}

struct gpu_stats stats_of(struct gpu *gpu) {
    struct gpu_stats stats;

    gpu_stats(gpu, &stats);
    return stats;
}

struct gpu_instance *instance_of(struct gpu *gpu, const struct plan *plan) {
    AUTO(gpu_executable) *executable = NULL;
    struct gpu_instance *instance;

    MUST(gpu_executable_new, gpu, plan, NULL, GPU_COMPILE_MISSING, &executable);
    MUST(gpu_instance_new, executable, &instance);
    return instance;
}

void fill_random(void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)data)[i] = (uint8_t)random();
}

void expect_sums(const void *input, const void *output, uint32_t count, uint32_t total) {
    for (size_t i = 0; i < count; i++) {
        uint32_t before;
        uint32_t after;
        memcpy(&before, (const char *)input + i * sizeof before, sizeof before);
        memcpy(&after, (const char *)output + i * sizeof after, sizeof after);
        if (after != before + total)
            cr_assert_fail("word %zu is %#x, not %#x", i, after, before + total);
    }
}

void run_and_expect(struct gpu_instance *instance, uint32_t count, uint32_t total) {
    AUTO_FREE uint32_t *words = calloc(2 * (size_t)count, sizeof *words);
    struct gpu_tensor tensors[] = {{.data = words}, {.data = words + count}};

    cr_assert(words);
    fill_random(words, count * sizeof *words);
    MUST(gpu_instance_run, instance, &(struct gpu_job){&tensors[0], &tensors[1]}, NULL);
    expect_sums(words, words + count, count, total);
}

void expect_clean_close(void) {
    cr_assert_eq(test_gpu_close(), 0, "the validation layer reported errors");
}
