#include "engine/tuning.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/parallel.h"
#include "engine/tuning_cache.h"
#include "engine/turns.h"
#include "plans/baking.h"
#include "plans/plan_cache.h"
#include "store/tuning_users.h"
#include "tune/tuner.h"

/* A requested search waits this long for the GPU, then measures beside the jobs. */
#define PATIENCE_NS (50 * NS_PER_MS)
#define IDLE_POLL_NS (5 * NS_PER_MS)
#define TIMING_NOISE_NS (5 * NS_PER_US)

enum {
    /* A tuned variant can bring new problems with it, such as the sum after a split. */
    ROUNDS_MAX = 3,
    RETAKES_MAX = 2,
    SLOWER_BY_ONE_IN = 20,
};

struct search {
    struct engine *engine;
    const struct cached_plan *plan; /* in the background */
    struct turns turns;
    const struct job *job; /* on request */
    const struct tuning_request *request;
    uint64_t activity; /* as of the last go-ahead */
    unsigned retakes;
    size_t searched;
};

DEFINE_AUTO(tuning)

int tuning_new(struct engine *engine, struct tuning **ret, struct error *err) {
    const char *directory = runtime_config(engine->runtime)->state_directory;
    AUTO(tuning) *tuning = calloc(1, sizeof *tuning);

    if (!tuning)
        return error_no_memory(err);
    tuning->engine = engine;
    if (tuning_store_open(directory, &tuning->store, err) < 0 ||
        tuning_users_new(directory, &tuning->viewers, err) < 0 ||
        tuner_new(engine_gpu(engine), tuning->store, &tuning->tuner, err) < 0)
        return -1;
    *ret = TAKE(tuning);
    return 0;
}

void tuning_free(struct tuning *tuning) {
    if (!tuning)
        return;
    tuner_free(tuning->tuner);
    tuning_users_free(tuning->viewers);
    tuning_store_free(tuning->store);
    free(tuning);
}

static void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = IDLE_POLL_NS}, NULL);
}

static bool is_cancelled(const struct search *search) {
    if (!runtime_allows_background_work(search->engine->runtime))
        return true;
    if (search->job)
        return search->job->client->gone;
    return !search->plan->cached || search->engine->tuning->requests > 0;
}

static bool proceed_in_background(void *context, bool is_timed) {
    struct search *search = context;

    for (; !is_cancelled(search); turns_nap(&search->turns))
        if (turns_try_to_begin(&search->turns, is_timed))
            return true;
    return false;
}

static bool disturbed_in_background(void *context) {
    return turns_end_timing(&((struct search *)context)->turns);
}

static bool proceed_on_request(void *context, bool is_timed) {
    struct search *search = context;
    uint64_t give_up_ns = clock_ns() + PATIENCE_NS;

    for (; !is_cancelled(search); nap()) {
        struct activity activity = runtime_activity(search->engine->runtime);
        search->activity = activity.begun;
        if (activity.open == 0 || clock_ns() > give_up_ns)
            return true;
    }
    return false;
}

static bool disturbed_on_request(void *context) {
    struct search *search = context;
    struct activity activity = runtime_activity(search->engine->runtime);
    bool shared = activity.begun != search->activity || activity.open > 0;

    if (shared && search->retakes++ < RETAKES_MAX)
        return true;
    search->retakes = 0;
    return false;
}

static void progress(void *context, const struct tune_progress *state) {
    const struct search *search = context;

    if (search->request)
        search->request->progress(search->request->context, search->searched + state->done,
                                  search->searched + state->total, state->label);
}

static struct tune_options options_of(struct search *search) {
    return (struct tune_options){
        .effort = search->request ? search->request->effort
                                  : runtime_config(search->engine->runtime)->effort,
        .threads = search->request ? 0 : MAX(parallel_cores() / 4, 1),
        .context = search,
        .progress = progress,
        .proceed = search->request ? proceed_on_request : proceed_in_background,
        .disturbed = search->request ? disturbed_on_request : disturbed_in_background,
    };
}

static bool could_be_better(const struct cached_plan *plan, bool searched) {
    struct tuner_stats stats;

    tuner_stats(plan->planner->tuner, &stats);
    if (stats.generation == plan->choices_generation)
        return false;
    ARRAY_FOREACH (dispatch, &plan->plan->dispatches)
        searched |= !dispatch->tuned;
    return searched;
}

/* Returns `first` as it is compiled after the search, which may be itself. */
static int improve(struct search *search, struct cached_plan *first, struct cached_plan **ret,
                   struct error *err) {
    struct engine *engine = search->engine;
    struct tune_options options = options_of(search);
    AUTO(cached_plan) *plan = cached_plan_ref(first);

    for (int round = 0; round < ROUNDS_MAX; round++) {
        struct tune_progress outcome = {0};
        struct cached_plan *renewed;

        tuning_cache_show_to(engine, search->job ? search->job->client->user : plan->request.payer,
                             plan->plan);
        if (tuner_has_work(engine->tuning->tuner, plan->plan, options.effort) &&
            tuner_search(engine->tuning->tuner, plan->plan, &options, &outcome, err) < 0) {
            cached_plan_note_failure(plan, "the tuning", err);
            return -1;
        }
        search->searched += outcome.done;
        if (!could_be_better(plan, outcome.done > 0 || round == 0))
            break;
        if (cached_plan_rebuild(plan, plan->is_baked, &renewed, err) < 0)
            return -1;
        cached_plan_free(plan);
        plan = renewed;
    }
    *ret = TAKE(plan);
    return 0;
}

static int time_plans(struct search *search, const struct cached_plan *before,
                      const struct cached_plan *after, uint64_t times[2], struct error *err) {
    struct gpu_executable *executables[] = {before->executable, after->executable};
    struct tune_options options = options_of(search);
    size_t count = before == after ? 1 : 2;

    times[0] = times[1] = 0;
    if (after->plan->dispatches.count > 0 &&
        tuner_time_plans(search->engine->tuning->tuner, executables, count, &options, times, err) <
            0)
        return -1;
    times[1] = times[count - 1];
    return 0;
}

static uint64_t heat(const struct cached_plan *plan, const void *context) {
    return plan->tuning_tried || baking_is_due(plan) ? 0 : cached_plan_heat(plan);
}

/* Each winner was measured alone, with warm caches, so together they may still lose. */
static int replace_if_better(struct search *search, struct cached_plan *plan, struct error *err) {
    AUTO(cached_plan) *tuned = NULL;
    uint64_t times[2];

    if (improve(search, plan, &tuned, err) < 0)
        return -1;
    if (tuned == plan)
        return 0;
    if (time_plans(search, plan, tuned, times, err) < 0)
        return -1;

    bool slower = times[1] > times[0] + times[0] / SLOWER_BY_ONE_IN + TIMING_NOISE_NS;
    log_info("tuned %zu kernels of '%s': from %.1f to %.1f us%s", search->searched,
             plan->request.loaded->label, (double)times[0] / NS_PER_US,
             (double)times[1] / NS_PER_US, slower ? ", so the old plan stays" : "");
    tuned->tuning_tried = true;
    if (!slower)
        plan_cache_replace(search->engine->planner->cache, NULL, tuned);
    return 0;
}

static void tune_hot_plan(struct engine *engine, struct cached_plan *plan) {
    struct search search = {engine, plan, {engine}};
    struct error err;

    if (!proceed_in_background(&search, false))
        return;
    if (replace_if_better(&search, plan, &err) < 0) {
        if (err.code == ERROR_CANCELLED)
            return;
        log_warning("cannot tune '%s': %s", plan->request.loaded->label, err.text);
    }
    plan->tuning_tried = true;
}

static void tune_hot_plans(struct task *task) {
    struct engine *engine = CONTAINER_OF(task, struct tuning, searching.task)->engine;

    workers_lower_priority();
    while (runtime_allows_background_work(engine->runtime)) {
        if (engine->tuning->requests > 0) {
            nap();
            continue;
        }
        AUTO(cached_plan) *plan = plan_cache_pick(engine->planner->cache, heat, NULL);
        if (!plan)
            break;
        tune_hot_plan(engine, plan);
    }
    runtime_save_pipelines(engine->runtime);
}

static void after_searching(struct task *task) {
    CONTAINER_OF(task, struct chore, task)->running = false;
}

static void bake_plans(struct task *task) {
    bake_hot_plans(CONTAINER_OF(task, struct tuning, baking.task)->engine->planner);
}

static void after_baking(struct task *task) {
    struct tuning *tuning = CONTAINER_OF(task, struct tuning, baking.task);

    tuning->baking.running = false;
    tuning->searching.is_due = true;
}

static void start_if_due(struct runtime *runtime, struct chore *chore, enum lane lane,
                         struct task task) {
    if (!chore->is_due || chore->running)
        return;
    chore->is_due = false;
    chore->running = true;
    chore->task = task;
    runtime_offload(runtime, lane, &chore->task);
}

/* A search on a busy GPU takes minutes, so baking does not queue behind it. */
void tuning_step(struct tuning *tuning) {
    struct runtime *runtime = tuning->engine->runtime;

    if (plan_cache_take_hot(tuning->engine->planner->cache))
        tuning->baking.is_due = tuning->searching.is_due = true;
    if (!runtime_allows_background_work(runtime))
        return;
    if (runtime_config(runtime)->bakes)
        start_if_due(runtime, &tuning->baking, LANE_BAKING,
                     (struct task){bake_plans, after_baking});
    if (runtime_config(runtime)->effort != EFFORT_OFF)
        start_if_due(runtime, &tuning->searching, LANE_TUNING,
                     (struct task){tune_hot_plans, after_searching});
}

bool tuning_is_running(const struct tuning *tuning) {
    return tuning->baking.running || tuning->searching.running || tuning->requests > 0;
}

/* A requested search is always applied, so that it gives the plan that a restart would. */
static int improve_and_replace(struct search *search, struct cached_plan *plan,
                               struct cached_plan **ret, struct error *err) {
    if (improve(search, plan, ret, err) < 0)
        return -1;
    if (*ret != plan)
        plan_cache_replace(search->engine->planner->cache, NULL, *ret);
    return 0;
}

static uint64_t later_segment_with_work(const struct cached_plan *plan, const void *context) {
    const struct search *search = context;
    const struct model_handle *handle = search->job->handle;

    return plan->request.loaded == handle->loaded && plan->request.precision == handle->precision &&
           !plan_request_is_first(&plan->request) &&
           tuner_has_work(plan->planner->tuner, plan->plan, search->request->effort);
}

static int improve_later_segments(struct search *search, struct error *err) {
    for (;;) {
        AUTO(cached_plan) *plan =
            plan_cache_pick(search->engine->planner->cache, later_segment_with_work, search);
        AUTO(cached_plan) *tuned = NULL;
        size_t searched = search->searched;

        if (!plan)
            return 0;
        if (improve_and_replace(search, plan, &tuned, err) < 0)
            return -1;
        if (search->searched == searched)
            return 0;
    }
}

static int search_for_job(struct search *search, struct tuning_result *ret, struct error *err) {
    struct plan_request request = job_plan_request(search->job);
    AUTO(cached_plan) *before = NULL;
    AUTO(cached_plan) *after = NULL;
    uint64_t times[2];

    if (plan_cache_get(search->engine->planner->cache, &request, &before, err) < 0 ||
        improve_and_replace(search, before, &after, err) < 0 ||
        (after->end != SEGMENT_FINISHED && improve_later_segments(search, err) < 0) ||
        time_plans(search, before, after, times, err) < 0)
        return -1;
    *ret =
        (struct tuning_result){after->plan->dispatches.count, search->searched, times[0], times[1]};
    return 0;
}

int tuning_search(struct engine *engine, struct job *job, const struct tuning_request *request,
                  struct tuning_result *ret, struct error *err) {
    engine->tuning->requests++;
    int result = search_for_job(&(struct search){engine, .job = job, .request = request}, ret, err);
    engine->tuning->requests--;
    if (result < 0 && err->code == ERROR_CANCELLED && runtime_is_paused(engine->runtime))
        error_format(err, ERROR_DEVICE_LOST, "the device is being replaced; try again");
    runtime_save_pipelines(engine->runtime);
    return result;
}
