/* The daemon as programs meet it: through libvkinfer, from several threads. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <vkinfer.h>

#include "tests/socket/dense.h"

TestSuite(library, .fini = daemon_clean_up);

enum {
    CLIENTS = 6,
    JOBS = 10,
    ROWS_MAX = 3,
};

struct worker {
    const char *socket, *model;
    unsigned number;
    float results[JOBS][ROWS_MAX * DENSE_OUT];
    vki_error error;
    vki_status status;
};

static struct dense run_of(const struct worker *worker, unsigned index) {
    return (struct dense){1, worker->number * JOBS + index,
                          1 + (worker->number + index) % ROWS_MAX};
}

static vki_status run_job(struct worker *worker, vki_job *job, unsigned index) {
    struct dense run = run_of(worker, index);
    float x[ROWS_MAX * DENSE_IN];

    fill_random(x, (size_t)run.rows * DENSE_IN, run.input);
    vki_status status =
        vki_job_copy_input(job, 0, VKI_FLOAT32, 2, DENSE_X(run.rows).dims, x, &worker->error);
    if (status == VKI_OK)
        status = vki_job_run(job, &worker->error);
    if (status == VKI_OK)
        memcpy(worker->results[index], vki_job_output_data(job, 0),
               (size_t)run.rows * DENSE_OUT * sizeof(float));
    return status;
}

/* Criterion cannot assert on this thread, so the results are checked later. */
static void *work(void *context) {
    struct worker *worker = context;
    vki_client_options options = {.size = sizeof options, .socket = worker->socket};
    vki_client *client = NULL;
    vki_model *model = NULL;
    vki_job *job = NULL;

    vki_status status = vki_client_connect(&options, &client, &worker->error);
    if (status == VKI_OK)
        status = vki_model_load(client, worker->model, NULL, &model, &worker->error);
    if (status == VKI_OK)
        status = vki_job_new(model, &job, &worker->error);
    for (unsigned i = 0; i < JOBS && status == VKI_OK; i++)
        status = run_job(worker, job, i);
    worker->status = status;
    vki_job_free(job);
    vki_model_free(model);
    vki_client_free(client);
    return NULL;
}

Test(library, clients_load_one_file_at_once_and_share_its_plans) {
    struct worker workers[CLIENTS];
    pthread_t threads[CLIENTS];

    daemon_start("[batching]\nbatch_rows = 1\n"); /* batches would have plans too */
    dense_save(temporary("m.onnx"), 1);
    AUTO(peer) *observer = peer_connect();
    for (unsigned c = 0; c < CLIENTS; c++) {
        workers[c] = (struct worker){temporary("socket"), temporary("m.onnx"), c};
        cr_assert_eq(pthread_create(&threads[c], NULL, work, &workers[c]), 0);
    }
    for (unsigned c = 0; c < CLIENTS; c++)
        pthread_join(threads[c], NULL);

    for (unsigned c = 0; c < CLIENTS; c++) {
        cr_assert_eq(workers[c].status, VKI_OK, "%s", workers[c].error.text);
        for (unsigned i = 0; i < JOBS; i++)
            dense_expect_elements(workers[c].results[i], run_of(&workers[c], i), false);
    }
    cr_assert_eq(peer_counter(observer, "models", "imports"), 1);
    cr_assert_eq(peer_counter(observer, "plans", "builds"), ROWS_MAX);
    daemon_stop();
}
