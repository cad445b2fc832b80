#include "tests/gpu/fixture.h"

TestSuite(memory, .fini = expect_clean_close);

static bool is_filled_with(const struct gpu_buffer *buffer, uint8_t byte) {
    const uint8_t *data = gpu_buffer_data(buffer);

    return data[0] == byte && memcmp(data, data + 1, gpu_buffer_bytes(buffer) - 1) == 0;
}

Test(memory, never_overlaps_and_all_comes_back) {
    enum {
        BUFFERS = 64
    };
    struct gpu_buffer *buffers[BUFFERS] = {0};
    struct gpu *gpu = test_gpu();

    for (int step = 0; step < 1000; step++) {
        uint8_t i = (uint8_t)(random() % BUFFERS);
        uint64_t bytes = 1 + (uint64_t)random() % (step % 50 ? 300 * KIB : 9 * MIB);
        if (buffers[i] && !is_filled_with(buffers[i], i))
            cr_assert_fail("buffer %d was overwritten", i);
        gpu_buffer_free(buffers[i]);
        MUST(gpu_buffer_new, gpu, GPU_MEMORY_READBACK, GPU_USE_CLIENTS, bytes, &buffers[i]);
        MUST(gpu_buffer_fill, buffers[i], i);
    }
    for (int i = 0; i < BUFFERS; i++)
        gpu_buffer_free(buffers[i]);

    struct gpu_stats stats = stats_of(gpu);
    struct gpu_pool_stats pool = stats.pools[GPU_POOL_READBACK_MEMORY];
    cr_assert_eq(stats.used_bytes[GPU_USE_CLIENTS], 0);
    cr_assert_eq(stats.cached_bytes, stats.allocated_bytes);
    cr_assert_eq(pool.in_use, 0);
    cr_assert_gt(pool.hits, 10 * pool.misses);
    gpu_trim(gpu, GPU_TRIM_MEMORY);
    cr_assert_eq(stats_of(gpu).allocated_bytes, 0);
}

Test(memory, caches_no_more_than_its_cap) {
    AUTO(gpu) *gpu = open_gpu((struct gpu_config){.cached_bytes = 25 * MIB});
    struct gpu_buffer *buffers[4];

    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        MUST(gpu_buffer_new, gpu, GPU_MEMORY_UPLOAD, GPU_USE_STAGING, 10 * MIB, &buffers[i]);
    cr_assert_eq(stats_of(gpu).used_bytes[GPU_USE_STAGING], 40 * MIB);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        gpu_buffer_free(buffers[i]);
    cr_assert_eq(stats_of(gpu).allocated_bytes, 20 * MIB);
    cr_assert_gt(stats_of(gpu).budget_bytes, 0);
}

Test(memory, refuses_a_buffer_past_the_limit) {
    struct gpu_buffer *never;

    MUST_FAIL(ERROR_LIMIT, "the device's limit", gpu_buffer_new, test_gpu(), GPU_MEMORY_DEVICE,
              GPU_USE_WEIGHTS, UINT64_MAX, &never);
}

Test(memory, streams_a_large_upload_through_small_staging) {
    enum {
        BYTES = 300007,
        PIECE = 70001
    };
    static uint8_t sent[BYTES];
    static uint8_t received[BYTES];
    AUTO(gpu) *gpu = open_gpu((struct gpu_config){.staging_bytes = 32 * KIB});
    AUTO(gpu_buffer) *buffer = NULL;
    AUTO(gpu_upload) *upload = NULL;

    fill_random(sent, BYTES);
    MUST(gpu_buffer_new, gpu, GPU_MEMORY_DEVICE, GPU_USE_WEIGHTS, BYTES, &buffer);
    MUST(gpu_upload_new, gpu, &upload);
    for (size_t done = 0; done < BYTES; done += PIECE)
        MUST(gpu_upload_write, upload, buffer, done, sent + done, MIN(PIECE, BYTES - done));
    cr_assert_eq(stats_of(gpu).used_bytes[GPU_USE_STAGING], 32 * KIB);
    MUST_FAIL(ERROR_INVALID_ARGUMENT, "do not fit", gpu_upload_write, upload, buffer, BYTES, sent,
              1);
    MUST(gpu_upload_finish, upload);
    MUST(gpu_buffer_read, buffer, 0, received, BYTES);
    cr_assert_eq(memcmp(sent, received, BYTES), 0);
}

Test(memory, uploads_many_small_weights_in_one_submission) {
    struct gpu_buffer *buffers[200];
    AUTO(gpu_upload) *upload = NULL;

    MUST(gpu_upload_new, test_gpu(), &upload);
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        MUST(gpu_buffer_new, test_gpu(), GPU_MEMORY_DEVICE, GPU_USE_WEIGHTS, sizeof i, &buffers[i]);
        MUST(gpu_upload_write, upload, buffers[i], 0, &i, sizeof i);
    }
    gpu_buffer_free(buffers[0]);
    MUST(gpu_upload_finish, upload);
    cr_assert_eq(stats_of(test_gpu()).submissions, 1);
    for (size_t i = 1; i < COUNT_OF(buffers); i++) {
        size_t found;
        MUST(gpu_buffer_read, buffers[i], 0, &found, sizeof found);
        cr_assert_eq(found, i);
        gpu_buffer_free(buffers[i]);
    }
}
