#include "plans/planner.h"

#include "base/log.h"
#include "plans/plan_cache.h"
#include "plans/prefetch.h"
#include "plans/residency.h"
#include "plans/widening.h"
#include "tune/tuner.h"

/* An arena is far quicker to make again than a plan, whose weights may go with it. */
static bool free_some(void *context, const struct user *payer) {
    struct planner *planner = context;

    if (arena_pool_retire_one(planner->arenas, payer))
        return true;
    if (!plan_cache_evict_one(planner->cache, payer))
        return false;
    residency_review(planner->residency);
    return true;
}

static bool free_much(void *context) {
    struct planner *planner = context;
    bool has_retired = false;

    while (arena_pool_retire_one(planner->arenas, NULL))
        has_retired = true;
    if (has_retired)
        return true;

    size_t evicted = plan_cache_relieve(planner->cache);
    if (evicted > 0)
        log_info("out of device memory: evicted %zu plans", evicted);
    return evicted > 0;
}

static void review(void *context) {
    residency_review(((struct planner *)context)->residency);
}

static void drop(void *context, const struct loaded_model *loaded) {
    plan_cache_drop(((struct planner *)context)->cache, loaded);
}

static int warm(void *context, const struct warming *warming, struct error *err) {
    return prefetch_stored_shapes(((struct planner *)context)->prefetcher, warming, err);
}

DEFINE_AUTO(planner)

int planner_new(struct runtime *runtime, struct budget *budget, struct models *models,
                struct tuner *tuner, struct planner **ret, struct error *err) {
    const char *print_after = runtime_config(runtime)->print_after;

    if (print_after && check_pass_name(print_after, err) < 0)
        return error_wrap(err, "print_after");

    AUTO(planner) *planner = malloc(sizeof *planner);
    if (!planner)
        return error_no_memory(err);
    *planner = (struct planner){runtime, budget, models, tuner};
    if (arena_pool_new(budget, &planner->arenas, err) < 0 ||
        widenings_new(runtime, &planner->widenings, err) < 0 ||
        plan_cache_new(planner, &planner->cache, err) < 0 ||
        prefetcher_new(planner, &planner->prefetcher, err) < 0 ||
        residency_new(planner, &planner->residency, err) < 0)
        return -1;
    budget_set_reclaimer(budget, (struct reclaimer){planner, free_some, free_much});
    models->plans = (struct plan_hooks){planner, review, drop, warm};
    *ret = TAKE(planner);
    return 0;
}

void planner_free(struct planner *planner) {
    if (!planner)
        return;
    residency_free(planner->residency);
    prefetcher_free(planner->prefetcher);
    plan_cache_free(planner->cache);
    widenings_free(planner->widenings);
    arena_pool_free(planner->arenas);
    free(planner);
}

struct plan_request planner_request(const struct planner *planner, struct loaded_model *loaded,
                                    enum precision precision, struct user *payer,
                                    const struct segment_tensor *inputs, size_t input_count) {
    const struct model *model = loaded->model;
    struct plan_request request = {
        .loaded = loaded,
        .precision = precision,
        .payer = payer,
        .segment = {model, model->graph, .input_count = input_count, .inputs = inputs},
    };

    request.widening = widening_find(planner->widenings, &request);
    return request;
}

int planner_compile(const struct planner *planner, const struct plan_request *request, bool bakes,
                    uint64_t *ret_widening, struct segment **ret, struct error *err) {
    AUTO_WIDENING widening = {0};
    struct compile_options options = {
        .caps = gpu_caps(runtime_gpu(planner->runtime)),
        .choices = tuner_choices(planner->tuner),
        .precision = request->precision,
        .no_fusion = runtime_config(planner->runtime)->no_fusion,
        .print_after = runtime_config(planner->runtime)->print_after,
        .bakes = bakes,
    };

    if (widening_apply(planner->widenings, request, &widening, &options, err) < 0)
        return -1;
    if (ret_widening)
        *ret_widening = widening.hash;
    return compile(&request->segment, &options, ret, err);
}
