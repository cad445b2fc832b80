#include "plans/cached_plan.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/parallel.h"
#include "models/weights.h"
#include "plans/instance.h"
#include "plans/prefetch.h"
#include "tune/tuner.h"

int cached_plan_new(struct planner *planner, const struct plan_request *request,
                    struct cached_plan **ret, struct error *err) {
    AUTO(cached_plan) *plan = calloc(1, sizeof *plan);

    if (!plan)
        return error_no_memory(err);
    plan->planner = planner;
    plan->request.loaded = loaded_model_ref(request->loaded);
    atomic_init(&plan->references, 1);
    pthread_mutex_init(&plan->instances.lock, NULL);
    pthread_cond_init(&plan->instances.run_ended, NULL);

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
    struct planner *planner = building->plan->planner;

    if (index == 0)
        return weight_set_new(building->plan->request.loaded->weights, planner->budget,
                              &building->source, &building->weights, err);
    return gpu_compile_plan(runtime_gpu(planner->runtime), building->source.segment->plan, err);
}

static void keep_segment(struct cached_plan *plan, struct segment *segment) {
    plan->plan = TAKE(segment->plan);
    plan->end = segment->end;
    plan->next_node = segment->next_node;
    plan->readback_count = segment->readback_count;
    plan->output_count = segment->output_count;
    plan->outputs = segment->outputs;
}

int check_loop_turns(const struct engine_config *config, uint64_t turns, struct error *err) {
    uint32_t limit = config->loop_turns;

    if (turns > limit)
        return error_set(err, ERROR_LIMIT,
                         "the job's loops are past the limit of %" PRIu32 " turns (loop_turns)",
                         limit);
    return 0;
}

/* Refuses a plan that, by its estimate, no job could finish in time. */
static int check_time(const struct runtime *runtime, const struct plan *plan, struct error *err) {
    const struct engine_config *config = runtime_config(runtime);
    const char *costliest = NULL;
    uint64_t total_ns = 0;
    uint64_t most_ns = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches) {
        uint64_t ns = gpu_dispatch_longest_ns(runtime_gpu(runtime), dispatch);
        costliest = ns > most_ns ? dispatch->label : costliest;
        most_ns = MAX(most_ns, ns);
        total_ns = saturating_add(total_ns, ns);
    }
    if (check_loop_turns(config, plan->turns, err) < 0)
        return -1;
    if (total_ns > config->job_seconds * NS_PER_S)
        return error_set(err, ERROR_LIMIT,
                         "the job would take about %" PRIu64 " s, %" PRIu64
                         " of them in %.200s, past the limit of %" PRIu32 " s (job_seconds)",
                         ceil_div(total_ns, NS_PER_S), ceil_div(most_ns, NS_PER_S),
                         costliest ?: "one operator", config->job_seconds);
    return 0;
}

enum {
    STEP_DOWNS_MAX = 8
};

/* What one try leaves to the next. */
struct tries {
    uint32_t widenings, step_downs;
    struct weight_set *weights; /* so that they are not packed again */
};

static void tries_cleanup(struct tries *tries) {
    weight_set_free(TAKE(tries->weights));
}

/* Returns 1 if another try will do better: weights did not fit in halves, or a pipeline spills. */
static int try_build(struct cached_plan *plan, struct tries *tries, struct error *err) {
    struct planner *planner = plan->planner;
    struct gpu *gpu = runtime_gpu(planner->runtime);
    struct building building = {plan, .source.files = plan->request.loaded->files};
    struct plan_request request = plan->request;
    struct misfits misfits = {0};
    AUTO(segment) *segment = NULL;
    uint64_t tried;

    if (tries->widenings > 0)
        request.widening = widening_find(planner->widenings, &request);
    if (model_files_verify(building.source.files, err) < 0 ||
        planner_compile(planner, &request, plan->is_baked, &tried, &segment, err) < 0 ||
        check_time(planner->runtime, segment->plan, err) < 0)
        return -1;
    building.source.segment = segment;
    building.source.payer = weights_payer(plan);

    ARRAY_FOREACH (dispatch, &segment->plan->dispatches)
        plan->lacked_pipelines |= !gpu_has_pipeline(gpu, &dispatch->pipeline);
    if (!plan->is_prefetched && tries->step_downs == 0)
        prefetch_after_compiling(planner->prefetcher, &plan->request, plan->choices_generation);

    int result = parallel_for(plan->lacked_pipelines ? 2 : 1, 2, upload_or_compile, &building, err);
    AUTO(weight_set) *weights = building.weights;
    if (segment_list_misfits(segment, misfits_add, &misfits))
        return widening_grow(planner->widenings, &request, tried, &misfits, &tries->widenings, err)
                   ?: 1;
    if (result == 0 && gpu_plan_is_outdated(gpu, segment->plan) &&
        tries->step_downs++ < STEP_DOWNS_MAX) {
        tries_cleanup(tries);
        tries->weights = TAKE(weights);
        return 1;
    }
    if (result < 0 || gpu_executable_new(gpu, segment->plan, weights->buffers, GPU_COMPILE_MISSING,
                                         &plan->executable, err) < 0)
        return -1;
    plan->weights = TAKE(weights);
    keep_segment(plan, segment);
    return 0;
}

/* The host keeps a few words for each weight and dispatch, too. */
static uint64_t measure(const struct cached_plan *plan) {
    const struct plan *built = plan->plan;

    return sizeof *plan + arena_used(plan->memory) + plan->key.bytes + arena_used(built->memory) +
           built->literals.capacity + built->dispatches.capacity * sizeof(struct dispatch) +
           built->own_weight_bytes +
           (built->weights.count + built->dispatches.count) * 3 * sizeof(void *);
}

int cached_plan_build(struct cached_plan *plan, struct error *err) {
    struct tuner_stats stats;
    __attribute__((cleanup(tries_cleanup))) struct tries tries = {0};

    tuner_stats(plan->planner->tuner, &stats);
    plan->choices_generation = stats.generation;
    for (int result; (result = try_build(plan, &tries, err)) != 0;) {
        if (result > 0)
            continue;
        tries_cleanup(&tries);
        if (!budget_recover(plan->planner->budget, err))
            return -1;
    }

    instances_init(plan);
    plan->expected_ns = gpu_executable_estimate_ns(plan->executable);
    plan->bytes = plan->own_bytes = measure(plan);
    plan->request.loaded->plan_bytes += plan->own_bytes;
    return 0;
}

uint64_t cached_plan_heat(const struct cached_plan *plan) {
    return plan->runs < plan->hot_jobs ? 0 : saturating_mul(plan->runs, plan->expected_ns + 1);
}

int cached_plan_rebuild(const struct cached_plan *old, bool bakes, struct cached_plan **ret,
                        struct error *err) {
    AUTO(cached_plan) *plan = NULL;

    if (cached_plan_new(old->planner, &old->request, &plan, err) < 0)
        return -1;
    plan->baking_tried = plan->is_baked = bakes;
    if (cached_plan_build(plan, err) < 0)
        return -1;
    plan->hot_jobs = old->hot_jobs;
    plan->warmed = old->warmed;
    plan->runs = old->runs;
    plan->expected_ns = old->expected_ns;
    *ret = TAKE(plan);
    return 0;
}

static void dispose(struct task *task) {
    struct cached_plan *plan = CONTAINER_OF(task, struct cached_plan, disposal);
    struct plan_instance *idle = NULL;

    instances_take_idle(plan, &idle);
    instances_free(idle);
    plan->request.loaded->plan_bytes -= plan->own_bytes;
    gpu_executable_free(plan->executable);
    weight_set_free(plan->weights);
    plan_free(plan->plan);
    loaded_model_free(plan->request.loaded);
    plan_key_reset(&plan->key);
    arena_free(plan->memory);
    pthread_cond_destroy(&plan->instances.run_ended);
    pthread_mutex_destroy(&plan->instances.lock);
    free(plan->traffic);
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
    runtime_offload(plan->planner->runtime, LANE_MEMORY, &plan->disposal);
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

bool cached_plan_is_paid_by(const struct cached_plan *plan, const struct user *user) {
    return weights_payer(plan) == user;
}
