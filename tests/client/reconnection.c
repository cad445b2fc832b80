/* A client outlives its daemon. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/client/fixture.h"

TestSuite(reconnection, .init = set_up, .fini = tear_down);

enum {
    /* So many that the job's tensors lie in host buffers of its own. */
    MANY_ROWS = 400,
    THREADS = 4,
};

static void kill_daemon(void) {
    kill(daemon_pid(), SIGKILL);
    daemon_wait(daemon_pid());
}

static void restart_daemon(void) {
    kill_daemon();
    daemon_start(NULL);
    peer_free(peer_connect());
}

Test(reconnection, an_idle_client_keeps_its_models_jobs_and_host_buffers) {
    struct dense run = {1, 5, MANY_ROWS};
    vki_job *job = new_job(run);
    vki_buffer *host = new_buffer(VKI_BUFFER_HOST, 4);
    vki_buffer *shared = new_buffer(VKI_BUFFER_SHARED, 4);
    vki_buffer *device = new_buffer(VKI_BUFFER_DEVICE, 4);
    void *data = NULL;

    MUST(vki_job_run, job);
    MUST(vki_job_run, job);
    cr_assert_eq(unlink(temporary("dense.onnx")), 0);
    for (int i = 0; i < 2; i++) {
        MUST(vki_buffer_lock, host, VKI_WRITE, &data);
        memcpy(data, "kept", 4);
        restart_daemon();
        give_input(job, (run.input++, run));
        MUST(vki_job_run, job);
        expect_outputs(job, run);
        MUST(vki_buffer_unlock, host);
    }
    vki_buffer *fresh = new_buffer(VKI_BUFFER_DEVICE, 4);
    MUST(vki_copy, WHOLE(fresh), WHOLE(host), NULL, NULL);
    MUST_FAIL(VKI_ERROR_BUFFER_LOST, "make another", vki_fill, WHOLE(device), "x", 1, NULL, NULL);
    MUST_FAIL(VKI_ERROR_BUFFER_LOST, "make another", vki_buffer_lock, shared, VKI_READ, &data);
    expect_contents(fresh, "kept");
    vki_job_free(job);
    daemon_stop();
}

static bool is_readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){fd, POLLIN}, 1, timeout_ms) == 1;
}

Test(reconnection, work_in_flight_fails_and_an_event_loop_goes_on) {
    struct dense run = {1, 6, 2};
    vki_job *job = new_job(run);
    vki_job *follower = new_job(run);
    vki_event *event = NULL;
    int fd = -1;

    MUST(vki_client_fd, client, &fd);
    kill(daemon_pid(), SIGSTOP);
    MUST(vki_job_submit, job, &event);
    MUST(vki_job_after, follower, &event, 1);
    kill_daemon();
    cr_assert(is_readable(fd, -1));
    MUST_FAIL(VKI_ERROR_DISCONNECTED, "lost the connection", vki_client_dispatch, client);
    MUST_FAIL(VKI_ERROR_DISCONNECTED, "lost the connection", vki_event_wait, event, 0);
    MUST_FAIL(VKI_ERROR_DISCONNECTED, "no daemon answers", vki_job_run, job);
    cr_assert_not(is_readable(fd, 0));
    vki_event_free(event);

    daemon_start(NULL);
    peer_free(peer_connect());
    MUST_FAIL(VKI_ERROR_CANCELLED, "waits for", vki_job_run, follower);
    MUST(vki_job_submit, job, &event);
    cr_assert(is_readable(fd, -1));
    MUST(vki_client_dispatch, client);
    MUST(vki_event_wait, event, VKI_FOREVER);
    expect_outputs(job, run);
    vki_event_free(event);
    vki_job_free(job);
    vki_job_free(follower);
    daemon_stop();
}

Test(reconnection, a_model_whose_file_has_changed_fails_alone) {
    struct dense run = {1, 7, 2};
    vki_job *job = new_job(run);
    vki_model *other = NULL;
    vki_job *other_job = NULL;

    dense_save(temporary("other.onnx"), 2);
    MUST(vki_model_load, client, temporary("other.onnx"), NULL, &other);
    MUST(vki_job_new, other, &other_job);
    give_input(other_job, run);
    dense_save(temporary("other.onnx"), 3);
    restart_daemon();
    MUST_FAIL(VKI_ERROR_NOT_FOUND, "its files have changed", vki_job_run, other_job);
    MUST(vki_job_run, job);
    expect_outputs(job, run);
    vki_job_free(job);
    vki_job_free(other_job);
    vki_model_free(other);
    daemon_stop();
}

Test(reconnection, can_be_left_to_the_caller) {
    vki_client *manual = connect_client(&(vki_client_options){.no_reconnect = 1});
    vki_report *status = NULL;

    restart_daemon();
    MUST_FAIL(VKI_ERROR_DISCONNECTED, "lost the connection", vki_client_status, manual, &status);
    MUST(vki_client_reconnect, manual);
    MUST(vki_client_status, manual, &status);
    cr_assert_eq(vki_report_integer(vki_report_get(status, "pid")), daemon_pid());
    vki_report_free(status);
    vki_client_free(manual);
    daemon_stop();
}

struct runner {
    pthread_t thread;
    vki_job *job;
    atomic_uint runs;
    atomic_bool stop;
    vki_error error; /* other than a lost connection */
};

static void *keep_running(void *context) {
    struct runner *runner = context;
    vki_status status = VKI_ERROR_DISCONNECTED;

    while (status == VKI_ERROR_DISCONNECTED || (status == VKI_OK && !runner->stop)) {
        vki_buffer *passing = NULL;
        if (vki_buffer_new(client, 1, NULL, &passing, NULL) == VKI_OK)
            vki_buffer_free(passing);
        status = vki_job_run(runner->job, &runner->error);
        runner->runs += status == VKI_OK;
    }
    runner->error.code = status;
    runner->stop = true;
    return NULL;
}

static void await_runs(struct runner *runners) {
    for (struct runner *runner = runners; runner < runners + THREADS; runner++)
        for (unsigned enough = runner->runs + 2; runner->runs < enough && !runner->stop;)
            wait_a_little("a thread's jobs");
}

Test(reconnection, threads_wait_for_the_next_daemon_together) {
    static struct runner runners[THREADS];

    vki_model_free(model);
    vki_client_free(client);
    client = connect_client(&(vki_client_options){.reconnect_wait_ms = 600000});
    MUST(vki_model_load, client, temporary("dense.onnx"), NULL, &model);
    for (unsigned i = 0; i < THREADS; i++)
        runners[i].job = new_job((struct dense){1, i, MANY_ROWS});
    for (unsigned i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&runners[i].thread, NULL, keep_running, &runners[i]), 0);
    await_runs(runners);
    for (int i = 0; i < 2; i++) {
        restart_daemon();
        await_runs(runners);
    }
    for (unsigned i = 0; i < THREADS; i++) {
        runners[i].stop = true;
        pthread_join(runners[i].thread, NULL);
        cr_assert_eq(runners[i].error.code, VKI_OK, "%s", runners[i].error.text);
        expect_outputs(runners[i].job, (struct dense){1, i, MANY_ROWS});
        vki_job_free(runners[i].job);
    }
    daemon_stop();
}
