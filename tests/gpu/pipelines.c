#include <fcntl.h>
#include <glob.h>
#include <stdio.h>

#include "base/parallel.h"
#include "tests/gpu/fixture.h"

TestSuite(pipelines, .fini = expect_clean_close);

static struct gpu_pool_stats registry_of(struct gpu *gpu) {
    return stats_of(gpu).pools[GPU_POOL_PIPELINES];
}

static void compile_baked(struct gpu *gpu, uint32_t baked) {
    AUTO(plan) *plan = chain_plan(8, 2, baked);

    MUST(gpu_compile_plan, gpu, plan);
}

static bool is_compiled(struct gpu *gpu, uint32_t baked) {
    AUTO(plan) *plan = chain_plan(8, 1, baked);

    return gpu_has_pipeline(gpu, &plan->dispatches.items[0].pipeline);
}

Test(pipelines, serve_a_new_shape_without_compiling_or_locking) {
    AUTO(plan) *plan = chain_plan(77, 10, 5);
    uint64_t misses = registry_of(test_gpu()).misses;

    cr_assert_not(is_compiled(test_gpu(), 5));
    compile_baked(test_gpu(), 5);
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    run_and_expect(instance, 77, chain_total(10, 5));
    cr_assert_eq(registry_of(test_gpu()).misses, misses + 1);
    cr_assert_eq(registry_of(test_gpu()).in_use, 1);
    cr_assert_geq(stats_of(test_gpu()).pipeline_thread_hits, 9);
}

Test(pipelines, are_evicted_oldest_first_and_never_while_in_use) {
    AUTO(gpu) *gpu = open_gpu((struct gpu_config){.idle_pipelines = 2});
    AUTO(plan) *plan = chain_plan(8, 2, 100);
    AUTO(gpu_instance) *held = instance_of(gpu, plan);

    for (uint32_t baked = 0; baked < 6; baked++) {
        compile_baked(gpu, baked);
        cr_assert(is_compiled(gpu, 0));
    }
    cr_assert_not(is_compiled(gpu, 1));
    cr_assert(is_compiled(gpu, 5));
    gpu_trim(gpu, GPU_TRIM_EVERYTHING);
    cr_assert_not(is_compiled(gpu, 0));
    cr_assert_eq(registry_of(gpu).idle, 0);
    run_and_expect(held, 8, chain_total(2, 100));
}

Test(pipelines, on_trial_leave_no_trace) {
    AUTO(plan) *plan = chain_plan(8, 2, 9);
    struct gpu_executable *executable;

    MUST(gpu_executable_new, test_gpu(), plan, NULL, GPU_COMPILE_TRIAL, &executable);
    cr_assert_eq(registry_of(test_gpu()).in_use, 1);
    cr_assert_not(is_compiled(test_gpu(), 9));
    gpu_executable_free(executable);
    cr_assert_eq(registry_of(test_gpu()).in_use + registry_of(test_gpu()).idle, 0);
}

static int run_and_evict(void *gpu, size_t turn, struct error *err) {
    uint32_t baked = (uint32_t)turn % 3;
    AUTO(plan) *plan = chain_plan(8, 3, baked);
    AUTO(gpu_instance) *instance = instance_of(gpu, plan);

    run_and_expect(instance, 8, chain_total(3, baked));
    if (turn % 8 == 0)
        gpu_trim(gpu, GPU_TRIM_EVERYTHING);
    return 0;
}

Test(pipelines, are_shared_by_threads_that_also_evict_them) {
    MUST(parallel_for, 60, 4, run_and_evict, test_gpu());
    cr_assert_eq(registry_of(test_gpu()).in_use, 0);
}

/* Returns how much of the file a new context took. */
static uint64_t start_and_compile(struct gpu_config config) {
    AUTO(gpu) *gpu = open_gpu(config);

    compile_baked(gpu, 1);
    return stats_of(gpu).pipeline_cache_loaded_bytes;
}

static void flip_byte(const char *path, off_t offset) {
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte;

    cr_assert_eq(pread(fd, &byte, 1, offset), 1);
    byte ^= 1;
    cr_assert_eq(pwrite(fd, &byte, 1, offset), 1);
}

Test(pipelines, persist_in_a_file_that_is_checked_and_bounded) {
    /* The magic, the version, the identity, the size, the checksum and the driver's data. */
    static const off_t fields[] = {0, 8, 16, 24, 32, 50};
    char directory[] = "/tmp/vkinfer-pipelines-XXXXXX";
    struct gpu_config config = {.cache_directory = mkdtemp(directory)};
    char pattern[sizeof directory + 2];
    glob_t files;

    cr_assert_eq(start_and_compile(config), 0);
    cr_assert_gt(start_and_compile(config), 0);
    snprintf(pattern, sizeof pattern, "%s/*", directory);
    cr_assert(glob(pattern, 0, NULL, &files) == 0 && files.gl_pathc == 1);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        flip_byte(files.gl_pathv[0], fields[i]);
        cr_assert_eq(start_and_compile(config), 0, "byte %ld is not checked", (long)fields[i]);
    }
    cr_assert_gt(start_and_compile(config), 0);
    cr_assert_eq(truncate(files.gl_pathv[0], 45), 0);
    cr_assert_eq(start_and_compile(config), 0);

    config.pipeline_cache_bytes = 1;
    cr_assert_eq(start_and_compile(config), 0);
    cr_assert_eq(rmdir(directory), 0);
    globfree(&files);
}
