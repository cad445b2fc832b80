/* The plans of all models, least recently used first, bounded in number and in bytes. Any thread.
 * Plans are returned with a reference; one that leaves the cache stays good for those who have it.
 */
#pragma once

#include "plans/cached_plan.h"

struct plan_cache;

int plan_cache_new(struct planner *planner, struct plan_cache **ret, struct error *err);
/* It must be empty. */
void plan_cache_free(struct plan_cache *cache);

/* The plan if it is ready, else NULL. Never blocks. */
struct cached_plan *plan_cache_find(struct plan_cache *cache, const struct plan_request *request);
/* Grows whenever a plan becomes ready, so a miss need not be looked up again until it has. */
uint64_t plan_cache_generation(const struct plan_cache *cache);

/* Builds the plan if need be, or waits for the thread that is building it. Blocks. */
int plan_cache_get(struct plan_cache *cache, const struct plan_request *request,
                   struct cached_plan **ret, struct error *err);
/* The same, and the plan has an instance ready for its first job. */
int plan_cache_get_warm(struct plan_cache *cache, const struct plan_request *request,
                        struct cached_plan **ret, struct error *err);
/* Builds a plan that no job has asked for, unless the model has no other, and so is unloaded.
 * Blocks. */
int plan_cache_prefetch(struct plan_cache *cache, const struct plan_request *request,
                        struct error *err);
/* Whether more plans of the model would still leave room for those that jobs ask for. */
bool plan_cache_has_room(struct plan_cache *cache, const struct loaded_model *loaded);
/* Caches a rebuilt plan in the place of the one with its key, if there still is one, and it is
 * `expected` or that is NULL. Blocks. */
void plan_cache_replace(struct plan_cache *cache, const struct cached_plan *expected,
                        struct cached_plan *plan);

/* These block while they free. Eviction spares the plans that are in use, and of a pinned model
 * its latest plan and its stored shapes. The first evicts down to the limits, in the order of
 * eviction.h; `grown`, which may be NULL, is held to a model's limit first. */
void plan_cache_trim(struct plan_cache *cache, const struct loaded_model *grown);
/* Evict the older `percent` of the plans, rounded up, and return how many. The second leaves each
 * model its latest plan, and so its weights. */
size_t plan_cache_evict(struct plan_cache *cache, uint32_t percent);
size_t plan_cache_evict_cold(struct plan_cache *cache, uint32_t percent);
/* Evicts the next plan in that order, of those that count against `payer` unless that is NULL. A
 * model that loses its last plan is dismissed. Whether there was one. */
bool plan_cache_evict_one(struct plan_cache *cache, const struct user *payer);
/* For when the device has refused memory: evicts spare plans, up to half of all, or else one other.
 * Returns how many. */
size_t plan_cache_relieve(struct plan_cache *cache);
/* Removes every plan of the model, or with NULL of all models. */
void plan_cache_drop(struct plan_cache *cache, const struct loaded_model *loaded);

/* When a connection closes. Never blocks. */
void plan_cache_disown(struct plan_cache *cache, const struct client *client);

/* The ready plan with the highest score above 0, or NULL. `score` must not block. */
typedef uint64_t plan_score(const struct cached_plan *plan, const void *context);
struct cached_plan *plan_cache_pick(struct plan_cache *cache, plan_score *score,
                                    const void *context);

/* A flag that a plan has become worth baking and tuning; taking it clears it. */
void plan_cache_note_hot(struct plan_cache *cache);
bool plan_cache_take_hot(struct plan_cache *cache);

struct plan_cache_stats {
    uint64_t cached, bytes;
    uint64_t hits, builds, evictions, renewals;
    uint64_t pipeline_waits; /* the builds for a client that found a pipeline missing */
};
void plan_cache_stats(struct plan_cache *cache, struct plan_cache_stats *ret);
