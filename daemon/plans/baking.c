#include "plans/baking.h"

#include "base/log.h"
#include "base/parallel.h"
#include "plans/plan_cache.h"

enum {
    /* New pipelines are idle until their plan is built, and the registry keeps only so many. */
    ONE_IN_IDLE_PIPELINES = 2
};

struct baking {
    const struct cached_plan *plan;
    const struct plan *baked;
    atomic_uint compiled;
};

bool baking_is_due(const struct cached_plan *plan) {
    return runtime_config(plan->planner->runtime)->bakes && !plan->baking_tried &&
           cached_plan_heat(plan) > 0;
}

static uint64_t heat_if_due(const struct cached_plan *plan, const void *context) {
    return baking_is_due(plan) ? cached_plan_heat(plan) : 0;
}

static bool has_work(const struct plan *plan) {
    ARRAY_FOREACH (dispatch, &plan->dispatches)
        if (dispatch_may_bake(dispatch))
            return true;
    return false;
}

static int compile_pipeline(void *context, size_t index, struct error *err) {
    struct baking *baking = context;
    struct runtime *runtime = baking->plan->planner->runtime;
    struct gpu *gpu = runtime_gpu(runtime);

    if (!runtime_allows_background_work(runtime) || !baking->plan->cached)
        return error_set(err, ERROR_CANCELLED, "the plan is not wanted now");

    int compiled =
        gpu_precompile_pipeline(gpu, &baking->baked->dispatches.items[index].pipeline, err);
    if (compiled > 0 && ++baking->compiled > gpu_idle_pipelines(gpu) / ONE_IN_IDLE_PIPELINES)
        return error_set(err, ERROR_LIMIT, "it takes too many pipelines (idle_pipelines)");
    return MIN(compiled, 0);
}

/* Unlike a build, this leaves cores to the jobs, and can be stopped. */
static int compile_pipelines(const struct cached_plan *plan, struct error *err) {
    AUTO(segment) *segment = NULL;

    if (planner_compile(plan->planner, &plan->request, true, NULL, &segment, err) < 0)
        return -1;
    return parallel_for(segment->plan->dispatches.count, MAX(parallel_cores() / 2, 1),
                        compile_pipeline, &(struct baking){plan, segment->plan}, err);
}

static int bake(const struct cached_plan *plan, struct error *err) {
    AUTO(cached_plan) *baked = NULL;

    if (!has_work(plan->plan))
        return 0;
    if (compile_pipelines(plan, err) < 0 || cached_plan_rebuild(plan, true, &baked, err) < 0)
        return -1;
    plan_cache_replace(plan->planner->cache, plan, baked);
    return 0;
}

void bake_hot_plans(struct planner *planner) {
    struct error err;

    workers_lower_priority();
    while (runtime_allows_background_work(planner->runtime)) {
        AUTO(cached_plan) *plan = plan_cache_pick(planner->cache, heat_if_due, NULL);
        if (!plan)
            break;
        if (bake(plan, &err) < 0) {
            if (err.code == ERROR_CANCELLED)
                continue;
            log_info("a plan of '%s' is not baked: %s", plan->request.loaded->label, err.text);
        }
        plan->baking_tried = true;
    }
    runtime_save_pipelines(planner->runtime);
}
