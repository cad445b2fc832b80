/* A compilation that does not end. */
#include <criterion/criterion.h>

#include "tests/faults/rig.h"

TestSuite(stuck, .fini = daemon_clean_up);

#define ABANDONED "without waiting for a compilation"

static const struct dense run = {1, 2, 3};

static uint64_t send_request(struct peer *peer, Vkip__Request *request) {
    uint64_t id = peer_queue(peer, request, NULL, 0);

    peer_flush(peer);
    return id;
}

static void await_stall(const struct control *control) {
    while (control->stalled == 0)
        wait_a_little("a compilation");
}

/* Returns once the daemon is stuck on it. */
static uint64_t start_stuck_job(struct control *control, struct peer *peer, uint64_t model) {
    control->stalls_compiler = true;
    uint64_t id = send_request(peer, dense_request(peer, model, run));

    await_stall(control);
    return id;
}

Test(stuck, deadlines_and_cancellation_hold_and_the_plan_is_kept) {
    struct control *control = control_new();

    daemon_start(NULL);
    AUTO(peer) *peer = peer_connect();
    uint64_t model = dense_load(peer, 1);
    uint64_t id = start_stuck_job(control, peer, model);

    /* The first waits for that plan on a worker, and the second for a worker. */
    for (int i = 0; i < 2; i++) {
        Vkip__Request *request = dense_request(peer, model, run);
        request->run->has_deadline_us = true;
        request->run->deadline_us = 50000;
        expect_error(peer_try(peer, request, -1), ERROR_DEADLINE, "while it waited");
    }
    peer_call(peer, REQUEST(CANCEL, cancel, MESSAGE(Cancel, cancel, .request = id)), -1);
    expect_error(peer_receive(peer), ERROR_CANCELLED, "cancelled");
    peer_free(TAKE(peer));

    peer = peer_connect();
    peer_await_counter(peer, "clients", "connected", 1);
    cr_assert_eq(peer_counter(peer, "jobs", "active"), 0);
    control->stalls_compiler = false;
    dense_check(peer, dense_load(peer, 1), run);
    cr_assert_eq(peer_counter(peer, "plans", "builds"), 1);
    daemon_stop();
}

Test(stuck, so_does_the_limit_on_time) {
    struct control *control = control_new();

    daemon_start("[limits]\njob_seconds = 1\n");
    AUTO(peer) *peer = peer_connect();
    uint64_t model = dense_load(peer, 1);
    control->stalls_compiler = true;
    expect_error(peer_try(peer, dense_request(peer, model, run), -1), ERROR_LIMIT, "(job_seconds)");
    control->stalls_compiler = false;
    daemon_stop();
}

Test(stuck, compilations_leave_a_worker_to_a_higher_priority) {
    struct control *control = control_new();

    daemon_start("[daemon]\nworkers = 1\n");
    AUTO(peer) *peer = peer_connect();
    uint64_t model = dense_load(peer, 1);
    uint64_t twin = dense_load(peer, 2);
    dense_check(peer, model, (struct dense){1, 2, 64});
    start_stuck_job(control, peer, model);

    /* It needs a plan, but no pipeline. */
    struct dense urgent = {2, 2, 64};
    Vkip__Request *request = dense_request(peer, twin, urgent);
    request->run->has_priority = true;
    request->run->priority = 1;
    dense_expect_reply(peer, peer_call(peer, request, -1), urgent);
    control->stalls_compiler = false;
    dense_expect_reply(peer, peer_receive(peer), run);
    daemon_stop();
}

static void expect_stop_in_spite_of_it(void) {
    daemon_stop();
    cr_assert_not_null(strstr(daemon_log(), ABANDONED), "%s", daemon_log());
}

Test(stuck, a_job_does_not_hold_up_a_stop) {
    struct control *control = control_new();

    daemon_start("[daemon]\nstop_seconds = 0\n");
    AUTO(peer) *peer = peer_connect();
    start_stuck_job(control, peer, dense_load(peer, 1));
    expect_stop_in_spite_of_it();
}

/* The job is answered, and the next pipelines are compiled in the background. */
static void stall_after_a_job(const char *config) {
    struct control *control = control_new();

    daemon_start(config);
    AUTO(peer) *peer = peer_connect();
    uint64_t model = dense_load(peer, 1);
    Vkip__Tensor *x = shaped_tensor(peer, "x", DTYPE_F32, DENSE_X(run.rows));
    peer_call(peer, REQUEST(PREPARE, prepare, shapes_of(peer, model, x)), -1);
    control->stalls_compiler = true;
    dense_check(peer, model, run);
    await_stall(control);
    dense_check(peer, model, run);
    expect_stop_in_spite_of_it();
}

Test(stuck, nor_does_the_tuner_in_the_background) {
    stall_after_a_job("[tuning]\neffort = wide\n");
}

Test(stuck, nor_does_baking) {
    stall_after_a_job("[tuning]\nbake = yes\n");
}

Test(stuck, nor_do_a_rehearsal_and_a_requested_search) {
    struct control *control = control_new();
    AUTO(onnx_builder) *b = onnx_builder_new(17);

    onnx_input(b, "x", DTYPE_F32, "1,length");
    onnx_node(b, "Softmax", "x", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);
    daemon_start("[daemon]\nstop_seconds = 0\n[tuning]\nrehearsals = 8\n");
    AUTO(peer) *peer = peer_connect();
    Vkip__Shapes *shapes =
        shapes_of(peer, peer_load(peer, b), shaped_tensor(peer, "x", DTYPE_F32, SHAPE(1, 7)));
    control->stalls_compiler = true;
    send_request(peer, REQUEST(TUNE, tune, MESSAGE(Tune, tune, .shapes = shapes)));
    while (control->stalled < 2)
        wait_a_little("both to compile");
    expect_stop_in_spite_of_it();
}
