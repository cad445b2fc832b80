#include "tests/faults/cycle.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <vkinfer.h>

DEFINE_AUTO(vki_client)
DEFINE_AUTO(vki_model)
DEFINE_AUTO(vki_job)
DEFINE_AUTO(vki_report)

enum {
    WEIGHTS = 1,
    ROWS = 3,
    RUNS = 2, /* a cold one and a warm one */
    GC_EVERYTHING = 100,
};

static const char cache_text[] =
    "{\"format\":\"vkinfer-tuning\",\"version\":1,\"entries\":[{\"device\":\"card\","
    "\"family\":\"conv\",\"family_hash\":\"fedcba9876543210\",\"global_size\":[49,512,1],"
    "\"detail\":\"a\",\"shader\":\"conv_tiled\",\"workgroup_size\":[64,1,1],\"algorithm\":2,"
    "\"baked\":1,\"knobs\":[1,2,3,4,5,6,7,8],\"effort\":1,\"cost_us\":6.5,\"default_cost_us\":21}]"
    "}";

struct visit {
    struct control *control;
    enum fault fault;
    vki_client *client;
    vki_error error;
};

/* The dense model's results, with its Relu in a branch. */
static void save_branching_model(const char *path) {
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    float w[DENSE_IN * DENSE_OUT];

    fill_random(w, COUNT_OF(w), WEIGHTS);
    onnx_input(b, "x", DTYPE_F32, "batch,32");
    onnx_initializer(b, "w", DTYPE_F32, SHAPE(DENSE_IN, DENSE_OUT), w);
    ONNX_SCALAR(b, "zero", 0);
    onnx_node(b, "MatMul", "x,w", "y");
    onnx_node(b, "ReduceMax", "y", "largest");
    onnx_node(b, "Greater", "largest,zero", "any_positive");
    onnx_node(b, "If", "any_positive", "z");
    onnx_begin_graph(b, "then_branch");
    onnx_node(b, "Relu", "y", "clipped");
    onnx_output(b, "clipped", DTYPE_F32, NULL);
    onnx_end(b);
    onnx_begin_graph(b, "else_branch");
    onnx_node(b, "Sub", "y,y", "zeros");
    onnx_output(b, "zeros", DTYPE_F32, NULL);
    onnx_end(b);
    onnx_output(b, "y", DTYPE_F32, "batch,24");
    onnx_output(b, "z", DTYPE_F32, "batch,24");
    onnx_builder_save(b, path);
}

void cycle_prepare(void) {
    dense_save(temporary("plain.onnx"), WEIGHTS);
    save_branching_model(temporary("segments.onnx"));
    write_file(temporary("cache.json"), cache_text, strlen(cache_text));
}

static bool fits(enum fault fault, int code) {
    switch (code) {
    case VKI_ERROR_NO_MEMORY:
        return fault != FAULT_LOSS;
    case VKI_ERROR_LIMIT:
        return fault == FAULT_ARENA;
    case VKI_ERROR_NO_DEVICE_MEMORY:
        return fault == FAULT_VULKAN;
    case VKI_ERROR_DEVICE_LOST: /* nothing is known of work after a wait for it has failed */
        return fault == FAULT_LOSS || fault == FAULT_VULKAN;
    case VKI_ERROR_IO:
        return fault == FAULT_SQLITE;
    case VKI_ERROR_DISCONNECTED: /* with no memory for a frame, there is no way to answer */
        return fault == FAULT_ALLOCATION;
    default:
        return false;
    }
}

/* Whether the connection is still there. */
static bool excuse(struct visit *visit, const char *call) {
    const vki_error *error = &visit->error;

    cr_assert(control_disarm(visit->control), "%s: %s\n%s", call, error->text, daemon_log());
    cr_assert(fits(visit->fault, error->code), "after %s failed, %s gave %s: %s\n%s",
              visit->control->first_failed, call, vki_status_name(error->code), error->text,
              daemon_log());
    return error->code != VKI_ERROR_DISCONNECTED;
}

/* Returns false from the caller when the visit has to start over. */
#define TRY(visit, function, ...)                                                             \
    do {                                                                                      \
        if (function(__VA_ARGS__, &(visit)->error) == VKI_OK)                                 \
            break;                                                                            \
        if (!excuse(visit, #function))                                                        \
            return false;                                                                     \
        cr_assert_eq(function(__VA_ARGS__, &(visit)->error), VKI_OK,                          \
                     "after %s failed, %s keeps failing: %s", (visit)->control->first_failed, \
                     #function, (visit)->error.text);                                         \
    } while (0)

static bool run_model(struct visit *visit, vki_model *model) {
    static unsigned inputs;
    AUTO(vki_job) *job = NULL;
    float x[ROWS * DENSE_IN];

    TRY(visit, vki_job_new, model, &job);
    for (int i = 0; i < RUNS; i++) {
        struct dense run = {WEIGHTS, ++inputs, ROWS};
        fill_random(x, COUNT_OF(x), run.input);
        TRY(visit, vki_job_copy_input, job, 0, VKI_FLOAT32, 2, DENSE_X(ROWS).dims, x);
        TRY(visit, vki_job_run, job);
        dense_expect_elements(vki_job_output_data(job, 0), run, false);
        dense_expect_elements(vki_job_output_data(job, 1), run, true);
    }
    return true;
}

static bool use_file(struct visit *visit, const char *name) {
    AUTO(vki_model) *model = NULL;

    TRY(visit, vki_model_load, visit->client, temporary(name), NULL, &model);
    return run_model(visit, model);
}

static bool expect_entries(struct visit *visit, size_t count) {
    AUTO(vki_report) *list = NULL;

    TRY(visit, vki_cache_list, visit->client, &list);
    const vki_report *entries = vki_report_get(list, "entries");
    cr_assert_eq(vki_report_count(entries), count, "after %s failed", visit->control->first_failed);
    for (size_t i = 0; i < count; i++)
        cr_assert_str_eq(vki_report_text(vki_report_get(vki_report_at(entries, i), "shader")),
                         "conv_tiled");
    return true;
}

static bool use_cache(struct visit *visit) {
    AUTO_CLOSE int source = open(temporary("cache.json"), O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int copy = memfd_create("cache", MFD_CLOEXEC);
    AUTO(vki_report) *imported = NULL;
    AUTO(vki_report) *exported = NULL;
    AUTO(vki_report) *cleared = NULL;
    char text[2 * sizeof cache_text] = "";

    TRY(visit, vki_cache_import, visit->client, source, &imported);
    if (!expect_entries(visit, 1))
        return false;
    TRY(visit, vki_cache_export, visit->client, copy, &exported);
    cr_assert(pread(copy, text, sizeof text - 1, 0) > 0 && strstr(text, "conv_tiled"));
    TRY(visit, vki_cache_clear, visit->client, &cleared);
    return expect_entries(visit, 0);
}

static bool unload(struct visit *visit) {
    AUTO(vki_report) *report = NULL;

    TRY(visit, vki_client_gc, visit->client, GC_EVERYTHING, &report);
    return true;
}

static bool has_exited(void) {
    siginfo_t ended = {0};

    return waitid(P_PID, (id_t)daemon_pid(), &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           ended.si_pid != 0;
}

/* A daemon that fails to start may first take the connection. */
static vki_client *connect_unless_exited(struct visit *visit) {
    vki_client_options options = {
        .size = sizeof options, .socket = temporary("socket"), .connect_timeout_ms = 120000};
    vki_client *client;

    while (vki_client_connect(&options, &client, &visit->error) != VKI_OK) {
        if (visit->control->injected > 0)
            control_disarm(visit->control);
        if (has_exited())
            return NULL;
        usleep(2000);
    }
    return client;
}

bool cycle_run(struct control *control, unsigned parts) {
    struct visit visit = {control, control->fault};

    for (int attempt = 0; attempt < 2; attempt++) {
        AUTO(vki_client) *client = visit.client = connect_unless_exited(&visit);
        if (!client)
            return false;
        if ((!(parts & CYCLE_PLAIN) || use_file(&visit, "plain.onnx")) &&
            (!(parts & CYCLE_SEGMENTS) || use_file(&visit, "segments.onnx")) &&
            (!(parts & CYCLE_CACHE) || use_cache(&visit)) && unload(&visit))
            return true;
    }
    cr_assert_fail("the daemon keeps closing the connection\n%s", daemon_log());
    return false;
}
