#include "subgraph.h"

#include "exchange.h"
#include "serialise.h"

/* A job keeps the memory of its inputs and outputs, so it is used again. */
struct runner {
    vki_job *job;
    struct runner *next;
    vki_buffer *staged[]; /* by input */
};

struct subgraph {
    OrtNodeComputeInfo interface;
    struct provider *provider;
    /* The only copy of the weights on the host: the runtime drops its own, and the daemon reads a
     * sealed file in place. */
    int file;
    vki_model *model;
    pid_t owner;
    struct runner *idle;
};

static void unload(struct subgraph *subgraph) {
    while (subgraph->idle) {
        struct runner *runner = subgraph->idle;
        subgraph->idle = runner->next;
        vki_job_free(runner->job);
        for (size_t i = 0; i < vki_model_input_count(subgraph->model); i++)
            vki_buffer_free(runner->staged[i]);
        free(runner);
    }
    vki_model_free(subgraph->model);
    subgraph->model = NULL;
}

/* Lock held. */
static int ensure_loaded(struct subgraph *subgraph, vki_error *err) {
    struct provider *provider = subgraph->provider;
    vki_model_options options = {
        .size = sizeof options, .label = provider->label, .precision = provider->precision};

    if (subgraph->owner == getpid())
        return 0;
    unload(subgraph);
    if (connection_follow_fork(provider->connection, err) != 0 ||
        vki_model_load_fd(provider->connection->client, subgraph->file, &options, &subgraph->model,
                          err) != VKI_OK)
        return -1;
    subgraph->owner = getpid();
    return 0;
}

static int add_runner(struct subgraph *subgraph, vki_error *err) {
    struct runner *runner =
        calloc(1, sizeof *runner + vki_model_input_count(subgraph->model) * sizeof(vki_buffer *));

    if (!runner)
        return fail_no_memory(err);
    if (vki_job_new(subgraph->model, &runner->job, err) != VKI_OK) {
        free(runner);
        return -1;
    }
    subgraph->idle = runner;
    return 0;
}

static struct runner *take_runner(struct subgraph *subgraph, vki_error *err) {
    pthread_mutex_t *lock = &subgraph->provider->connection->lock;
    struct runner *runner = NULL;

    pthread_mutex_lock(lock);
    if (ensure_loaded(subgraph, err) == 0 && (subgraph->idle || add_runner(subgraph, err) == 0)) {
        runner = subgraph->idle;
        subgraph->idle = runner->next;
    }
    pthread_mutex_unlock(lock);
    return runner;
}

static void return_runner(struct subgraph *subgraph, struct runner *runner) {
    pthread_mutex_t *lock = &subgraph->provider->connection->lock;

    pthread_mutex_lock(lock);
    runner->next = subgraph->idle;
    subgraph->idle = runner;
    pthread_mutex_unlock(lock);
}

/* `err` is set too if the failure is the library's. */
static OrtStatus *run(struct subgraph *subgraph, OrtKernelContext *context, vki_error *err) {
    struct runner *runner = take_runner(subgraph, err);

    if (!runner)
        return status_from(err);
    OrtStatus *status = exchange_run(
        &(struct exchange){subgraph->provider->connection->client, subgraph->model, runner->job,
                           runner->staged, context, subgraph->provider->has_device_memory, err});
    return_runner(subgraph, runner);
    return status;
}

/* A run leaves nothing behind in the daemon, so one that a restart has cut short is repeated. */
static OrtStatus *compute(OrtNodeComputeInfo *interface, void *state, OrtKernelContext *context) {
    struct subgraph *subgraph = (struct subgraph *)interface;
    vki_error err;

    err.code = VKI_OK;
    OrtStatus *status = run(subgraph, context, &err);
    if (!status || !daemon_is_away(&err))
        return status;
    ort->ReleaseStatus(status);
    if (connection_recover(subgraph->provider->connection, &err) != 0)
        return status_from(&err);
    return run(subgraph, context, &err);
}

static OrtStatus *create_state(OrtNodeComputeInfo *interface, OrtNodeComputeContext *context,
                               void **ret) {
    *ret = NULL;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *interface, void *state) {
}

OrtStatus *subgraph_new(struct provider *provider, const OrtGraph *graph, const OrtNode *fused,
                        OrtNodeComputeInfo **ret) {
    struct subgraph *subgraph = malloc(sizeof *subgraph);
    vki_error err;

    if (!subgraph)
        return status_no_memory();
    *subgraph = (struct subgraph){
        .interface = {INTERFACE_VERSION, create_state, compute, release_state},
        .provider = provider,
        .file = -1,
    };
    OrtStatus *status = serialise_subgraph(graph, fused, &subgraph->file);
    if (!status && ensure_loaded(subgraph, &err) != 0)
        status = status_from(&err);
    if (status)
        subgraph_free(&subgraph->interface);
    else
        *ret = &subgraph->interface;
    return status;
}

void subgraph_free(OrtNodeComputeInfo *interface) {
    struct subgraph *subgraph = (struct subgraph *)interface;

    unload(subgraph);
    release_descriptor(&subgraph->file);
    free(subgraph);
}
