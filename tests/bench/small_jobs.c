/* Times jobs of a model that is one Relu of ELEMENTS floats, in shared memory: one after another,
 * then with many in flight. Every job gets new elements, and every result is checked. Prints
 * "SERIES VALUE" a sample; a number in flight has two, the jobs a second and to a submission. */
#include <stdio.h>
#include <string.h>

#include "client/support/common.h"

#define SERIES_MS 500.0
#define WARM_UP_MS 300.0

enum {
    ELEMENTS = 64,
    TENSOR_BYTES = ELEMENTS * sizeof(float),
    SAMPLES_MAX = 50000,
    IN_FLIGHT_MAX = 256,
};

struct lane {
    vki_job *job;
    vki_event *event;
    float *input, *output;
};

struct bench {
    vki_client *client;
    struct lane lanes[IN_FLIGHT_MAX];
    uint32_t random;
};

static void bench_clear(struct bench *bench) {
    for (size_t i = 0; i < IN_FLIGHT_MAX; i++) {
        vki_event_free(bench->lanes[i].event);
        vki_job_free(bench->lanes[i].job);
    }
}

static int lane_init(struct lane *lane, vki_model *model, vki_buffer *buffer, uint64_t offset,
                     vki_error *err) {
    vki_tensor tensor = {buffer, offset, VKI_FLOAT32, 1, (int64_t[]){ELEMENTS}};

    lane->input = (float *)((char *)vki_buffer_data(buffer) + offset);
    lane->output = lane->input + ELEMENTS;
    if (vki_job_new(model, &lane->job, err) != VKI_OK ||
        vki_job_set_input(lane->job, 0, &tensor, err) != VKI_OK ||
        vki_job_set_output(lane->job, 0, buffer, offset + TENSOR_BYTES, TENSOR_BYTES, err) !=
            VKI_OK)
        return -1;
    return 0;
}

static void fill(struct bench *bench, struct lane *lane) {
    for (size_t i = 0; i < ELEMENTS; i++) {
        bench->random = bench->random * 1664525 + 1013904223;
        lane->input[i] = (float)(int32_t)bench->random;
        lane->output[i] = -1;
    }
}

static int check(const struct lane *lane, vki_error *err) {
    for (size_t i = 0; i < ELEMENTS; i++)
        if (lane->output[i] != MAX(lane->input[i], 0))
            return fail(err, VKI_ERROR_INTERNAL, "a wrong result: Relu of %g is not %g",
                        lane->input[i], lane->output[i]);
    return 0;
}

static int time_one_by_one(struct bench *bench, double for_ms, bool print, vki_error *err) {
    static double latency_us[SAMPLES_MAX];
    static double gpu_us[SAMPLES_MAX];
    struct lane *lane = &bench->lanes[0];
    double end_ms = now_ms() + for_ms;
    size_t count = 0;

    for (; count < SAMPLES_MAX && now_ms() < end_ms; count++) {
        fill(bench, lane);
        double start_ms = now_ms();
        if (vki_job_run(lane->job, err) != VKI_OK)
            return -1;
        latency_us[count] = (now_ms() - start_ms) * 1e3;
        gpu_us[count] = (double)vki_job_gpu_ns(lane->job) * 1e-3;
        if (check(lane, err) != 0)
            return -1;
    }
    for (size_t i = 0; print && i < count; i++)
        printf("latency %.3f\ngpu %.3f\n", latency_us[i], gpu_us[i]);
    return 0;
}

static int finish(struct lane *lane, vki_error *err) {
    if (!lane->event)
        return 0;
    vki_status status = vki_event_wait(lane->event, VKI_FOREVER, err);
    vki_event_free(lane->event);
    lane->event = NULL;
    return status == VKI_OK ? check(lane, err) : -1;
}

static double count_submissions(vki_client *client) {
    AUTO(vki_report) *status = NULL;

    (void)vki_client_status(client, &status, NULL);
    const vki_report *counters = vki_report_get(status, "counters");
    for (size_t i = 0; i < vki_report_count(counters); i++) {
        const vki_report *counter = vki_report_at(counters, i);
        if (strcmp(vki_report_text(vki_report_get(counter, "name")), "submissions") == 0)
            return vki_report_real(vki_report_get(counter, "value"));
    }
    return 0;
}

static int time_in_flight(struct bench *bench, size_t depth, double for_ms, bool print,
                          vki_error *err) {
    double submissions = count_submissions(bench->client);
    double start_ms = now_ms();
    size_t count = 0;

    for (; now_ms() < start_ms + for_ms; count++) {
        struct lane *lane = &bench->lanes[count % depth];
        if (finish(lane, err) != 0)
            return -1;
        fill(bench, lane);
        if (vki_job_submit(lane->job, &lane->event, err) != VKI_OK)
            return -1;
    }
    for (size_t i = 0; i < depth; i++)
        if (finish(&bench->lanes[i], err) != 0)
            return -1;

    double rate = (double)count * 1e3 / (now_ms() - start_ms);
    submissions = count_submissions(bench->client) - submissions;
    if (print)
        printf("%zu %.0f\n%zu %.2f\n", depth, rate, depth, (double)count / submissions);
    return 0;
}

static int measure(const char *socket, const char *path, vki_error *err) {
    vki_client_options options = {.size = sizeof options, .socket = socket};
    AUTO(vki_client) *client = NULL;
    AUTO(vki_model) *model = NULL;
    AUTO(vki_buffer) *buffer = NULL;
    CLEANUP(bench_clear) struct bench bench = {0};
    const uint64_t lane_bytes = UINT64_C(2) * TENSOR_BYTES;

    if (vki_client_connect(&options, &client, err) != VKI_OK ||
        vki_model_load(client, path, NULL, &model, err) != VKI_OK ||
        vki_buffer_new(client, IN_FLIGHT_MAX * lane_bytes, NULL, &buffer, err) != VKI_OK)
        return -1;
    bench.client = client;
    for (size_t i = 0; i < IN_FLIGHT_MAX; i++)
        if (lane_init(&bench.lanes[i], model, buffer, i * lane_bytes, err) != 0)
            return -1;

    if (vki_job_prepare(bench.lanes[0].job, err) != VKI_OK ||
        time_one_by_one(&bench, WARM_UP_MS, false, err) != 0 ||
        time_one_by_one(&bench, SERIES_MS, true, err) != 0)
        return -1;
    for (size_t depth = IN_FLIGHT_MAX / 16; depth <= IN_FLIGHT_MAX; depth *= 4)
        if (time_in_flight(&bench, depth, WARM_UP_MS, false, err) != 0 ||
            time_in_flight(&bench, depth, SERIES_MS, true, err) != 0)
            return -1;
    return 0;
}

int main(int argc, char **argv) {
    vki_error err = {.text = "usage: small_jobs SOCKET MODEL"};

    if (argc != 3 || measure(argv[1], argv[2], &err) != 0) {
        (void)fprintf(stderr, "%s\n", err.text);
        return 1;
    }
    return 0;
}
