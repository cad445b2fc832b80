/* Loads a text encoder in fp16 and runs one job for each length given, in shared memory. The first
 * input is the tokens, and the others are ones. Prints for each job "ms TIME", from the call to the
 * result, and "digest NUMBER", a weighted sum of the first output. */
#include <math.h>
#include <stdio.h>

#include "client/support/common.h"

enum {
    LENGTH_MAX = 512,
    WIDTH_MAX = 1024,
    VOCABULARY = 30000,
    ROW_BYTES = LENGTH_MAX * sizeof(int64_t),
    OUTPUT_OFFSET = 2 * ROW_BYTES,
    OUTPUT_BYTES = sizeof(float) * LENGTH_MAX * WIDTH_MAX,
};

static double digest(const vki_job *job) {
    const vki_tensor *tensor = vki_job_output(job, 0);
    const float *elements = vki_job_output_data(job, 0);
    int64_t count = 1;
    double sum = 0;

    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    /* A sample of them, so that the GPU does not cool down between jobs. */
    for (int64_t i = 0; i < count; i += 37)
        sum += fabsf(elements[i]) * (double)(i % 7);
    return sum;
}

static int run_length(const vki_model *model, vki_job *job, vki_buffer *buffer, int64_t length,
                      vki_error *err) {
    if (length < 1 || length > LENGTH_MAX)
        return fail_usage(err, "a length is from 1 to %d", LENGTH_MAX);
    for (size_t i = 0; i < vki_model_input_count(model); i++) {
        vki_tensor tensor = {buffer, i == 0 ? 0 : ROW_BYTES, VKI_INT64, 2, (int64_t[]){1, length}};
        if (vki_job_set_input(job, i, &tensor, err) != VKI_OK)
            return -1;
    }

    double start_ms = now_ms();
    if (vki_job_run(job, err) != VKI_OK)
        return -1;
    double taken_ms = now_ms() - start_ms;
    printf("ms %.4f\ndigest %.9g\n", taken_ms, digest(job));
    return 0;
}

static int measure(const char *socket, const char *path, char **lengths, vki_error *err) {
    vki_client_options options = {.size = sizeof options, .socket = socket};
    vki_model_options fp16 = {.size = sizeof fp16, .precision = VKI_PRECISION_FP16};
    AUTO(vki_client) *client = NULL;
    AUTO(vki_model) *model = NULL;
    AUTO(vki_buffer) *buffer = NULL;
    AUTO(vki_job) *job = NULL;

    if (vki_client_connect(&options, &client, err) != VKI_OK ||
        vki_buffer_new(client, OUTPUT_OFFSET + OUTPUT_BYTES, NULL, &buffer, err) != VKI_OK ||
        vki_model_load(client, path, &fp16, &model, err) != VKI_OK ||
        vki_job_new(model, &job, err) != VKI_OK ||
        vki_job_set_output(job, 0, buffer, OUTPUT_OFFSET, OUTPUT_BYTES, err) != VKI_OK)
        return -1;

    int64_t *rows = vki_buffer_data(buffer);
    for (int64_t i = 0; i < LENGTH_MAX; i++) {
        rows[i] = (i + 1) * 7919 % VOCABULARY;
        rows[LENGTH_MAX + i] = 1;
    }
    for (; *lengths; lengths++)
        if (run_length(model, job, buffer, strtol(*lengths, NULL, 10), err) != 0)
            return -1;
    return 0;
}

int main(int argc, char **argv) {
    vki_error err = {.text = "usage: lengths SOCKET MODEL LENGTH..."};

    if (argc < 4 || measure(argv[1], argv[2], argv + 3, &err) != 0) {
        (void)fprintf(stderr, "%s\n", err.text);
        return 1;
    }
    return 0;
}
