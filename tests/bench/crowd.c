/* Runs groups of clients at once, each client a thread with a connection of its own, and checks
 * every result. The models take one float32 tensor and give one, under fp16. A group is:
 *
 *     MODEL INPUTS EXPECTED ROWS CLIENTS IN_FLIGHT PRIORITY JOBS_PER_S
 *
 * INPUTS and EXPECTED hold raw samples. With JOBS_PER_S at 0 a client sends as fast as it can.
 * Prints "GROUP.SERIES VALUE" a sample. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "client/support/common.h"

#define WARM_UP_MS 150.0

enum {
    GROUP_ARGUMENTS = 8,
    GROUPS_MAX = 4,
    CLIENTS_MAX = 256,
    IN_FLIGHT_MAX = 8,
    SAMPLES_MAX = 1 << 16,
    RANK_MAX = 8,
};

struct floats {
    float *items;
    size_t count;
};

struct group {
    const char *model;
    struct floats inputs, expected;
    size_t rows, clients, in_flight;
    vki_priority priority;
    double jobs_per_s;
};

struct lane {
    vki_buffer *input, *output;
    vki_job *job;
    vki_event *event;
    size_t first_sample;
    double sent_ms;
};

struct sample {
    float latency_ms, queue_ms, gpu_ms, batch_size;
};

struct member {
    struct crowd *crowd;
    const struct group *group;
    pthread_t thread;
    vki_client *client;
    vki_model *model;
    struct lane lanes[IN_FLIGHT_MAX];
    size_t kinds, input_row, output_row; /* the different samples, and the floats of one */

    struct sample *samples;
    size_t sample_count, job_count;
    double first_end_ms, last_end_ms, worst_error;
    vki_error err;
};

struct crowd {
    struct group groups[GROUPS_MAX];
    struct member members[CLIENTS_MAX];
    size_t count;
    double from_ms, until_ms;
};

static void crowd_clear(struct crowd *crowd) {
    for (struct member *member = crowd->members; member < crowd->members + crowd->count; member++) {
        for (struct lane *lane = member->lanes; lane < member->lanes + IN_FLIGHT_MAX; lane++) {
            vki_event_free(lane->event);
            vki_job_free(lane->job);
            vki_buffer_free(lane->input);
            vki_buffer_free(lane->output);
        }
        vki_model_free(member->model);
        vki_client_free(member->client);
        free(member->samples);
    }
    for (size_t i = 0; i < GROUPS_MAX; i++) {
        free(crowd->groups[i].inputs.items);
        free(crowd->groups[i].expected.items);
    }
}

static int read_floats(const char *path, struct floats *ret, vki_error *err) {
    FILE *file = fopen(path, "rbe");

    if (!file)
        return fail_file(err, "cannot open %s: %m", path);
    long bytes = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    if (bytes > 0 && fseek(file, 0, SEEK_SET) == 0 && (ret->items = malloc(bytes)))
        ret->count = fread(ret->items, sizeof(float), bytes / sizeof(float), file);
    (void)fclose(file);
    return ret->count > 0 ? 0 : fail_file(err, "cannot read %s", path);
}

static int read_group(char **arguments, struct group *group, vki_error *err) {
    *group = (struct group){
        .model = arguments[0],
        .rows = strtoul(arguments[3], NULL, 10),
        .clients = strtoul(arguments[4], NULL, 10),
        .in_flight = strtoul(arguments[5], NULL, 10),
        .priority = (vki_priority)strtol(arguments[6], NULL, 10),
        .jobs_per_s = strtod(arguments[7], NULL),
    };
    if (group->in_flight < 1 || group->in_flight > IN_FLIGHT_MAX)
        return fail_usage(err, "from 1 to %d jobs may be in flight", IN_FLIGHT_MAX);
    if (read_floats(arguments[1], &group->inputs, err) < 0)
        return -1;
    return read_floats(arguments[2], &group->expected, err);
}

static int lane_init(struct member *member, struct lane *lane, const int64_t *shape, uint32_t rank,
                     vki_error *err) {
    const struct group *group = member->group;
    vki_job_options options = {.size = sizeof options, .priority = group->priority};
    uint64_t input_bytes = group->rows * member->input_row * sizeof(float);
    uint64_t output_bytes = group->rows * member->output_row * sizeof(float);

    if (vki_buffer_new(member->client, input_bytes, NULL, &lane->input, err) != VKI_OK ||
        vki_buffer_new(member->client, output_bytes, NULL, &lane->output, err) != VKI_OK)
        return -1;
    float *input = vki_buffer_data(lane->input);
    for (size_t row = 0; row < group->rows; row++)
        memcpy(input + row * member->input_row,
               group->inputs.items + (lane->first_sample + row) % member->kinds * member->input_row,
               member->input_row * sizeof(float));

    vki_tensor tensor = {lane->input, 0, VKI_FLOAT32, rank, shape};
    if (vki_job_new(member->model, &lane->job, err) != VKI_OK ||
        vki_job_set_options(lane->job, &options, err) != VKI_OK ||
        vki_job_set_input(lane->job, 0, &tensor, err) != VKI_OK ||
        vki_job_set_output(lane->job, 0, lane->output, 0, output_bytes, err) != VKI_OK ||
        vki_job_prepare(lane->job, err) != VKI_OK)
        return -1;
    return 0;
}

static int member_init(struct member *member, const char *socket, vki_error *err) {
    vki_client_options options = {.size = sizeof options, .socket = socket};
    vki_model_options fp16 = {.size = sizeof fp16, .precision = VKI_PRECISION_FP16};
    const struct group *group = member->group;
    int64_t shape[RANK_MAX] = {(int64_t)group->rows};

    if (vki_client_connect(&options, &member->client, err) != VKI_OK ||
        vki_model_load(member->client, group->model, &fp16, &member->model, err) != VKI_OK)
        return -1;
    const vki_port *port = vki_model_input(member->model, 0);
    member->input_row = 1;
    for (int axis = 1; axis < (int)port->rank; axis++) {
        shape[axis] = port->shape[axis];
        member->input_row *= shape[axis];
    }
    member->kinds = group->inputs.count / member->input_row;
    if (member->kinds == 0)
        return fail_usage(err, "the inputs do not fit %s", group->model);
    member->output_row = group->expected.count / member->kinds;
    for (size_t i = 0; i < group->in_flight; i++) {
        member->lanes[i].first_sample = member - member->crowd->members + i;
        if (lane_init(member, &member->lanes[i], shape, port->rank, err) < 0)
            return -1;
    }
    member->samples = calloc(SAMPLES_MAX, sizeof *member->samples);
    return member->samples ? 0 : fail_no_memory(err);
}

/* Notes the relative L2 error of each row, and poisons the rows for the next run. */
static void check(struct member *member, const struct lane *lane) {
    float *found = vki_buffer_data(lane->output);
    size_t count = member->output_row;

    for (size_t row = 0; row < member->group->rows; row++, found += count) {
        const float *expected =
            member->group->expected.items + (lane->first_sample + row) % member->kinds * count;
        float difference = 0;
        float norm = 0;
        for (size_t i = 0; i < count; i++) {
            difference += (found[i] - expected[i]) * (found[i] - expected[i]);
            norm += expected[i] * expected[i];
            found[i] = NAN;
        }
        double error = sqrtf(difference / norm);
        member->worst_error = MAX(member->worst_error, isnan(error) ? INFINITY : error);
    }
}

static int finish(struct member *member, struct lane *lane) {
    if (!lane->event)
        return 0;
    vki_status status = vki_event_wait(lane->event, VKI_FOREVER, &member->err);
    double end_ms = now_ms();
    vki_event_free(lane->event);
    lane->event = NULL;
    if (status != VKI_OK)
        return -1;

    check(member, lane);
    if (end_ms < member->crowd->from_ms || end_ms > member->crowd->until_ms)
        return 0;
    if (member->job_count++ == 0)
        member->first_end_ms = end_ms;
    member->last_end_ms = end_ms;
    if (member->sample_count < SAMPLES_MAX)
        member->samples[member->sample_count++] = (struct sample){
            (float)(end_ms - lane->sent_ms), (float)vki_job_queue_ns(lane->job) * 1e-6F,
            (float)vki_job_gpu_ns(lane->job) * 1e-6F, (float)vki_job_batch_size(lane->job)};
    return 0;
}

static void *send_jobs(void *context) {
    struct member *member = context;
    const struct group *group = member->group;
    double start_ms = now_ms();

    for (size_t turn = 0; now_ms() < member->crowd->until_ms; turn++) {
        struct lane *lane = &member->lanes[turn % group->in_flight];
        if (finish(member, lane) < 0)
            return NULL;
        double early_ms = group->jobs_per_s > 0
                              ? start_ms + (double)turn * 1e3 / group->jobs_per_s - now_ms()
                              : 0;
        if (early_ms > 0)
            usleep((useconds_t)(early_ms * 1e3));
        lane->sent_ms = now_ms();
        if (vki_job_submit(lane->job, &lane->event, &member->err) != VKI_OK)
            return NULL;
    }
    for (size_t i = 0; i < group->in_flight && finish(member, &member->lanes[i]) == 0; i++)
        continue;
    return NULL;
}

static void print_member(const struct member *member) {
    ptrdiff_t group = member->group - member->crowd->groups;
    double span_ms = member->last_end_ms - member->first_end_ms;

    printf("%td.error %g\n%td.rate %g\n", group, member->worst_error, group,
           span_ms > 0 ? (double)(member->job_count - 1) * 1e3 / span_ms : 0);
    for (size_t i = 0; i < member->sample_count; i++) {
        const struct sample *sample = &member->samples[i];
        printf("%td.latency %g\n%td.queue %g\n%td.gpu %g\n%td.batch %g\n", group,
               sample->latency_ms, group, sample->queue_ms, group, sample->gpu_ms, group,
               sample->batch_size);
    }
}

static int gather(struct crowd *crowd, int argc, char **argv, vki_error *err) {
    struct group *group = crowd->groups;

    for (int at = 3; at < argc; at += GROUP_ARGUMENTS, group++) {
        if (read_group(argv + at, group, err) < 0)
            return -1;
        if (group->clients > CLIENTS_MAX - crowd->count)
            return fail_usage(err, "there may be %d clients", CLIENTS_MAX);
        for (size_t i = 0; i < group->clients; i++) {
            struct member *member = &crowd->members[crowd->count++];
            *member = (struct member){crowd, group};
            if (member_init(member, argv[1], err) < 0)
                return -1;
        }
    }
    return 0;
}

static int measure(int argc, char **argv, vki_error *err) {
    CLEANUP(crowd_clear) struct crowd crowd = {0};
    size_t started = 0;

    if (gather(&crowd, argc, argv, err) < 0)
        return -1;
    crowd.from_ms = now_ms() + WARM_UP_MS;
    crowd.until_ms = crowd.from_ms + strtod(argv[2], NULL) * 1e3;
    for (; started < crowd.count; started++)
        if (pthread_create(&crowd.members[started].thread, NULL, send_jobs,
                           &crowd.members[started]))
            break;
    for (size_t i = 0; i < started; i++)
        pthread_join(crowd.members[i].thread, NULL);
    if (started < crowd.count)
        return fail_no_memory(err);

    for (size_t i = 0; i < crowd.count; i++) {
        *err = crowd.members[i].err;
        if (err->code != VKI_OK)
            return -1;
        print_member(&crowd.members[i]);
    }
    return 0;
}

int main(int argc, char **argv) {
    vki_error err = {.text = "usage: crowd SOCKET SECONDS GROUP..."};
    int groups = (argc - 3) / GROUP_ARGUMENTS;

    if (groups < 1 || groups > GROUPS_MAX || argc != 3 + groups * GROUP_ARGUMENTS ||
        measure(argc, argv, &err) != 0) {
        (void)fprintf(stderr, "%s\n", err.text);
        return 1;
    }
    return 0;
}
