#include "engine/cached_plan.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/parallel.h"
#include "engine/admission.h"
#include "engine/budget.h"
#include "engine/foresight.h"
#include "engine/plan_cache.h"
#include "engine/queue.h"
#include "engine/rehearsal.h"
#include "engine/state.h"
#include "engine/weights.h"
#include "tune/tuner.h"

enum {
    READ_ATTEMPTS = 3, /* when the model's file is touched while it is read */
    SLOTS_MIN = 2,
};

int cached_plan_new(struct engine *engine, const struct plan_request *request,
                    struct cached_plan **ret, struct error *err) {
    AUTO(cached_plan) *plan = calloc(1, sizeof *plan);

    if (!plan)
        return error_no_memory(err);
    plan->engine = engine;
    plan->request.loaded = loaded_model_ref(request->loaded);
    atomic_init(&plan->references, 1);
    pthread_mutex_init(&plan->lock, NULL);
    pthread_cond_init(&plan->slot_returned, NULL);

    if (plan_key_init(&plan->key, request, err) < 0)
        return -1;
    plan->memory = arena_new(LIMIT_COMPILER_BYTES);
    if (!plan->memory || !plan_request_copy(plan->memory, request, &plan->request))
        return error_no_memory(err);
    *ret = TAKE(plan);
    return 0;
}

/* A stored model's weights are everyone's. */
static struct user *weights_payer(const struct cached_plan *plan) {
    const struct loaded_model *loaded = plan->request.loaded;

    return loaded_model_is_stored(loaded) ? NULL : plan->request.payer;
}

struct building {
    struct cached_plan *plan;
    struct weight_source source;
    struct weight_set *weights;
};

static int upload_or_compile(void *context, size_t index, struct error *err) {
    struct building *building = context;
    struct engine *engine = building->plan->engine;

    if (index == 0)
        return weight_set_new(building->plan->request.loaded->weights, engine, &building->source,
                              &building->weights, err);
    return gpu_compile_plan(engine->gpu, building->source.segment->plan, err);
}

static void keep_segment(struct cached_plan *plan, struct segment *segment) {
    plan->plan = TAKE(segment->plan);
    plan->end = segment->end;
    plan->next_node = segment->next_node;
    plan->question_count = segment->question_count;
    plan->output_count = segment->output_count;
    plan->outputs = segment->outputs;
}

static int try_build(struct cached_plan *plan, struct error *err) {
    struct engine *engine = plan->engine;
    struct building building = {plan, .source.files = plan->request.loaded->files};
    struct compile_options options = engine_compile_options(engine, plan->request.precision);
    AUTO(segment) *segment = NULL;

    if (model_files_begin_reading(building.source.files, &building.source.ticket, err) < 0 ||
        compile(&plan->request.segment, &options, &segment, err) < 0 ||
        admit_plan(engine, segment->plan, err) < 0)
        return -1;
    building.source.segment = segment;
    building.source.payer = weights_payer(plan);

    ARRAY_FOREACH (dispatch, &segment->plan->dispatches)
        plan->lacked_pipelines |= !gpu_has_pipeline(engine->gpu, &dispatch->pipeline);
    if (!plan->is_foreseen) {
        rehearsal_consider(engine, &plan->request, plan->choices_generation);
        foresight_note(engine, &plan->request);
    }

    int result = parallel_for(plan->lacked_pipelines ? 2 : 1, 2, upload_or_compile, &building, err);
    AUTO(weight_set) *weights = building.weights;
    if (result < 0 || gpu_executable_new(engine->gpu, segment->plan, weights->buffers,
                                         GPU_COMPILE_MISSING, &plan->executable, err) < 0)
        return -1;
    plan->weights = TAKE(weights);
    keep_segment(plan, segment);
    return 0;
}

static uint64_t measure_slot(const struct plan *plan) {
    uint64_t bytes = plan->arena_bytes + 1;

    ARRAY_FOREACH (port, &plan->inputs)
        bytes += plan_port_bytes(port);
    ARRAY_FOREACH (port, &plan->outputs)
        bytes += plan_port_bytes(port);
    return bytes;
}

/* Small plans get many slots, so that their jobs can share a submission. */
static uint32_t choose_slot_limit(const struct engine_config *config, uint64_t slot_bytes) {
    return (uint32_t)MIN(MAX(config->instance_bytes / slot_bytes, SLOTS_MIN), config->instances);
}

int cached_plan_build(struct cached_plan *plan, struct error *err) {
    struct engine *engine = plan->engine;
    struct tuner_stats stats;

    tuner_stats(engine->tuner, &stats);
    plan->choices_generation = stats.generation;
    for (int reads = 1; try_build(plan, err) < 0;) {
        bool touched = err->code == ERROR_BUSY && reads++ < READ_ATTEMPTS;
        if (!touched && !engine_make_room(engine, err))
            return -1;
    }

    const struct plan *built = plan->plan;
    plan->slot_bytes = measure_slot(built);
    plan->slot_limit = choose_slot_limit(&engine->config, plan->slot_bytes);
    plan->expected_ns = gpu_executable_estimate_ns(plan->executable);
    plan->bytes = arena_used(plan->memory) + plan->key.bytes + arena_used(built->memory) +
                  built->literals.count + built->dispatches.count * sizeof(struct dispatch);
    return 0;
}

int cached_plan_rebuild(const struct cached_plan *old, struct cached_plan **ret,
                        struct error *err) {
    AUTO(cached_plan) *plan = NULL;

    if (cached_plan_new(old->engine, &old->request, &plan, err) < 0 ||
        cached_plan_build(plan, err) < 0)
        return -1;
    plan->hot_jobs = old->hot_jobs;
    plan->warmed = old->warmed;
    plan->runs = old->runs;
    plan->expected_ns = old->expected_ns;
    *ret = TAKE(plan);
    return 0;
}

static void slot_free(struct slot *slot) {
    gpu_instance_free(slot->instance);
    for (size_t i = 0; slot->discards && i < slot->owner->plan->outputs.count; i++)
        gpu_buffer_free(slot->discards[i]);
    free(slot->discards);
    slot->owner->request.loaded->instance_bytes -= slot->bytes;
    user_refund(slot->payer, RESOURCE_DEVICE_BYTES, slot->owner->slot_bytes);
    free(slot);
}

static void dispose(struct task *task) {
    struct cached_plan *plan = CONTAINER_OF(task, struct cached_plan, disposal);

    while (plan->idle) {
        struct slot *slot = plan->idle;
        plan->idle = slot->next;
        slot_free(slot);
    }
    gpu_executable_free(plan->executable);
    weight_set_free(plan->weights);
    plan_free(plan->plan);
    loaded_model_free(plan->request.loaded);
    plan_key_reset(&plan->key);
    arena_free(plan->memory);
    pthread_cond_destroy(&plan->slot_returned);
    pthread_mutex_destroy(&plan->lock);
    free(plan->failure);
    free(plan);
}

struct cached_plan *cached_plan_ref(struct cached_plan *plan) {
    atomic_fetch_add(&plan->references, 1);
    return plan;
}

void cached_plan_free(struct cached_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->references, 1) > 1)
        return;
    plan->disposal.run = dispose;
    engine_offload(plan->engine, LANE_MEMORY, &plan->disposal);
}

void cached_plan_free_now(struct cached_plan *plan) {
    if (plan && atomic_fetch_sub(&plan->references, 1) == 1)
        dispose(&plan->disposal);
}

void cached_plan_note_failure(struct cached_plan *plan, const char *work, const struct error *err) {
    const struct segment_request *segment = &plan->request.segment;
    const struct loaded_model *loaded = plan->request.loaded;

    if (err->code != ERROR_DEVICE_LOST || atomic_exchange(&plan->loss_logged, true))
        return;
    log_write(LOG_ERR, (const char *[]){loaded->log_field, NULL},
              "the device was lost with %s of '%s' in flight (first input: %s)", work,
              loaded->label,
              segment->input_count > 0 ? SHAPE_TEXT(&segment->inputs[0].shape) : "none");
}

bool cached_plan_is_paid_by(struct cached_plan *plan, const struct user *user) {
    LOCK_GUARD(&plan->lock);

    for (const struct slot *slot = plan->idle; slot; slot = slot->next)
        if (slot->payer == user)
            return true;
    return weights_payer(plan) == user;
}

static struct slot *unlink_idle(struct cached_plan *plan, uint64_t binding) {
    struct slot **link = &plan->idle;

    while (*link && (*link)->binding != binding)
        link = &(*link)->next;
    if (!*link)
        link = &plan->idle;

    struct slot *slot = *link;
    if (slot) {
        *link = slot->next;
        slot->binding = binding;
        plan->lent++;
    }
    return slot;
}

static int slot_new(struct cached_plan *plan, struct user *payer, struct slot **ret,
                    struct error *err) {
    AUTO_FREE struct slot *slot = calloc(1, sizeof *slot);

    if (!slot)
        return error_no_memory(err);
    if (budget_reserve(plan->engine, payer, plan->slot_bytes, err) < 0)
        return error_wrap(err, "activations");
    slot->owner = plan;
    slot->payer = payer;
    slot->is_new = true;
    while (gpu_instance_new(plan->executable, &slot->instance, err) < 0) {
        if (!engine_make_room(plan->engine, err)) {
            slot_free(TAKE(slot));
            return error_wrap(err, "activations");
        }
    }
    *ret = TAKE(slot);
    return 0;
}

/* An idle slot; or NULL, having counted one more for the caller to make. */
static struct slot *wait_for_slot(struct cached_plan *plan) {
    pthread_mutex_lock(&plan->lock);
    plan->waiters++;
    while (!plan->idle && plan->slot_count >= plan->slot_limit)
        pthread_cond_wait(&plan->slot_returned, &plan->lock);
    plan->waiters--;

    struct slot *slot = unlink_idle(plan, 0);
    if (!slot)
        plan->slot_count++;
    pthread_mutex_unlock(&plan->lock);
    return slot;
}

/* Makes the slot that was counted, and lends it. Failing that, a plan that has other slots makes do
 * with them from now on. */
static int add_slot(struct cached_plan *plan, struct user *payer, struct slot **ret,
                    bool *ret_has_others, struct error *err) {
    int result = slot_new(plan, payer, ret, err);
    LOCK_GUARD(&plan->lock);

    plan->is_cramped = result < 0;
    if (result == 0) {
        plan->lent++;
        return 0;
    }
    *ret_has_others = --plan->slot_count > 0;
    if (*ret_has_others)
        plan->slot_limit = MIN(plan->slot_limit, plan->slot_count);
    pthread_cond_broadcast(&plan->slot_returned);
    return -1;
}

int slot_take(struct cached_plan *plan, struct user *payer, struct slot **ret, struct error *err) {
    struct slot *slot;
    bool has_others;

    while (!(slot = wait_for_slot(plan)) && add_slot(plan, payer, &slot, &has_others, err) < 0)
        if (!has_others)
            return -1;
    *ret = slot;
    return 0;
}

static void grow(struct task *task) {
    struct cached_plan *plan = CONTAINER_OF(task, struct cached_plan, schedule.growth);
    struct error ignored;
    struct slot *slot;
    bool has_others;

    if (add_slot(plan, plan->schedule.growth_payer, &slot, &has_others, &ignored) < 0)
        return;
    slot_return(slot);
    plan_cache_trim(plan->engine->plans);
}

static void grown(struct task *task) {
    AUTO(cached_plan) *plan = CONTAINER_OF(task, struct cached_plan, schedule.growth);

    plan->schedule.is_growing = false;
}

struct slot *slot_try_take(struct cached_plan *plan, uint64_t binding, bool is_urgent,
                           struct user *payer) {
    struct plan_schedule *schedule = &plan->schedule;
    LOCK_GUARD(&plan->lock);
    uint32_t limit = plan->slot_limit + is_urgent;

    /* A worker that waits goes first, or a busy event loop would starve it. */
    if ((plan->waiters > 0 && !is_urgent) || plan->lent >= limit)
        return NULL;
    if (plan->idle)
        return unlink_idle(plan, binding);
    if (plan->slot_count < limit && !plan->is_cramped && !schedule->is_growing) {
        plan->slot_count++;
        schedule->is_growing = true;
        schedule->growth_payer = payer;
        schedule->growth = (struct task){grow, grown};
        engine_offload(plan->engine, LANE_GPU, &cached_plan_ref(plan)->schedule.growth);
    }
    return NULL;
}

bool cached_plan_lacks_memory(struct cached_plan *plan) {
    LOCK_GUARD(&plan->lock);

    return plan->is_cramped && plan->slot_count == 0;
}

static int discard_output(struct slot *slot, size_t index, struct gpu_tensor *output,
                          struct error *err) {
    const struct plan *plan = slot->owner->plan;
    uint64_t bytes = round_up(plan_port_bytes(&plan->outputs.items[index]), sizeof(uint32_t));

    if (bytes == 0)
        return 0;
    if (!slot->discards)
        slot->discards = calloc(plan->outputs.count, sizeof(struct gpu_buffer *));
    if (!slot->discards)
        return error_no_memory(err);
    if (!slot->discards[index] &&
        gpu_buffer_new(slot->owner->engine->gpu, GPU_MEMORY_DEVICE, GPU_USE_ACTIVATIONS, bytes,
                       &slot->discards[index], err) < 0)
        return -1;
    *output = (struct gpu_tensor){.buffer = slot->discards[index]};
    return 0;
}

int slot_discard_outputs(struct slot *slot, struct gpu_tensor *outputs, struct error *err) {
    for (size_t i = 0; i < slot->owner->plan->outputs.count; i++)
        if (!outputs[i].buffer && !outputs[i].data && discard_output(slot, i, &outputs[i], err) < 0)
            return -1;
    return 0;
}

int slot_bind(struct slot *slot, const struct gpu_tensor *inputs, struct gpu_tensor *outputs,
              struct error *err) {
    struct gpu_job job = {inputs, outputs, engine_next_seed(slot->owner->engine)};

    slot->is_new = false;
    if (slot_discard_outputs(slot, outputs, err) < 0)
        return -1;
    return gpu_instance_bind(slot->instance, &job, err);
}

static void note_run(struct cached_plan *plan, uint64_t gpu_ns) {
    uint64_t expected = plan->expected_ns;

    /* Cold caches and other jobs only ever add time, so a shorter run is believed at once. */
    if (gpu_ns > 0)
        plan->expected_ns = gpu_ns < expected ? gpu_ns : (3 * expected + gpu_ns) / 4;
    if (atomic_fetch_add(&plan->runs, 1) + 1 == plan->hot_jobs)
        plan_cache_note_hot(plan->engine->plans);
}

int slot_finish(struct slot *slot, uint64_t *gpu_ns, struct error *err) {
    uint64_t taken_ns;

    if (gpu_instance_finish(slot->instance, &taken_ns, err) < 0) {
        cached_plan_note_failure(slot->owner, "a job", err);
        return -1;
    }
    note_run(slot->owner, taken_ns);
    *gpu_ns += taken_ns;
    return 0;
}

void slot_abandon(struct slot *slot, const struct error *err) {
    cached_plan_note_failure(slot->owner, "a job", err);
    gpu_instance_abandon(slot->instance);
}

void slot_return(struct slot *slot) {
    struct cached_plan *plan = slot->owner;
    uint64_t bytes = gpu_instance_bytes(slot->instance);

    for (size_t i = 0; slot->discards && i < plan->plan->outputs.count; i++)
        bytes += slot->discards[i] ? gpu_buffer_bytes(slot->discards[i]) : 0;
    if (bytes != slot->bytes) {
        plan->bytes += bytes - slot->bytes;
        plan->request.loaded->instance_bytes += bytes - slot->bytes;
    }
    slot->bytes = bytes;

    pthread_mutex_lock(&plan->lock);
    slot->next = plan->idle;
    plan->idle = slot;
    plan->lent--;
    if (plan->waiters > 0)
        pthread_cond_signal(&plan->slot_returned);
    pthread_mutex_unlock(&plan->lock);
}

static int run_on(struct slot *slot, struct job *job, const struct gpu_tensor *inputs,
                  struct gpu_tensor *outputs, struct error *err) {
    while (slot_bind(slot, inputs, outputs, err) < 0)
        if (!engine_make_room(slot->owner->engine, err))
            return -1;
    if (queue_run_slot(job, slot, err) < 0)
        return -1;
    return slot_finish(slot, &job->gpu_ns, err);
}

int cached_plan_run(struct cached_plan *plan, struct job *job, const struct gpu_tensor *inputs,
                    struct gpu_tensor *outputs, struct error *err) {
    struct slot *slot;

    if (slot_take(plan, job->client->user, &slot, err) < 0)
        return -1;
    int result = run_on(slot, job, inputs, outputs, err);
    bool grew = slot->bytes == 0;
    slot_return(slot);
    if (grew)
        plan_cache_trim(plan->engine->plans);
    return result;
}
