#include "plans/plan_cache.h"

#include <utlist.h>

#include "base/lock.h"
#include "plans/instance.h"
#include "plans/residency.h"

enum {
    /* A model that is used at a few shapes is tuned at once; one with many, only where hot. */
    EAGERLY_TUNED_PLANS = 4,
    /* A model is using its latest few plans, and all that its latest few jobs have asked for. */
    RECENT_PLANS = 4,
    RECENT_JOBS = 8,
    /* Instances take this share of a model's limit. They are far quicker to make than plans. */
    ONE_IN_MODEL_BYTES = 4,
};

struct plan_cache {
    struct planner *planner;
    _Atomic uint64_t generation;
    atomic_bool hot;

    pthread_mutex_t lock;
    pthread_cond_t built;
    struct cached_plan *table, *by_age;
    struct plan_cache_stats stats;
};

int plan_cache_new(struct planner *planner, struct plan_cache **ret, struct error *err) {
    struct plan_cache *cache = calloc(1, sizeof *cache);

    if (!cache)
        return error_no_memory(err);
    cache->planner = planner;
    cache->generation = 1;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->built, NULL);
    *ret = cache;
    return 0;
}

void plan_cache_free(struct plan_cache *cache) {
    if (!cache)
        return;
    pthread_cond_destroy(&cache->built);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* The functions up to the next public one are called with the lock held. */

static struct cached_plan *look_up(struct plan_cache *cache, const struct plan_key *key) {
    struct cached_plan *plan;

    HASH_FIND_BYHASHVALUE(hh, cache->table, key->words, key->bytes, key->hash, plan);
    return plan;
}

static struct cached_plan *use(struct plan_cache *cache, struct cached_plan *plan,
                               const struct plan_request *request) {
    if (plan->owner.user != (uintptr_t)request->payer)
        plan->owner.user = 0;
    if (plan->owner.client != request->client)
        plan->owner.client = 0;
    DL_DELETE(cache->by_age, plan);
    DL_APPEND(cache->by_age, plan);
    plan->last_job = plan->request.loaded->ended_jobs;
    cache->stats.hits++;
    return cached_plan_ref(plan);
}

/* When memory runs out the plan stays out of the cache, and still serves its caller. */
static void insert(struct plan_cache *cache, struct cached_plan *plan) {
    const struct plan_key *key = &plan->key;

    HASH_ADD_KEYPTR_BYHASHVALUE(hh, cache->table, key->words, key->bytes, key->hash, plan);
    if (!plan->hh.tbl)
        return;
    DL_APPEND(cache->by_age, plan);
    cached_plan_ref(plan);
    plan->cached = true;
    plan->last_job = plan->request.loaded->ended_jobs;
    plan->owner = (struct plan_owner){(uintptr_t)plan->request.payer, plan->request.client};
    plan->request.loaded->cached_plans++;
    cache->stats.cached++;
}

/* Moves the cache's reference to `removed`, a list to be freed once the lock is given up. */
static void remove_plan(struct plan_cache *cache, struct cached_plan *plan,
                        struct cached_plan **removed) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table holds every listed plan */
    HASH_DELETE(hh, cache->table, plan);
    DL_DELETE(cache->by_age, plan);
    LL_PREPEND(*removed, plan);
    plan->cached = false;
    if (--plan->request.loaded->cached_plans == 0)
        plan->request.loaded->run_bytes = 0;
    cache->stats.cached--;
}

static bool is_unused(const struct cached_plan *plan) {
    return atomic_load(&plan->references) == 1;
}

/* Plans are gone through from the oldest on, so the one that is left is the latest. */
static bool is_last(const struct cached_plan *plan) {
    return plan->request.loaded->cached_plans == 1;
}

static bool is_pinned(const struct cached_plan *plan) {
    return plan->request.loaded->pins > 0 && (plan->warmed || is_last(plan));
}

static bool may_evict(const struct cached_plan *plan) {
    return is_unused(plan) && !is_pinned(plan);
}

static bool is_cold(const struct cached_plan *plan) {
    return may_evict(plan) && !is_last(plan);
}

static uint64_t total_bytes(const struct plan_cache *cache) {
    const struct cached_plan *plan;
    uint64_t bytes = 0;

    DL_FOREACH (cache->by_age, plan)
        bytes += plan->bytes;
    return bytes;
}

static void unlock_and_free(struct plan_cache *cache, struct cached_plan *removed) {
    struct cached_plan *plan;
    struct cached_plan *next;

    pthread_mutex_unlock(&cache->lock);
    LL_FOREACH_SAFE (removed, plan, next)
        cached_plan_free_now(plan);
}

struct cached_plan *plan_cache_find(struct plan_cache *cache, const struct plan_request *request) {
    struct plan_key key;
    struct error ignored;

    if (plan_key_init(&key, request, &ignored) < 0)
        return NULL;
    pthread_mutex_lock(&cache->lock);
    struct cached_plan *plan = look_up(cache, &key);
    plan = plan && plan->state == PLAN_READY ? use(cache, plan, request) : NULL;
    pthread_mutex_unlock(&cache->lock);
    plan_key_reset(&key);
    return plan;
}

uint64_t plan_cache_generation(const struct plan_cache *cache) {
    return cache->generation;
}

/* Called with the lock held, which it gives up. */
static int wait_for_build(struct plan_cache *cache, struct cached_plan *found,
                          const struct plan_request *request, struct cached_plan **ret,
                          struct error *err) {
    AUTO(cached_plan) *plan = use(cache, found, request);

    while (plan->state == PLAN_BUILDING) {
        plan->is_awaited = true;
        pthread_cond_wait(&cache->built, &cache->lock);
    }
    pthread_mutex_unlock(&cache->lock);

    if (plan->state == PLAN_READY) {
        *ret = TAKE(plan);
        return 0;
    }
    if (!plan->failure)
        return error_no_memory(err);
    *err = *plan->failure;
    return -1;
}

static void publish(struct plan_cache *cache, struct cached_plan *plan,
                    const struct error *failure) {
    struct cached_plan *removed = NULL;

    if (failure && (plan->failure = malloc(sizeof *failure)))
        *plan->failure = *failure;

    pthread_mutex_lock(&cache->lock);
    plan->state = failure ? PLAN_FAILED : PLAN_READY;
    if (failure && plan->cached)
        remove_plan(cache, plan, &removed);
    if (plan->cached)
        plan->request.loaded->run_bytes = MAX(plan->request.loaded->run_bytes, plan->run_bytes);
    cache->stats.builds++;
    cache->stats.pipeline_waits +=
        plan->lacked_pipelines && (!plan->is_prefetched || plan->is_awaited);
    cache->generation++;
    pthread_cond_broadcast(&cache->built);
    unlock_and_free(cache, removed);
}

int plan_cache_get(struct plan_cache *cache, const struct plan_request *request,
                   struct cached_plan **ret, struct error *err) {
    AUTO(cached_plan) *plan = plan_cache_find(cache, request);

    if (plan) {
        *ret = TAKE(plan);
        return 0;
    }
    if (cached_plan_new(cache->planner, request, &plan, err) < 0)
        return -1;

    pthread_mutex_lock(&cache->lock);
    struct cached_plan *found = look_up(cache, &plan->key);
    if (found) {
        bool own = found->request.payer == request->payer;
        if (wait_for_build(cache, found, request, ret, err) == 0)
            return 0;
        /* The limit may have been the other user's. */
        return own || err->code != ERROR_LIMIT ? -1 : plan_cache_get(cache, request, ret, err);
    }
    insert(cache, plan);
    pthread_mutex_unlock(&cache->lock);

    int result = cached_plan_build(plan, err);
    bool early = result == 0 && request->loaded->plans_built++ < EAGERLY_TUNED_PLANS;
    plan->hot_jobs = early ? 1 : runtime_config(cache->planner->runtime)->hot_jobs;
    publish(cache, plan, result < 0 ? err : NULL);
    if (result < 0)
        return -1;
    plan_cache_trim(cache, request->loaded);
    residency_review(cache->planner->residency);
    *ret = TAKE(plan);
    return 0;
}

int plan_cache_get_warm(struct plan_cache *cache, const struct plan_request *request,
                        struct cached_plan **ret, struct error *err) {
    AUTO(cached_plan) *plan = NULL;
    struct plan_instance *instance;

    if (plan_cache_get(cache, request, &plan, err) < 0)
        return -1;
    if (plan->runs == 0) {
        if (instance_take(plan, (struct borrower){request->payer}, &instance, err) < 0)
            return -1;
        instance_return(instance);
        plan_cache_trim(cache, request->loaded);
    }
    *ret = TAKE(plan);
    return 0;
}

int plan_cache_prefetch(struct plan_cache *cache, const struct plan_request *request,
                        struct error *err) {
    AUTO(cached_plan) *plan = NULL;

    if (cached_plan_new(cache->planner, request, &plan, err) < 0)
        return -1;
    plan->is_prefetched = true;
    plan->hot_jobs = runtime_config(cache->planner->runtime)->hot_jobs;

    pthread_mutex_lock(&cache->lock);
    bool is_needed = request->loaded->cached_plans > 0 && !look_up(cache, &plan->key);
    if (is_needed)
        insert(cache, plan);
    pthread_mutex_unlock(&cache->lock);
    if (!is_needed)
        return 0;

    int result = cached_plan_build(plan, err);
    publish(cache, plan, result < 0 ? err : NULL);
    plan_cache_trim(cache, request->loaded);
    return result;
}

/* A model's limit, in its two parts. */
struct model_room {
    uint64_t plan_bytes, instance_bytes;
};

static struct model_room model_room(const struct plan_cache *cache) {
    uint64_t bytes = runtime_config(cache->planner->runtime)->model_plan_bytes;

    return (struct model_room){bytes - bytes / ONE_IN_MODEL_BYTES, bytes / ONE_IN_MODEL_BYTES};
}

bool plan_cache_has_room(struct plan_cache *cache, const struct loaded_model *loaded) {
    const struct engine_config *config = runtime_config(cache->planner->runtime);
    struct plan_cache_stats stats;

    plan_cache_stats(cache, &stats);
    return stats.cached < config->plans / 2 && stats.bytes < config->plan_bytes / 2 &&
           loaded->plan_bytes < model_room(cache).plan_bytes;
}

void plan_cache_replace(struct plan_cache *cache, const struct cached_plan *expected,
                        struct cached_plan *plan) {
    struct cached_plan *removed = NULL;

    /* Whatever stands there now was made with older choices. If nothing does, the plan was evicted
     * or its model unloaded, and it must not come back. */
    pthread_mutex_lock(&cache->lock);
    struct cached_plan *current = look_up(cache, &plan->key);
    if (current && (!expected || current == expected)) {
        remove_plan(cache, current, &removed);
        plan->state = PLAN_READY;
        insert(cache, plan);
        plan->owner = current->owner;
        plan->request.loaded->run_bytes = MAX(plan->request.loaded->run_bytes, plan->run_bytes);
        cache->stats.renewals++;
        cache->generation++;
    }
    unlock_and_free(cache, removed);
}

/* What is short of room. */
struct shortage {
    bool of_bytes;
    uint64_t excess;
    const struct user *payer;       /* only plans that count against this user help */
    const struct cached_plan *kept; /* stays in any case */
};

static bool would_help(struct cached_plan *plan, const struct shortage *shortage) {
    return may_evict(plan) && plan != shortage->kept &&
           (!shortage->payer || cached_plan_is_paid_by(plan, shortage->payer));
}

static struct candidate candidate_of(struct cached_plan *plan, const struct shortage *shortage,
                                     size_t recency) {
    const struct plan_request *request = &plan->request;
    const struct segment_request *segment = &request->segment;

    return (struct candidate){
        .key = {plan->owner,
                {(uintptr_t)request->loaded, request->precision, (uintptr_t)segment->graph,
                 segment->first_node, segment->fetched_count}},
        .recency = recency,
        .cost = shortage->of_bytes ? plan->bytes : 1,
        .is_first = plan_request_is_first(request),
        .may_go = would_help(plan, shortage),
        .plan = plan,
    };
}

/* With the lock held. Without the memory to choose fairly, it is the oldest. */
static struct cached_plan *choose_victim(struct plan_cache *cache,
                                         const struct shortage *shortage) {
    AUTO_FREE struct candidate *list = calloc(cache->stats.cached + 1, sizeof *list);
    struct cached_plan *plan;
    size_t count = 0;

    DL_FOREACH (cache->by_age, plan) {
        if (!list && would_help(plan, shortage))
            return plan;
        if (list && !is_pinned(plan)) {
            list[count] = candidate_of(plan, shortage, count);
            count++;
        }
    }

    const struct candidate *victim = list ? eviction_choose(list, count, shortage->excess) : NULL;
    return victim ? victim->plan : NULL;
}

/* Gives up the lock. Whether there was a victim. */
static bool unlock_and_evict(struct plan_cache *cache, struct cached_plan *victim) {
    struct cached_plan *removed = NULL;

    if (victim) {
        remove_plan(cache, victim, &removed);
        cache->stats.evictions++;
    }
    unlock_and_free(cache, removed);
    return removed;
}

/* With the lock held. Pinned plans are not counted, or enough of them would leave no room for
 * others. */
static struct cached_plan *find_past_limits(struct plan_cache *cache) {
    const struct engine_config *config = runtime_config(cache->planner->runtime);
    uint64_t most = config->plans;
    uint64_t most_bytes = config->plan_bytes;
    struct cached_plan *victim = NULL;
    const struct cached_plan *latest = NULL;
    const struct cached_plan *plan;
    uint64_t count = 0;
    uint64_t bytes = 0;

    DL_FOREACH (cache->by_age, plan) {
        count += !is_pinned(plan);
        bytes += is_pinned(plan) ? 0 : plan->bytes;
        latest = plan;
    }
    if (bytes > most_bytes)
        victim = choose_victim(cache, &(struct shortage){true, bytes - most_bytes, .kept = latest});
    if (!victim && count > most)
        victim = choose_victim(cache, &(struct shortage){false, count - most, .kept = latest});
    return victim;
}

/* With the lock held. The oldest that the model is not using, and that has instances if asked. */
static struct cached_plan *find_stale(struct plan_cache *cache, const struct loaded_model *loaded,
                                      bool with_instances) {
    uint32_t left = loaded->cached_plans;
    struct cached_plan *plan;

    DL_FOREACH (cache->by_age, plan) {
        if (plan->request.loaded != loaded)
            continue;
        if (left-- <= RECENT_PLANS || plan->last_job + RECENT_JOBS > loaded->ended_jobs)
            break;
        if (may_evict(plan) && (!with_instances || plan->bytes > plan->own_bytes))
            return plan;
    }
    return NULL;
}

static bool drop_stale_instances(struct plan_cache *cache, const struct loaded_model *loaded) {
    struct plan_instance *idle = NULL;

    pthread_mutex_lock(&cache->lock);
    struct cached_plan *plan = find_stale(cache, loaded, true);
    if (plan)
        instances_take_idle(cached_plan_ref(plan), &idle);
    pthread_mutex_unlock(&cache->lock);

    bool has_dropped = idle;
    instances_free(idle);
    cached_plan_free_now(plan);
    return has_dropped;
}

static void trim_model(struct plan_cache *cache, const struct loaded_model *loaded) {
    struct model_room room = model_room(cache);

    while (loaded->plan_bytes > room.plan_bytes) {
        pthread_mutex_lock(&cache->lock);
        if (!unlock_and_evict(cache, find_stale(cache, loaded, false)))
            break;
    }
    while (loaded->instance_bytes > room.instance_bytes && drop_stale_instances(cache, loaded))
        continue;
}

void plan_cache_trim(struct plan_cache *cache, const struct loaded_model *grown) {
    if (grown)
        trim_model(cache, grown);
    do
        pthread_mutex_lock(&cache->lock);
    while (unlock_and_evict(cache, find_past_limits(cache)));
}

static size_t evict(struct plan_cache *cache, bool (*qualifies)(const struct cached_plan *plan),
                    uint32_t percent) {
    struct cached_plan *removed = NULL;
    struct cached_plan *plan;
    struct cached_plan *next;
    size_t unused = 0;
    size_t evicted = 0;

    pthread_mutex_lock(&cache->lock);
    DL_FOREACH (cache->by_age, plan)
        unused += qualifies(plan);
    size_t wanted = ceil_div(unused * percent, 100);
    DL_FOREACH_SAFE (cache->by_age, plan, next) {
        if (evicted < wanted && qualifies(plan)) {
            remove_plan(cache, plan, &removed);
            evicted++;
        }
    }
    cache->stats.evictions += evicted;
    unlock_and_free(cache, removed);
    return evicted;
}

size_t plan_cache_evict(struct plan_cache *cache, uint32_t percent) {
    return evict(cache, may_evict, percent);
}

size_t plan_cache_evict_cold(struct plan_cache *cache, uint32_t percent) {
    return evict(cache, is_cold, percent);
}

bool plan_cache_evict_one(struct plan_cache *cache, const struct user *payer) {
    pthread_mutex_lock(&cache->lock);
    struct cached_plan *victim = choose_victim(cache, &(struct shortage){true, UINT64_MAX, payer});

    if (victim && is_last(victim))
        victim->request.loaded->dismissed = true;
    return unlock_and_evict(cache, victim);
}

/* With an excess of 0, only spare plans are chosen. */
static bool evict_spare(struct plan_cache *cache) {
    pthread_mutex_lock(&cache->lock);
    return unlock_and_evict(cache, choose_victim(cache, &(struct shortage){.of_bytes = true}));
}

size_t plan_cache_relieve(struct plan_cache *cache) {
    struct plan_cache_stats stats;
    size_t evicted = 0;

    plan_cache_stats(cache, &stats);
    while (evicted < ceil_div(stats.cached, 2) && evict_spare(cache))
        evicted++;
    return evicted > 0 ? evicted : plan_cache_evict_one(cache, NULL);
}

void plan_cache_disown(struct plan_cache *cache, const struct client *client) {
    LOCK_GUARD(&cache->lock);
    struct cached_plan *plan;

    DL_FOREACH (cache->by_age, plan)
        if (plan->owner.client == (uintptr_t)client)
            plan->owner.client = 0;
}

void plan_cache_drop(struct plan_cache *cache, const struct loaded_model *loaded) {
    struct cached_plan *removed = NULL;
    struct cached_plan *plan;
    struct cached_plan *next;

    pthread_mutex_lock(&cache->lock);
    DL_FOREACH_SAFE (cache->by_age, plan, next)
        if (!loaded || plan->request.loaded == loaded)
            remove_plan(cache, plan, &removed);
    unlock_and_free(cache, removed);
}

struct cached_plan *plan_cache_pick(struct plan_cache *cache, plan_score *score,
                                    const void *context) {
    struct cached_plan *best = NULL;
    struct cached_plan *plan;
    uint64_t best_score = 0;

    pthread_mutex_lock(&cache->lock);
    DL_FOREACH (cache->by_age, plan) {
        uint64_t points = plan->state == PLAN_READY ? score(plan, context) : 0;
        if (points > best_score) {
            best = plan;
            best_score = points;
        }
    }
    if (best)
        cached_plan_ref(best);
    pthread_mutex_unlock(&cache->lock);
    return best;
}

void plan_cache_note_hot(struct plan_cache *cache) {
    cache->hot = true;
}

bool plan_cache_take_hot(struct plan_cache *cache) {
    return cache->hot && atomic_exchange(&cache->hot, false);
}

void plan_cache_stats(struct plan_cache *cache, struct plan_cache_stats *ret) {
    pthread_mutex_lock(&cache->lock);
    *ret = cache->stats;
    ret->bytes = total_bytes(cache);
    pthread_mutex_unlock(&cache->lock);
}
