#include "plans/prefetch.h"

#include <math.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/parallel.h"
#include "plans/free_sizes.h"
#include "plans/plan_cache.h"
#include "store/size_store.h"

#define LIMIT_REHEARSAL_NS (60 * NS_PER_S)
#define LIMIT_ALL_LENGTHS_NS (10 * NS_PER_S)
/* A rehearsal that takes longer has pipelines to compile anew, and goes on beside the jobs. */
#define LOAD_PATIENCE_NS NS_PER_S

enum {
    /* One rehearsal may fill this share of the idle pipelines that the registry keeps. */
    ONE_IN_IDLE_PIPELINES = 4,
    /* More than a model needs that is run once and then tuned. */
    MANY_PLANS = 8,
    LONGEST_TEXT = 512,
    STEPS_AHEAD = 8,
    TASKS_MAX = 8 * STEPS_AHEAD, /* past which no further step is prefetched */
};

struct prefetcher {
    struct planner *planner;
    struct size_store *sizes;
    atomic_uint tasks;
};

/* A request whose free sizes can be changed. It has a reference to the model. */
struct draft {
    struct task task;
    struct prefetcher *prefetcher;
    struct arena *memory; /* holds this too */
    struct plan_request request;
    free_size_list sizes;

    void (*work)(struct draft *draft);
    uint64_t deadline_ns;
    atomic_uint pipelines; /* that it has compiled */
};

int prefetcher_new(struct planner *planner, struct prefetcher **ret, struct error *err) {
    AUTO_FREE struct prefetcher *prefetcher = calloc(1, sizeof *prefetcher);
    const char *directory = runtime_config(planner->runtime)->state_directory;

    if (!prefetcher)
        return error_no_memory(err);
    prefetcher->planner = planner;
    if (size_store_new(directory, &prefetcher->sizes, err) < 0)
        return -1;
    *ret = TAKE(prefetcher);
    return 0;
}

void prefetcher_free(struct prefetcher *prefetcher) {
    if (prefetcher)
        size_store_free(prefetcher->sizes);
    free(prefetcher);
}

uint32_t prefetcher_tasks(const struct prefetcher *prefetcher) {
    return prefetcher->tasks;
}

static uint32_t rehearsals(const struct prefetcher *prefetcher) {
    return runtime_config(prefetcher->planner->runtime)->rehearsals;
}

/* NULL when memory runs out, and for a decoder's step, whose sizes are not free. */
static struct draft *draft_new(struct prefetcher *prefetcher, const struct plan_request *request) {
    AUTO(arena) *memory = request->segment.step.sampler ? NULL : arena_new(LIMIT_COMPILER_BYTES);
    struct draft *draft = memory ? ARENA_NEW(memory, struct draft, 1) : NULL;

    if (!draft || !plan_request_copy(memory, request, &draft->request) ||
        !free_sizes_open(memory, &draft->request.segment, &draft->sizes))
        return NULL;
    draft->prefetcher = prefetcher;
    draft->memory = TAKE(memory);
    loaded_model_ref(request->loaded);
    return draft;
}

static void draft_free(struct draft *draft) {
    if (!draft)
        return;
    loaded_model_free(draft->request.loaded);
    arena_free(draft->memory);
}
DEFINE_AUTO(draft)

static void work_on(struct task *task) {
    struct draft *draft = CONTAINER_OF(task, struct draft, task);
    struct prefetcher *prefetcher = draft->prefetcher;

    draft->work(draft);
    draft_free(draft);
    prefetcher->tasks--;
}

/* Takes the draft. */
static void send(struct draft *draft, enum lane lane, void (*work)(struct draft *draft)) {
    draft->task.run = work_on;
    draft->work = work;
    draft->prefetcher->tasks++;
    runtime_offload(draft->prefetcher->planner->runtime, lane, &draft->task);
}

/* Calls `turn` with the draft, at low priority on half of the cores, for up to `limit_ns`. */
static int spread(struct draft *draft, size_t count, uint64_t limit_ns, parallel_turn *turn,
                  struct error *err) {
    workers_lower_priority();
    draft->deadline_ns = clock_ns() + limit_ns;
    return parallel_for(count, MAX(parallel_cores() / 2, 1), turn, draft, err);
}

static bool is_wanted(const struct draft *draft) {
    return runtime_allows_background_work(draft->prefetcher->planner->runtime) &&
           (draft->deadline_ns == 0 || clock_ns() < draft->deadline_ns);
}

/* The model need not accept every size. */
static void build(struct draft *draft) {
    struct error ignored;

    if (is_wanted(draft) && free_sizes_check(&draft->request.segment, &ignored) == 0)
        plan_cache_prefetch(draft->prefetcher->planner->cache, &draft->request, &ignored);
}

/* They are in a job's order: the required inputs first, as the model lists them. */
static int find_inputs(const struct loaded_model *loaded, const struct stored_shapes *shapes,
                       struct segment_tensor *inputs, struct error *err) {
    const struct graph *graph = loaded->model->graph;

    if (shapes->inputs.count < graph->required_input_count)
        return error_set(err, ERROR_BAD_DATA, "an input is missing");
    for (size_t i = 0; i < shapes->inputs.count; i++) {
        const struct stored_input *input = &shapes->inputs.items[i];
        int64_t index = loaded_model_find_input(loaded, input->name);
        if (index < 0 || (i < graph->required_input_count && (size_t)index != i))
            return error_set(err, ERROR_BAD_DATA, "'%s' is not input %zu", input->name, i);
        if (shape_check(&input->shape, input->dtype, NULL, err) < 0)
            return -1;
        inputs[i] = (struct segment_tensor){graph->inputs[index], input->dtype, input->shape};
    }
    return 0;
}

static int warm(struct planner *planner, const struct warming *warming,
                const struct stored_shapes *shapes, struct error *err) {
    AUTO_FREE struct segment_tensor *inputs = calloc(shapes->inputs.count + 1, sizeof *inputs);
    AUTO(cached_plan) *plan = NULL;
    struct plan_request request = planner_request(planner, warming->loaded, warming->precision,
                                                  warming->payer, inputs, shapes->inputs.count);

    if (!inputs)
        return error_no_memory(err);
    if (find_inputs(warming->loaded, shapes, inputs, err) < 0 ||
        plan_cache_get_warm(planner->cache, &request, &plan, err) < 0)
        return -1;
    if (warming->precision == warming->record.precision)
        plan->warmed = true;
    return 0;
}

int prefetch_stored_shapes(struct prefetcher *prefetcher, const struct warming *warming,
                           struct error *err) {
    struct planner *planner = prefetcher->planner;

    for (size_t i = 0; i < warming->record.warm.count; i++)
        if (!runtime_is_stopping(planner->runtime) &&
            warm(planner, warming, &warming->record.warm.items[i], err) < 0)
            return error_wrap(err, "warming the shapes of job %zu", i + 1);
    return 0;
}

static bool rehearsal_goes_on(const struct draft *seen) {
    const struct gpu *gpu = runtime_gpu(seen->prefetcher->planner->runtime);

    return is_wanted(seen) && seen->request.loaded->cached_plans > 0 &&
           seen->pipelines < gpu_idle_pipelines(gpu) / ONE_IN_IDLE_PIPELINES;
}

static int rehearse_step(void *context, size_t index, struct error *err) {
    struct draft *seen = context;
    struct planner *planner = seen->prefetcher->planner;
    AUTO(draft) *step =
        rehearsal_goes_on(seen) ? draft_new(seen->prefetcher, &seen->request) : NULL;
    AUTO(segment) *segment = NULL;

    if (!step)
        return 0;
    free_sizes_climb_ladder(&step->sizes, (uint32_t)index, rehearsals(seen->prefetcher));
    if (free_sizes_check(&step->request.segment, err) < 0 ||
        planner_compile(planner, &step->request, false, NULL, &segment, err) < 0)
        return 0;
    ARRAY_FOREACH (dispatch, &segment->plan->dispatches) {
        if (!rehearsal_goes_on(seen))
            break;
        int compiled =
            gpu_precompile_pipeline(runtime_gpu(planner->runtime), &dispatch->pipeline, err);
        if (compiled < 0)
            return -1;
        seen->pipelines += compiled;
    }
    return 0;
}

static void rehearse(struct draft *seen) {
    struct loaded_model *loaded = seen->request.loaded;
    struct error err;

    if (spread(seen, rehearsals(seen->prefetcher), LIMIT_REHEARSAL_NS, rehearse_step, &err) < 0)
        log_warning("cannot prepare '%s' for other sizes: %s", loaded->label, err.text);
    log_debug("rehearsed '%s' at other sizes, which took %u pipelines", loaded->label,
              seen->pipelines);
    if (seen->pipelines > 0)
        runtime_save_pipelines(seen->prefetcher->planner->runtime);
    loaded->rehearsing = false;
}

/* Once for each magnitude of the batch, and again when the kernels that are chosen change. */
static bool claim_rehearsal(const struct draft *seen, uint64_t generation) {
    const struct plan_request *request = &seen->request;
    struct loaded_model *loaded = request->loaded;

    if (free_sizes_largest(&seen->sizes, false) == 0 || atomic_exchange(&loaded->rehearsing, true))
        return false;

    int64_t batch = MAX(free_sizes_largest(&seen->sizes, true), 1);
    int batch_class = MIN(ilogb((double)batch), BATCH_CLASSES - 1);
    uint64_t *rehearsed = &loaded->rehearsed[request->precision == PRECISION_FP16][batch_class];
    uint64_t stamp = generation + request->widening + 1;
    bool is_due = *rehearsed != stamp;
    *rehearsed = stamp;
    loaded->rehearsing = is_due;
    return is_due;
}

static struct size_key key_of(const struct plan_request *request) {
    return (struct size_key){&request->loaded->digest, sizeof(struct digest), request->precision};
}

/* Only the required inputs are remembered, and they come first. */
static void remember(struct draft *draft) {
    size_t required = draft->request.segment.graph->required_input_count;
    int64_t *sizes = ARENA_NEW(draft->memory, int64_t, draft->sizes.count);
    struct size_key key = key_of(&draft->request);
    size_t count = 0;
    struct error err;

    if (!sizes)
        return;
    ARRAY_FOREACH (each, &draft->sizes)
        if (each->input < required)
            sizes[count++] = *each->size;
    if (size_store_put(draft->prefetcher->sizes, &key, sizes, count, &err) < 0)
        log_warning("cannot remember a model's sizes: %s", err.text);
}

void prefetch_after_compiling(struct prefetcher *prefetcher, const struct plan_request *request,
                              uint64_t generation) {
    if (rehearsals(prefetcher) == 0 || !plan_request_is_first(request))
        return;

    AUTO(draft) *seen = draft_new(prefetcher, request);
    if (seen && claim_rehearsal(seen, generation))
        send(TAKE(seen), LANE_REHEARSALS, rehearse);
}

static void count_sizes(struct prefetcher *prefetcher, const struct plan_request *request) {
    if (++request->loaded->sizes_met[request->precision] != MANY_PLANS)
        return;

    AUTO(draft) *memo = draft_new(prefetcher, request);
    if (memo && free_sizes_largest(&memo->sizes, false) > 0)
        send(TAKE(memo), LANE_REHEARSALS, remember);
}

static int build_length(void *context, size_t index, struct error *err) {
    const struct draft *seen = context;

    if (!is_wanted(seen) ||
        !plan_cache_has_room(seen->prefetcher->planner->cache, seen->request.loaded))
        return error_set(err, ERROR_CANCELLED, "no room or time is left");

    AUTO(draft) *draft = draft_new(seen->prefetcher, &seen->request);
    if (!draft)
        return error_no_memory(err);
    ARRAY_FOREACH (each, &draft->sizes)
        if (!each->is_batch)
            *each->size = (int64_t)index + 1;
    build(draft);
    return 0;
}

static void build_all_lengths(struct draft *seen) {
    struct error err;

    if (spread(seen, LONGEST_TEXT, LIMIT_ALL_LENGTHS_NS, build_length, &err) < 0)
        log_debug("not every length of '%s' has a plan: %s", seen->request.loaded->label, err.text);
}

/* Gives the draft the sizes that were remembered, and returns 1; or 0 if there are none. */
static int recall(struct draft *draft, struct error *err) {
    int64_t *sizes = ARENA_NEW(draft->memory, int64_t, draft->sizes.count + 1);
    struct size_key key = key_of(&draft->request);

    if (!sizes)
        return error_no_memory(err);

    int found = size_store_get(draft->prefetcher->sizes, &key, sizes, draft->sizes.count, err);
    if (found <= 0)
        return found;
    ARRAY_FOREACH (each, &draft->sizes)
        *each->size = *sizes++;
    return free_sizes_check(&draft->request.segment, err) < 0 ? -1 : 1;
}

static struct draft *draft_for_handle(struct prefetcher *prefetcher,
                                      const struct model_handle *handle) {
    const struct model *model = handle->loaded->model;
    AUTO(arena) *memory = arena_new(LIMIT_COMPILER_BYTES);
    const struct segment_tensor *inputs = memory ? declared_inputs(memory, model) : NULL;
    struct plan_request request =
        planner_request(prefetcher->planner, handle->loaded, handle->precision,
                        handle->options.user, inputs, model->graph->required_input_count);

    return inputs ? draft_new(prefetcher, &request) : NULL;
}

static bool has_free_length(const free_size_list *sizes) {
    ARRAY_FOREACH (each, sizes)
        if (!each->is_batch)
            return true;
    return false;
}

void prefetch_after_load(struct prefetcher *prefetcher, const struct model_handle *handle) {
    const struct loaded_model *loaded = handle->loaded;
    AUTO(cached_plan) *plan = NULL;
    struct error err;

    if (rehearsals(prefetcher) == 0 || loaded->sizes_met[handle->precision] > 0)
        return;

    AUTO(draft) *draft = draft_for_handle(prefetcher, handle);
    int found = draft && has_free_length(&draft->sizes) ? recall(draft, &err) : 0;
    if (found == 0)
        return;
    if (found < 0 || plan_cache_get(prefetcher->planner->cache, &draft->request, &plan, &err) < 0) {
        log_info("cannot prepare '%s' for its earlier sizes: %s", loaded->label, err.text);
        return;
    }

    int64_t length = free_sizes_common_length(&draft->sizes);
    if (length > 0 && length <= LONGEST_TEXT)
        send(TAKE(draft), LANE_REHEARSALS, build_all_lengths);
    for (uint64_t until_ns = clock_ns() + LOAD_PATIENCE_NS;
         loaded->rehearsing && clock_ns() < until_ns;)
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
}

/* How the free sizes of a handle's jobs have been changing. */
struct size_trend {
    size_t count;
    uint32_t ahead; /* steps past the last job that are prefetched */
    struct {
        int64_t size, step;
    } sizes[];
};

/* Whether the sizes have grown as they did before, or by one, which is how caches grow. */
static bool follow(struct size_trend *trend, const free_size_list *sizes) {
    bool grows = false;
    bool repeats = true;
    bool by_one = true;

    for (size_t i = 0; i < sizes->count; i++) {
        int64_t step = *sizes->items[i].size - trend->sizes[i].size;
        grows |= step > 0;
        repeats &= step == trend->sizes[i].step;
        by_one &= step == 0 || step == 1;
        trend->sizes[i].size += step;
        trend->sizes[i].step = step;
    }
    trend->ahead = repeats && trend->ahead > 0 ? trend->ahead - 1 : 0;
    return grows && (repeats || by_one);
}

static void start_trend(struct model_handle *handle, const free_size_list *sizes) {
    free(handle->trend);
    handle->trend = calloc(1, sizeof *handle->trend + sizes->count * sizeof *handle->trend->sizes);
    for (size_t i = 0; handle->trend && i < sizes->count; i++)
        handle->trend->sizes[handle->trend->count++].size = *sizes->items[i].size;
}

void prefetch_after_new_sizes(struct prefetcher *prefetcher, struct model_handle *handle,
                              const struct plan_request *request) {
    AUTO(draft) *seen = rehearsals(prefetcher) > 0 ? draft_new(prefetcher, request) : NULL;
    struct size_trend *trend = handle->trend;

    if (!seen)
        return;
    count_sizes(prefetcher, request);
    if (!trend || trend->count != seen->sizes.count) {
        start_trend(handle, &seen->sizes);
        return;
    }
    for (bool goes_on = follow(trend, &seen->sizes);
         goes_on && trend->ahead < STEPS_AHEAD && prefetcher->tasks < TASKS_MAX;) {
        struct draft *next = draft_new(prefetcher, request);
        if (!next)
            return;
        trend->ahead++;
        for (size_t i = 0; i < trend->count; i++)
            *next->sizes.items[i].size += trend->ahead * trend->sizes[i].step;
        send(next, LANE_LOOKAHEAD, build);
    }
}
