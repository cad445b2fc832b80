/* The engine's figures, under the names that `vkinfer status` shows. */
#include <stdio.h>

#include "engine/recovery.h"
#include "engine/tuning.h"
#include "plans/plan_cache.h"
#include "plans/prefetch.h"
#include "tune/tuner.h"

enum {
    NAME_MAX_BYTES = 64
};

struct listing {
    counter_visitor *visit;
    void *context;
    const char *group;
};

static void list(const struct listing *listing, const char *name, uint64_t value) {
    listing->visit(listing->context, listing->group, name, value);
}

static void list_suffixed(const struct listing *listing, const char *stem, const char *suffix,
                          uint64_t value) {
    char name[NAME_MAX_BYTES];

    snprintf(name, sizeof name, "%s_%s", stem, suffix);
    list(listing, name, value);
}

static void list_gpu(struct engine *engine, struct listing *listing) {
    struct gpu_stats stats;

    gpu_stats(engine_gpu(engine), &stats);
    listing->group = "memory";
    for (int use = 0; use < GPU_USES; use++)
        list_suffixed(listing, gpu_use_name(use), "bytes", stats.used_bytes[use]);
    list(listing, "allocated_bytes", stats.allocated_bytes);
    list(listing, "cached_bytes", stats.cached_bytes);
    list(listing, "imported_bytes", stats.imported_bytes);
    list(listing, "from_host_bytes", stats.from_host_bytes);
    list(listing, "to_host_bytes", stats.to_host_bytes);
    list(listing, "allowed_bytes", budget_measure(engine->budget).allowed_bytes);
    list(listing, "budget_bytes", stats.budget_bytes);
    list(listing, "budget_used_bytes", stats.budget_used_bytes);

    listing->group = "pools";
    for (int pool = 0; pool < GPU_POOLS; pool++) {
        list_suffixed(listing, gpu_pool_name(pool), "in_use", stats.pools[pool].in_use);
        list_suffixed(listing, gpu_pool_name(pool), "idle", stats.pools[pool].idle);
        list_suffixed(listing, gpu_pool_name(pool), "hits", stats.pools[pool].hits);
        list_suffixed(listing, gpu_pool_name(pool), "misses", stats.pools[pool].misses);
    }
    list(listing, "pipelines_thread_hits", stats.pipeline_thread_hits);
    list(listing, "pipelines_loaded_bytes", stats.pipeline_cache_loaded_bytes);
    list(listing, "submissions", stats.submissions);
    list(listing, "recordings", stats.recordings);
}

static void list_recovery(struct engine *engine, struct listing *listing) {
    struct recovery_stats stats = recovery_stats(engine->recovery);

    listing->group = "recovery";
    list(listing, "losses", stats.losses);
    list(listing, "attempts", stats.attempts);
    list(listing, "replacements", stats.replacements);
}

static void list_tuning(struct engine *engine, struct listing *listing) {
    struct tuner_stats stats;

    tuner_stats(engine->tuning->tuner, &stats);
    listing->group = "tuning";
    list(listing, "entries", stats.entries);
    list(listing, "searches", stats.searches);
    list(listing, "candidates", stats.candidates);
    list(listing, "running", tuning_is_running(engine->tuning));
    list(listing, "persistent", tuning_store_is_persistent(engine->tuning->store));
}

static void list_models(struct engine *engine, struct listing *listing) {
    struct registry_stats stats;

    registry_stats(engine->models->registry, &stats);
    listing->group = "models";
    list(listing, "loaded", stats.loaded);
    list(listing, "idle", stats.idle);
    list(listing, "imports", stats.imports);
    list(listing, "known_by_file", stats.recognised);
    list(listing, "known_by_content", stats.shared);
}

static void list_precision(struct engine *engine, struct listing *listing) {
    struct widening_stats stats;

    widenings_stats(engine->planner->widenings, &stats);
    listing->group = "precision";
    list(listing, "widened_models", stats.models);
    list(listing, "wide_values", stats.sites);
    list(listing, "fp32_models", stats.total);
    list(listing, "retries", stats.retries);
}

static void list_plans(struct engine *engine, struct listing *listing) {
    struct plan_cache_stats stats;

    plan_cache_stats(engine->planner->cache, &stats);
    listing->group = "plans";
    list(listing, "cached", stats.cached);
    list(listing, "cached_bytes", stats.bytes);
    list(listing, "hits", stats.hits);
    list(listing, "builds", stats.builds);
    list(listing, "pipeline_waits", stats.pipeline_waits);
    list(listing, "rehearsing", prefetcher_tasks(engine->planner->prefetcher));
    list(listing, "evictions", stats.evictions);
    list(listing, "renewals", stats.renewals);
}

static void list_jobs(struct engine *engine, struct listing *listing) {
    struct queue_stats stats;

    queue_stats(engine->queue, &stats);
    listing->group = "jobs";
    list(listing, "active", runtime_activity(engine->runtime).open);
    list(listing, "completed", stats.completed);
    list(listing, "failed", stats.failed);
    list(listing, "polled", stats.polled);
    list(listing, "on_gpu_thread", stats.on_gpu_thread);
    list(listing, "on_workers", stats.on_workers);
    list(listing, "flights", stats.submissions);
    list(listing, "slices", stats.slices);
    list(listing, "batches", stats.batches);
    list(listing, "batched", stats.batched);
    list(listing, "batches_preparing", stats.batches_preparing);
    list(listing, "batches_refused", stats.batches_refused);
    list(listing, "last_gpu_ns", stats.last_gpu_ns);
}

void engine_list_counters(struct engine *engine, counter_visitor *visit, void *context) {
    struct listing listing = {visit, context};

    list_gpu(engine, &listing);
    list_recovery(engine, &listing);
    list_tuning(engine, &listing);
    list_models(engine, &listing);
    list_precision(engine, &listing);
    list_plans(engine, &listing);
    list_jobs(engine, &listing);
}
