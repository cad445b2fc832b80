#include "tests/client/fixture.h"

#include "base/array.h"

vki_client *client;
vki_model *model;
static ARRAY(vki_buffer *) buffers;

vki_client *connect_client(const vki_client_options *options) {
    vki_client_options named = options ? *options : (vki_client_options){0};
    vki_client *connected = NULL;

    named.size = sizeof named;
    named.socket = temporary("socket");
    while (vki_client_connect(&named, &connected, NULL) != VKI_OK)
        wait_a_little("the daemon");
    return connected;
}

void set_up_with(const char *settings) {
    daemon_start(settings);
    client = connect_client(NULL);
    dense_save(temporary("dense.onnx"), 1);
    MUST(vki_model_load, client, temporary("dense.onnx"), NULL, &model);
}

void set_up(void) {
    set_up_with(NULL);
}

void tear_down(void) {
    vki_client_free(client);
    vki_model_free(model);
    ARRAY_FOREACH (buffer, &buffers)
        vki_buffer_free(*buffer);
    free(buffers.items);
    daemon_clean_up();
}

void give_input(vki_job *job, struct dense run) {
    AUTO_FREE float *x = calloc((size_t)run.rows * DENSE_IN, sizeof *x);

    cr_assert_not_null(x);
    fill_random(x, (size_t)run.rows * DENSE_IN, run.input);
    MUST(vki_job_copy_input, job, 0, VKI_FLOAT32, 2, DENSE_X(run.rows).dims, x);
}

vki_job *new_job(struct dense run) {
    vki_job *job = NULL;

    MUST(vki_job_new, model, &job);
    give_input(job, run);
    return job;
}

void expect_outputs(const vki_job *job, struct dense run) {
    for (size_t i = 0; i < 2; i++) {
        cr_assert_not_null(vki_job_output(job, i));
        cr_assert_eq(vki_job_output(job, i)->shape[0], run.rows);
        dense_expect_elements(vki_job_output_data(job, i), run, i == 1);
    }
}

vki_buffer *new_buffer(vki_buffer_kind kind, uint64_t bytes) {
    vki_buffer_options options = {.size = sizeof options, .kind = kind};
    vki_buffer *buffer = NULL;

    MUST(vki_buffer_new, client, bytes, &options, &buffer);
    cr_assert(ARRAY_PUSH(NULL, &buffers, buffer));
    return buffer;
}

void expect_contents(vki_buffer *buffer, const void *expected) {
    size_t bytes = vki_buffer_size(buffer);
    AUTO_FREE uint8_t *found = malloc(bytes);

    cr_assert_not_null(found);
    memset(found, 0xa5, bytes);
    MUST(vki_read, WHOLE(buffer), found, bytes, NULL, NULL);
    for (size_t i = 0; i < bytes; i++)
        if (found[i] != (expected ? ((const uint8_t *)expected)[i] : 0))
            cr_assert_fail("byte %zu of a buffer of kind %d is %u", i, vki_buffer_kind_of(buffer),
                           found[i]);
}

int64_t counter(const char *group, const char *name) {
    AUTO(peer) *peer = peer_connect();

    return (int64_t)peer_counter(peer, group, name);
}
