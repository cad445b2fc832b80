#include "engine/engine.h"

#include "engine/recovery.h"
#include "engine/selftest.h"
#include "engine/tuning.h"
#include "models/catalog.h"
#include "plans/plan_cache.h"
#include "plans/residency.h"

static int start_runtime(struct engine *engine, const struct engine_config *given,
                         struct error *err) {
    struct engine_config config = *given;
    struct vetting vetting;
    struct gpu *gpu;

    config.gpu.cache_directory = config.state_directory;
    if (open_vetted_gpu(&config, &gpu, &vetting, err) < 0 ||
        runtime_new(&config, gpu, &engine->runtime, err) < 0)
        return -1;
    return recovery_new(engine, &vetting, &engine->recovery, err);
}

int engine_new(const struct engine_config *config, struct engine **ret, struct error *err) {
    AUTO(engine) *engine = calloc(1, sizeof *engine);

    if (!engine)
        return error_no_memory(err);
    if (start_runtime(engine, config, err) < 0 ||
        budget_new(engine->runtime, &engine->budget, err) < 0 ||
        models_new(engine->runtime, &engine->models, err) < 0 ||
        tuning_new(engine, &engine->tuning, err) < 0 ||
        planner_new(engine->runtime, engine->budget, engine->models, engine->tuning->tuner,
                    &engine->planner, err) < 0 ||
        queue_new(engine->planner, &engine->queue, err) < 0)
        return -1;
    catalog_restore(engine->models->catalog);
    *ret = TAKE(engine);
    return 0;
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    if (engine->runtime)
        runtime_end_workers(engine->runtime);
    queue_free(engine->queue);
    if (engine->planner)
        catalog_unpin_all(engine->models->catalog);
    planner_free(engine->planner);
    tuning_free(engine->tuning);
    models_free(engine->models);
    budget_free(engine->budget);
    recovery_free(engine->recovery);
    runtime_free(engine->runtime);
    free(engine);
}

void engine_reconfigure(struct engine *engine, const struct engine_config *config,
                        config_copier *copy) {
    runtime_reconfigure(engine->runtime, config, copy);
    residency_review(engine->planner->residency);
}

uint64_t engine_step(struct engine *engine) {
    /* Whatever another thread has finished may have freed an instance or compiled a plan. */
    if (mailbox_deliver(runtime_mailbox(engine->runtime)))
        queue_wake(engine->queue);
    uint64_t queue_ns = queue_step(engine->queue);
    uint64_t recovery_ns = recovery_step(engine->recovery);

    tuning_step(engine->tuning);
    uint64_t review_ns = residency_step(engine->planner->residency);
    return MIN(queue_ns, MIN(review_ns, recovery_ns));
}

int engine_add_client(struct engine *engine, uint32_t user_id, struct client *client,
                      struct client_queue *jobs, struct error *err) {
    client->runtime = engine->runtime;
    client->budget = engine->budget;
    if (users_get(runtime_users(engine->runtime), user_id, &client->user, err) < 0)
        return -1;
    return queue_add_client(engine->queue, client, jobs, err);
}

void engine_forget_client(struct engine *engine, struct client_queue *jobs) {
    jobs->client->gone = true;
    plan_cache_disown(engine->planner->cache, jobs->client);
    queue_forget(jobs);
    if (jobs->admitted)
        queue_review(engine->queue);
}
