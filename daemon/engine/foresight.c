#include "engine/foresight.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/plan_cache.h"
#include "engine/state.h"
#include "store/size_store.h"

/* A rehearsal that takes longer has pipelines to compile anew, and goes on beside the jobs. */
#define PATIENCE_NS NS_PER_S

enum {
    /* More than a model needs that is run once and then tuned. */
    MANY_PLANS = 8
};

struct memo {
    struct task task;
    struct engine *engine;
    struct digest digest;
    enum precision precision;
    size_t count;
    int64_t sizes[];
};

static const struct declaration *declared_input(const struct model *model, size_t index) {
    return model->symbols.items[model->graph->inputs[index]].declaration;
}

/* Of the required inputs. 0 unless those decide their shapes, and some is more than a batch. */
static size_t count_free_sizes(const struct model *model) {
    size_t count = 0;
    bool beyond_batch = false;

    for (size_t i = 0; i < model->graph->required_input_count; i++) {
        const struct declaration *input = declared_input(model, i);
        if (!input || !input->has_shape)
            return 0;
        for (int axis = 0; axis < input->shape.rank; axis++) {
            count += input->shape.dims[axis] < 0;
            beyond_batch |= input->shape.dims[axis] < 0 && axis > 0;
        }
    }
    return beyond_batch ? count : 0;
}

static void remember(struct task *task) {
    AUTO_FREE struct memo *memo = CONTAINER_OF(task, struct memo, task);
    struct size_key key = {&memo->digest, sizeof memo->digest, memo->precision};
    struct error err;

    if (size_store_put(memo->engine->sizes, &key, memo->sizes, memo->count, &err) < 0)
        log_warning("cannot remember a model's sizes: %s", err.text);
    memo->engine->rehearsing--;
}

void foresight_note(struct engine *engine, const struct plan_request *request) {
    struct loaded_model *loaded = request->loaded;
    const struct model *model = loaded->model;

    if (engine->config.rehearsals == 0 || !plan_request_is_first(request) ||
        ++loaded->first_plans[request->precision] != MANY_PLANS)
        return;

    size_t count = count_free_sizes(model);
    struct memo *memo = count > 0 ? malloc(sizeof *memo + count * sizeof(int64_t)) : NULL;
    if (!memo)
        return;
    *memo = (struct memo){{remember}, engine, loaded->digest, request->precision};
    for (size_t i = 0; i < model->graph->required_input_count; i++) {
        const struct shape *declared = &declared_input(model, i)->shape;
        for (int axis = 0; axis < declared->rank; axis++)
            if (declared->dims[axis] < 0)
                memo->sizes[memo->count++] = request->segment.inputs[i].shape.dims[axis];
    }
    engine->rehearsing++;
    engine_offload(engine, LANE_REHEARSALS, &memo->task);
}

static int compile_for(const struct model_handle *handle, const int64_t *sizes, struct error *err) {
    const struct model *model = handle->loaded->model;
    size_t count = model->graph->required_input_count;
    AUTO_FREE struct handover *inputs = calloc(count, sizeof *inputs);
    AUTO(cached_plan) *plan = NULL;
    struct plan_request request = {
        .loaded = handle->loaded,
        .precision = handle->precision,
        .segment = {model, model->graph, .input_count = count, .inputs = inputs},
        .payer = handle->options.user,
    };

    if (!inputs)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const struct declaration *declared = declared_input(model, i);
        inputs[i] = (struct handover){model->graph->inputs[i], declared->dtype, declared->shape};
        for (int axis = 0; axis < declared->shape.rank; axis++)
            if (declared->shape.dims[axis] < 0)
                inputs[i].shape.dims[axis] = *sizes++;
        if (shape_check(&inputs[i].shape, inputs[i].dtype, NULL, err) < 0)
            return -1;
    }
    return plan_cache_get(handle->engine->plans, &request, &plan, err);
}

static void wait_for_rehearsal(const struct loaded_model *loaded) {
    uint64_t deadline_ns = clock_ns() + PATIENCE_NS;

    while (loaded->rehearsing && clock_ns() < deadline_ns)
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
}

void foresight_prepare(const struct model_handle *handle) {
    struct loaded_model *loaded = handle->loaded;
    struct size_key key = {&loaded->digest, sizeof loaded->digest, handle->precision};
    size_t count = count_free_sizes(loaded->model);
    struct error err;

    if (handle->engine->config.rehearsals == 0 || count == 0 ||
        loaded->first_plans[handle->precision] > 0)
        return;

    AUTO_FREE int64_t *sizes = calloc(count, sizeof *sizes);
    int found = sizes ? size_store_get(handle->engine->sizes, &key, sizes, count, &err) : 0;
    if (found < 0 || (found && compile_for(handle, sizes, &err) < 0))
        log_info("cannot prepare '%s' for its earlier sizes: %s", loaded->label, err.text);
    else if (found)
        wait_for_rehearsal(loaded);
}
