/* Jobs that wait together, and run as one. */
#include <criterion/criterion.h>
#include <sys/resource.h>

#include "tests/socket/dense.h"

TestSuite(batching, .fini = daemon_clean_up);

/* With one instance, jobs that are sent together do wait together. */
#define CROWDED "[pools]\ninstances = 1\n"

enum {
    JOBS = 12
};

/* Sends the requests at once, and puts the replies in their order. Returns the largest batch. */
static uint32_t run_together(struct peer *peer, Vkip__Request *const *requests,
                             const Vkip__Reply **replies) {
    uint64_t first = peer->last_id + 1;
    uint32_t largest = 1;

    for (int i = 0; i < JOBS; i++)
        peer_queue(peer, requests[i], NULL, 0);
    for (int i = 0; i < JOBS; i++) {
        const Vkip__Reply *reply = peer_receive(peer);
        cr_assert(reply && reply->id - first < JOBS);
        replies[reply->id - first] = reply;
        if (reply->body_case == VKIP__REPLY__BODY_RUN)
            largest = MAX(largest, reply->run->batch_size);
    }
    return largest;
}

/* After this, the daemon has the batches that it will ever have for such traffic. */
static void make_it_try(struct peer *peer, Vkip__Request *const *requests) {
    const Vkip__Reply *replies[JOBS];

    for (int round = 0; round < 6; round++) {
        run_together(peer, requests, replies);
        peer_await_counter(peer, "jobs", "batches_preparing", 0);
    }
}

static void check_dense(const char *settings, int64_t rows, bool opts_out, bool is_batched) {
    Vkip__Request *requests[JOBS];
    const Vkip__Reply *replies[JOBS];

    daemon_start(settings);
    AUTO(peer) *peer = peer_connect();
    uint64_t model = dense_load(peer, 1);
    for (unsigned i = 0; i < JOBS; i++) {
        requests[i] = dense_request(peer, model, (struct dense){1, i, rows});
        requests[i]->run->has_no_batching = requests[i]->run->no_batching = opts_out;
    }
    make_it_try(peer, requests);
    cr_assert_eq(run_together(peer, requests, replies) > 1, is_batched);
    for (unsigned i = 0; i < JOBS; i++)
        dense_expect_reply(peer, replies[i], (struct dense){1, i, rows});

    cr_assert_eq(peer_call(peer, requests[0], -1)->run->batch_size, 1, "it waited for company");
    daemon_stop();
}

Test(batching, gives_each_job_its_own_rows) {
    check_dense(CROWDED, 3, false, true);
}

Test(batching, is_not_for_jobs_that_opt_out) {
    check_dense(CROWDED, 1, true, false);
}

Test(batching, is_not_for_jobs_that_are_large_already) {
    check_dense(CROWDED "[batching]\nbatch_rows = 5\n", 3, false, false);
}

/* Tensors this large are gathered by the GPU, unless they are staged. */
enum {
    CHANNELS = 3,
    SIDE = 41,
    PICTURE = CHANNELS * SIDE * SIDE,
    PICTURE_BYTES = PICTURE * sizeof(float),
    POISONED_JOB = 5,
};

static uint64_t load_convolution(struct peer *peer) {
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    float weights[CHANNELS * CHANNELS * 3 * 3];

    fill_random(weights, COUNT_OF(weights), 1);
    onnx_input(b, "x", DTYPE_F32, "batch,3,41,41");
    onnx_initializer(b, "w", DTYPE_F32, SHAPE(CHANNELS, CHANNELS, 3, 3), weights);
    onnx_node(b, "Conv", "x,w", "y");
    ONNX_INTS(b, "pads", 1, 1, 1, 1);
    onnx_node(b, "GlobalAveragePool", "y", "mean");
    onnx_output(b, "y", DTYPE_F32, NULL);
    onnx_output(b, "mean", DTYPE_F32, NULL);
    return peer_load(peer, b);
}

static void check_buffers(const char *settings) {
    static double alone[JOBS][PICTURE];
    Vkip__Request *requests[JOBS];
    const Vkip__Reply *replies[JOBS];
    struct shape shape = SHAPE(1, CHANNELS, SIDE, SIDE);

    daemon_start(settings);
    AUTO(peer) *peer = peer_connect();
    uint64_t model = load_convolution(peer);
    struct shared x = peer_share(peer, (size_t)JOBS * PICTURE_BYTES);
    struct shared y = peer_share(peer, (size_t)JOBS * PICTURE_BYTES);
    for (unsigned i = 0; i < JOBS; i++) {
        uint64_t at = (uint64_t)i * PICTURE_BYTES;
        if (i != POISONED_JOB)
            fill_random(x.data + at, PICTURE, i);
        requests[i] = run_request(peer, model, INPUTS(buffer_tensor(peer, shape, x.handle, at)),
                                  OUTPUTS(wanted_output(peer, "y", y.handle, at)));
        requests[i]->run->outputs[0]->has_capacity = true;
        requests[i]->run->outputs[0]->capacity = PICTURE_BYTES;
        cr_assert_eq(peer_call(peer, requests[i], -1)->run->batch_size, 1);
        for (int k = 0; k < PICTURE; k++)
            alone[i][k] = ((const float *)(y.data + at))[k];
    }

    make_it_try(peer, requests);
    memset(y.data, UINT8_MAX, (size_t)JOBS * PICTURE_BYTES);
    cr_assert_gt(run_together(peer, requests, replies), 1);
    cr_assert_gt(replies[POISONED_JOB]->run->batch_size, 1);
    for (size_t i = 0; i < JOBS; i++)
        if (i != POISONED_JOB)
            expect_close(y.data + i * PICTURE_BYTES, alone[i], PICTURE);
    daemon_stop();
}

Test(batching, matches_single_jobs_beside_one_that_is_all_nans) {
    check_buffers(CROWDED);
}

Test(batching, matches_them_when_staged_sliced_and_polled) {
    check_buffers(CROWDED "[gpu]\nhost_import = no\nslice_us = 1\nsubmission_us = 1\n"
                          "[daemon]\nspin_us = 100000\n");
}

/* A softmax over the batch gives 1 to a job that is alone. */
Test(batching, leaves_a_model_that_mixes_rows_alone) {
    Vkip__Request *requests[JOBS];
    const Vkip__Reply *replies[JOBS];

    daemon_start(CROWDED);
    AUTO(peer) *peer = peer_connect();
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    onnx_input(b, "x", DTYPE_F32, "batch,2");
    onnx_node(b, "Softmax", "x", "weight");
    onnx_int(b, "axis", 0);
    onnx_node(b, "Mul", "x,weight", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);
    uint64_t model = peer_load(peer, b);
    for (int i = 0; i < JOBS; i++)
        requests[i] = run_request(
            peer, model,
            INPUTS(inline_tensor(peer, NULL, DTYPE_F32, SHAPE(1, 2), (float[]){(float)i, 7})),
            NULL);

    make_it_try(peer, requests);
    run_together(peer, requests, replies);
    for (int i = 0; i < JOBS; i++)
        expect_close(output_elements(peer, replies[i], 0, DTYPE_F32, SHAPE(1, 2)), (double[]){i, 7},
                     2);
    cr_assert_eq(peer_counter(peer, "jobs", "batches"), 0);
    cr_assert_gt(peer_counter(peer, "jobs", "batches_refused"), 0);
    daemon_stop();
}

Test(batching, a_bad_index_fails_its_own_job_only) {
    Vkip__Request *requests[JOBS];
    const Vkip__Reply *replies[JOBS];
    float table[JOBS];

    daemon_start(CROWDED);
    AUTO(peer) *peer = peer_connect();
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    fill_random(table, JOBS, 1);
    onnx_input(b, "index", DTYPE_I64, "batch");
    onnx_initializer(b, "table", DTYPE_F32, SHAPE(JOBS), table);
    onnx_node(b, "Gather", "table,index", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);
    uint64_t model = peer_load(peer, b);
    for (int64_t i = 0; i < JOBS; i++) {
        int64_t index = i == POISONED_JOB ? JOBS : i;
        requests[i] = run_request(
            peer, model, INPUTS(inline_tensor(peer, NULL, DTYPE_I64, SHAPE(1), &index)), NULL);
    }

    make_it_try(peer, requests);
    uint64_t batched = peer_counter(peer, "jobs", "batched");
    run_together(peer, requests, replies);
    cr_assert_gt(peer_counter(peer, "jobs", "batched") - batched, POISONED_JOB);
    for (int i = 0; i < JOBS; i++) {
        if (i == POISONED_JOB)
            expect_error(replies[i], ERROR_BAD_DATA, "index");
        else
            expect_close(output_elements(peer, replies[i], 0, DTYPE_F32, SHAPE(1)),
                         (double[]){table[i]}, 1);
    }
    daemon_stop();
}

Test(batching, five_hundred_connections_are_served) {
    static struct peer *peers[500];
    static uint64_t models[COUNT_OF(peers)];
    struct rlimit files;

    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &files), 0);
    files.rlim_cur = files.rlim_max;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &files), 0);
    daemon_start(NULL);
    dense_save(temporary("dense.onnx"), 1);
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        peers[i] = peer_connect();
        models[i] = peer_load_path(peers[i], temporary("dense.onnx"));
    }
    cr_assert_eq(peer_counter(peers[0], "clients", "connected"), COUNT_OF(peers));

    for (unsigned round = 0; round < 3; round++) {
        for (unsigned i = 0; i < COUNT_OF(peers); i++) {
            peer_queue(peers[i],
                       dense_request(peers[i], models[i], (struct dense){1, i + round, 1}), NULL,
                       0);
            peer_flush(peers[i]);
        }
        for (unsigned i = 0; i < COUNT_OF(peers); i++)
            dense_expect_reply(peers[i], peer_receive(peers[i]), (struct dense){1, i + round, 1});
    }
    for (size_t i = 0; i < COUNT_OF(peers); i++)
        peer_free(peers[i]);
    daemon_stop();
}
