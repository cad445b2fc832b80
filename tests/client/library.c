/* libvkinfer, through its exported symbols, against a real daemon. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "tests/client/fixture.h"

enum {
    /* So many that the input and the outputs do not ride in messages. */
    MANY_ROWS = 400,
    /* More than the daemon takes at once, and than the socket holds. */
    MANY_JOBS = 600,
};

TestSuite(library, .init = set_up, .fini = tear_down);

static void *run_changing_sizes(void *seed) {
    static const int64_t rows[] = {1, MANY_ROWS, MANY_ROWS, 3, 2 * (int64_t)MANY_ROWS, MANY_ROWS};
    vki_job *job = NULL;

    MUST(vki_job_new, model, &job);
    for (unsigned i = 0; i < COUNT_OF(rows); i++) {
        struct dense run = {1, *(unsigned *)seed + i, rows[i]};
        give_input(job, run);
        MUST(vki_job_run, job);
        expect_outputs(job, run);
    }
    vki_job_free(job);
    return NULL;
}

Test(library, threads_share_a_client_and_jobs_follow_changing_sizes) {
    unsigned seeds[] = {10, 20, 30, 40};
    pthread_t threads[COUNT_OF(seeds)];

    for (size_t i = 0; i < COUNT_OF(seeds); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, run_changing_sizes, &seeds[i]), 0);
    for (size_t i = 0; i < COUNT_OF(seeds); i++)
        pthread_join(threads[i], NULL);
}

Test(library, tensors_lie_in_the_callers_buffer_which_the_job_keeps) {
    struct dense run = {1, 5, 3};
    struct shape shape = DENSE_X(run.rows);
    vki_tensor x = {.offset = 12, .dtype = VKI_FLOAT32, .rank = 2, .shape = shape.dims};
    vki_job *job = NULL;

    MUST(vki_buffer_new, client, 2048, NULL, &x.buffer);
    MUST(vki_job_new, model, &job);
    uint8_t *data = vki_buffer_data(x.buffer);
    memset(data, 0xff, 2048);
    fill_random(data + x.offset, (size_t)run.rows * DENSE_IN, run.input);
    MUST(vki_job_set_input, job, 0, &x);
    MUST(vki_job_want_output, job, 0, false);
    cr_assert_eq(vki_job_set_output(job, 1, x.buffer, 1024, 1025, NULL),
                 VKI_ERROR_INVALID_ARGUMENT);
    MUST(vki_job_set_output, job, 1, x.buffer, 1024, 1024);
    vki_buffer_free(x.buffer);

    MUST(vki_job_prepare, job);
    cr_assert_eq(vki_job_output(job, 1)->shape[1], DENSE_OUT);
    cr_assert_null(vki_job_output_data(job, 1));
    MUST(vki_job_run, job);
    cr_assert_null(vki_job_output(job, 0));
    cr_assert_eq(vki_job_output_data(job, 1), data + 1024);
    dense_expect_elements(data + 1024, run, true);
    vki_job_free(job);
}

static void count_and_free(vki_event *event, void *count) {
    MUST(vki_event_wait, event, 0);
    vki_event_free(event);
    ++*(size_t *)count;
}

Test(library, an_event_loop_hears_of_every_job_whoever_read_its_reply) {
    vki_job *jobs[MANY_JOBS];
    struct pollfd ready = {.events = POLLIN};
    vki_report *status = NULL;
    size_t finished = 0;

    MUST(vki_client_fd, client, &ready.fd);
    for (unsigned i = 0; i < MANY_JOBS; i++) {
        vki_event *event = NULL;
        jobs[i] = new_job((struct dense){1, i, 32});
        MUST(vki_job_submit, jobs[i], &event);
        vki_event_notify(event, count_and_free, &finished);
    }
    MUST(vki_client_status, client, &status);
    cr_assert_eq(vki_report_integer(vki_report_get(status, "pid")), daemon_pid());
    vki_report_free(status);

    cr_assert_eq(finished, 0);
    while (finished < MANY_JOBS) {
        cr_assert_eq(poll(&ready, 1, 60000), 1);
        MUST(vki_client_dispatch, client);
    }
    cr_assert_eq(poll(&ready, 1, 0), 0);
    for (unsigned i = 0; i < MANY_JOBS; i++) {
        expect_outputs(jobs[i], (struct dense){1, i, 32});
        vki_job_free(jobs[i]);
    }
}

Test(library, jobs_and_events_may_be_freed_in_flight) {
    struct dense run = {1, 2, MANY_ROWS};
    vki_job *first = new_job(run);
    vki_job *second = new_job(run);
    vki_event *kept = NULL;
    vki_event *dropped = NULL;
    unsigned seed = 3;

    MUST(vki_job_submit, first, &kept);
    MUST(vki_job_submit, second, &dropped);
    vki_job_free(first);
    vki_event_free(dropped);
    vki_job_free(second);
    MUST(vki_event_wait, kept, VKI_FOREVER);
    vki_event_free(kept);
    run_changing_sizes(&seed);
}

Test(library, a_wait_times_out_and_a_dead_daemon_fails_the_job) {
    vki_job *job = new_job((struct dense){1, 2, 1});
    vki_event *event = NULL;

    kill(daemon_pid(), SIGSTOP);
    MUST(vki_job_submit, job, &event);
    cr_expect_eq(vki_event_wait(event, 5, NULL), VKI_ERROR_TIMEOUT);
    cr_expect_eq(vki_job_run(job, NULL), VKI_ERROR_BUSY);
    kill(daemon_pid(), SIGKILL);
    cr_expect_eq(vki_event_wait(event, VKI_FOREVER, NULL), VKI_ERROR_DISCONNECTED);
    cr_expect_null(vki_job_output(job, 0));
    cr_expect_eq(vki_job_run(job, NULL), VKI_ERROR_DISCONNECTED);
    vki_event_free(event);
    vki_job_free(job);
}

Test(library, options_of_a_later_release_pass_while_their_new_fields_are_zero) {
    struct {
        vki_buffer_options known;
        uint64_t later;
    } options = {.known.size = sizeof options};
    vki_buffer *buffer = NULL;

    MUST(vki_buffer_new, client, 1, &options.known, &buffer);
    vki_buffer_free(buffer);
    options.later = 1;
    cr_expect_eq(vki_buffer_new(client, 1, &options.known, &buffer, NULL), VKI_ERROR_UNSUPPORTED);
    options.known.size = 0;
    cr_expect_eq(vki_buffer_new(client, 1, &options.known, &buffer, NULL),
                 VKI_ERROR_INVALID_ARGUMENT);
}

Test(library, a_value_of_a_later_release_is_unsupported) {
    vki_buffer_options buffer_options = {sizeof buffer_options, .kind = VKI_BUFFER_DEVICE + 1};
    vki_model_options model_options = {sizeof model_options, .precision = VKI_PRECISION_FP16 + 1};
    vki_job_options job_options = {sizeof job_options, .priority = VKI_PRIORITY_URGENT + 1};
    vki_buffer *buffer = NULL;
    vki_model *other = NULL;
    vki_job *job = new_job((struct dense){1, 1, 1});

    cr_expect_eq(vki_buffer_new(client, 1, &buffer_options, &buffer, NULL), VKI_ERROR_UNSUPPORTED);
    cr_expect_eq(vki_model_open(client, "a", &model_options, &other, NULL), VKI_ERROR_UNSUPPORTED);
    cr_expect_eq(vki_job_set_options(job, &job_options, NULL), VKI_ERROR_UNSUPPORTED);
    vki_job_free(job);
}

Test(library, a_report_may_be_left_out) {
    FILE *export = tmpfile();

    MUST(vki_client_gc, client, 0, NULL);
    MUST(vki_cache_export, client, fileno(export), NULL);
    cr_expect_gt(lseek(fileno(export), 0, SEEK_END), 0);
    (void)fclose(export);
}
