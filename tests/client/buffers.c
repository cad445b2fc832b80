/* Buffers as jobs' tensors, their locks, and events. */
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/client/fixture.h"

TestSuite(buffers, .fini = tear_down);

#define STAGED "[gpu]\nhost_import = no\n"

enum {
    ROWS = 5,
    X_BYTES = ROWS * DENSE_IN * sizeof(float),
    Y_BYTES = ROWS * DENSE_OUT * sizeof(float),
    ROOM = 4096,
};

static void set_input(vki_job *job, vki_buffer *buffer, uint64_t offset, struct shape shape) {
    MUST(vki_job_set_input, job, 0, &(vki_tensor){buffer, offset, VKI_FLOAT32, 2, shape.dims});
}

/* Of the dense model, with its first output alone. */
static vki_job *job_between(vki_buffer *input, uint64_t from, vki_buffer *output, uint64_t to) {
    vki_job *job = NULL;

    MUST(vki_job_new, model, &job);
    set_input(job, input, from, DENSE_X(ROWS));
    MUST(vki_job_set_output, job, 0, output, to, Y_BYTES);
    MUST(vki_job_want_output, job, 1, false);
    return job;
}

static vki_model *load_relu(void) {
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    vki_model *relu = NULL;

    onnx_input(b, "y", DTYPE_F32, "batch,24");
    onnx_node(b, "Relu", "y", "z");
    onnx_output(b, "z", DTYPE_F32, "batch,24");
    onnx_builder_save(b, temporary("relu.onnx"));
    MUST(vki_model_load, client, temporary("relu.onnx"), NULL, &relu);
    return relu;
}

static void submit_and_forget(vki_job *job) {
    vki_event *event = NULL;

    MUST(vki_job_submit, job, &event);
    vki_event_free(event);
}

Test(buffers, two_models_chain_with_no_trip_to_the_host) {
    set_up();
    vki_model *relu = load_relu();
    vki_buffer *between = new_buffer(VKI_BUFFER_DEVICE, ROOM);
    vki_job *first = NULL;
    vki_job *second = NULL;

    MUST(vki_job_new, relu, &second);
    for (unsigned offset = 0; offset < 600; offset += 257) {
        struct dense run = {1, offset, ROWS};
        int64_t up = counter("memory", "from_host_bytes");
        int64_t down = counter("memory", "to_host_bytes");

        first = new_job(run);
        MUST(vki_job_set_output, first, 0, between, offset, Y_BYTES);
        MUST(vki_job_set_output, first, 1, between, ROOM / 2, Y_BYTES);
        set_input(second, between, offset, DENSE_Y(ROWS));
        submit_and_forget(first);
        MUST(vki_job_run, second);
        dense_expect_elements(vki_job_output_data(second, 0), run, true);
        cr_assert_not_null(vki_job_output(first, 0));
        cr_assert_null(vki_job_output_data(first, 0));
        cr_assert_eq(counter("memory", "from_host_bytes") - up, X_BYTES);
        cr_assert_eq(counter("memory", "to_host_bytes") - down, Y_BYTES);
        vki_job_free(first);
    }
    vki_job_free(second);
    vki_model_free(relu);
    daemon_stop();
}

static void run_between(vki_buffer_kind from, vki_buffer_kind to, unsigned offset) {
    struct dense run = {1, offset + from * 3 + to, ROWS};
    vki_buffer *input = new_buffer(from, ROOM);
    vki_buffer *output = new_buffer(to, ROOM);
    vki_job *job = job_between(input, offset, output, offset);
    vki_event *events[2];
    uint8_t data[ROOM];

    fill_random(data, X_BYTES / sizeof(float), run.input);
    MUST(vki_write, BYTES(input, offset, X_BYTES), data, X_BYTES, NULL, &events[0]);
    MUST(vki_fill, WHOLE(output), "\xff", 1, NULL, &events[1]);
    submit_and_forget(job);
    vki_job_free(job);
    MUST(vki_read, WHOLE(output), data, ROOM, NULL, NULL);
    dense_expect_elements(data + offset, run, false);
    cr_assert(data[offset - 1] == 0xff && data[offset + Y_BYTES] == 0xff);
    vki_event_free(events[0]);
    vki_event_free(events[1]);
}

Test(buffers, any_kind_at_any_offset_is_an_input_or_an_output) {
    set_up_with(STAGED);
    for (vki_buffer_kind from = 0; from <= VKI_BUFFER_DEVICE; from++)
        for (vki_buffer_kind to = 0; to <= VKI_BUFFER_DEVICE; to++)
            run_between(from, to, (from + to) % 2 ? 256 : 13);
    daemon_stop();
}

Test(buffers, locks_nest_wait_for_jobs_and_move_only_what_they_need) {
    set_up_with(STAGED);
    struct dense run = {1, 7, ROWS};
    vki_buffer *input = new_buffer(VKI_BUFFER_SHARED, ROOM);
    vki_buffer *output = new_buffer(VKI_BUFFER_SHARED, ROOM);
    vki_job *job = job_between(input, 0, output, 0);
    int64_t up = counter("memory", "from_host_bytes");
    void *data = NULL;
    void *again = NULL;

    cr_assert_null(vki_buffer_data(input));
    MUST(vki_buffer_lock, input, VKI_WRITE, &data);
    fill_random(data, X_BYTES / sizeof(float), run.input);
    MUST(vki_buffer_lock, input, VKI_READ, &again);
    cr_assert_eq(again, data);
    MUST(vki_buffer_unlock, input);
    MUST_FAIL(VKI_ERROR_BUSY, "locked for writing", vki_job_run, job);
    MUST(vki_buffer_unlock, input);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "not locked", vki_buffer_unlock, input);

    MUST(vki_buffer_lock, input, VKI_READ, &data);
    submit_and_forget(job);
    for (int i = 0; i < 2; i++) {
        MUST(vki_buffer_lock, output, VKI_READ, &data);
        dense_expect_elements(data, run, false);
        MUST_FAIL(VKI_ERROR_BUSY, "locked for reading", vki_job_run, job);
        MUST(vki_buffer_unlock, output);
    }
    MUST(vki_buffer_unlock, input);
    cr_assert_eq(counter("memory", "from_host_bytes") - up, (int64_t)round_up(ROOM, getpagesize()));
    cr_assert_eq(counter("memory", "to_host_bytes"), (int64_t)round_up(ROOM, getpagesize()));

    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "copy to it", vki_buffer_lock,
              new_buffer(VKI_BUFFER_DEVICE, 1), VKI_READ, &data);
    vki_job_free(job);
    daemon_stop();
}

Test(buffers, an_image_is_locked_by_plane_and_keeps_its_padding) {
    set_up_with(STAGED);
    vki_image_layout layout = {VKI_FORMAT_NV12, 3, 3, .planes = {{.pitch = 5}, {.pitch = 6}}};
    vki_buffer_options options = {.size = sizeof options, .kind = VKI_BUFFER_SHARED};
    vki_image *image = NULL;
    vki_image *other = NULL;
    void *planes[VKI_PLANES_MAX];

    MUST(vki_image_new, client, &layout, &options, &image);
    MUST(vki_fill, PIXELS(image), "yuv", 3, NULL, NULL);
    MUST(vki_image_lock, image, VKI_READ, planes);
    cr_assert_arr_eq(planes[0], "yyy\0\0yyy\0\0yyy\0\0", 15);
    cr_assert_arr_eq(planes[1], "uvuv\0\0uvuv\0\0", 12);
    cr_assert_null(planes[2]);
    MUST(vki_image_unlock, image);

    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "a pixel of 3", vki_fill, PIXELS(image), "yu", 2, NULL,
              NULL);
    MUST(vki_image_new, client, &(vki_image_layout){VKI_FORMAT_R8, 17, 1}, NULL, &other);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "converts nothing", vki_copy, PIXELS(other),
              PIXELS(image), NULL, NULL);
    vki_image_free(image);
    vki_image_free(other);
    daemon_stop();
}

Test(buffers, work_waits_for_the_events_that_it_names_and_fails_with_them) {
    set_up();
    vki_buffer *mark = new_buffer(VKI_BUFFER_DEVICE, 4);
    vki_job *cold = new_job((struct dense){1, 1, ROWS});
    vki_event *event = NULL;
    vki_event *filled = NULL;
    vki_transfer_options after = {.size = sizeof after, .after = &event, .after_count = 1};

    MUST(vki_job_submit, cold, &event);
    MUST(vki_fill, WHOLE(mark), "a", 1, &after, NULL);
    MUST(vki_event_wait, event, 0);
    vki_event_free(event);

    MUST(vki_job_set_output, cold, 0, new_buffer(VKI_BUFFER_DEVICE, 1), 0, 1);
    MUST(vki_job_submit, cold, &event);
    MUST(vki_fill, WHOLE(mark), "b", 1, &after, &filled);
    vki_job *last = new_job((struct dense){1, 2, ROWS});
    MUST(vki_job_after, last, &filled, 1);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "waits for", vki_job_run, last);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "waits for", vki_fill, WHOLE(mark), "c", 1, &after, NULL);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "has room for 1", vki_event_wait, event, 0);
    expect_contents(mark, "aaaa");
    MUST(vki_job_run, last);
    expect_outputs(last, (struct dense){1, 2, ROWS});

    vki_event_free(event);
    vki_event_free(filled);
    vki_job_free(cold);
    vki_job_free(last);
    daemon_stop();
}

Test(buffers, new_memory_is_zeros_and_all_goes_with_its_connection) {
    set_up_with(STAGED "[limits]\nbuffer_bytes = 3M\n");
    vki_client *other = connect_client(NULL);
    vki_buffer_options options = {.size = sizeof options, .kind = VKI_BUFFER_DEVICE};
    vki_buffer *used[2];
    vki_buffer *refused = NULL;

    for (size_t i = 0; i < COUNT_OF(used); i++) {
        MUST(vki_buffer_new, other, MIB + 1, &options, &used[i]);
        MUST(vki_fill, WHOLE(used[i]), "secret", 6, NULL, NULL);
    }
    MUST_FAIL(VKI_ERROR_LIMIT, "buffer_bytes", vki_buffer_new, other, MIB, &options, &refused);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "different clients", vki_copy, BYTES(used[0], 0, 1),
              WHOLE(new_buffer(VKI_BUFFER_HOST, 1)), NULL, NULL);
    vki_client_free(other);
    while (counter("memory", "clients_bytes") > 0)
        wait_a_little("the buffers to go");
    vki_buffer_free(used[0]);
    vki_buffer_free(used[1]);

    expect_contents(new_buffer(VKI_BUFFER_DEVICE, MIB / 2 + 1), NULL);
    expect_contents(new_buffer(VKI_BUFFER_SHARED, MIB / 2), NULL);
    daemon_stop();
}

Test(buffers, a_sealed_memfd_is_adopted) {
    set_up();
    AUTO_CLOSE int fd = memfd_create("frames", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    vki_buffer *buffer = NULL;
    char text[7] = {0};

    cr_assert_eq(write(fd, "frames", 6), 6);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "F_SEAL_SHRINK", vki_buffer_adopt, client, fd, 6,
              &buffer);
    cr_assert_eq(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "holds 6", vki_buffer_adopt, client, fd, 7, &buffer);
    MUST(vki_buffer_adopt, client, fd, 6, &buffer);
    MUST(vki_fill, BYTES(buffer, 1, 1), "l", 1, NULL, NULL);
    cr_assert_eq(pread(fd, text, 6, 0), 6);
    cr_assert_str_eq(text, "flames");
    vki_buffer_free(buffer);
    daemon_stop();
}
