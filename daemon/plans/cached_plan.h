/* A compiled segment with all that it needs on the device: weights, pipelines and instances. Any
 * thread, but what blocks is for workers. */
#pragma once

#include <pthread.h>

#include "base/hash.h"
#include "gpu/replay/executable.h"
#include "plans/eviction.h"
#include "plans/planner.h"
#include "plans/widening.h"

/* Who has one of a plan's instances, or waits for one. */
struct borrower {
    struct user *user; /* pays for a new arena; may be NULL */
    enum priority priority;
    struct borrower *prev, *next;
};

/* See instance.h. */
struct instance_pool {
    pthread_mutex_t lock;
    pthread_cond_t run_ended;
    struct plan_instance *idle; /* the latest first */
    struct borrower *borrowers, *waiters;
    uint32_t runs, limit; /* the borrowers */
    bool is_cramped;      /* the last attempt to get an arena or an instance failed */

    /* The event loop's. */
    bool is_growing;
    struct borrower grower;
    struct task growth;
};

enum plan_state {
    PLAN_BUILDING,
    PLAN_READY,
    PLAN_FAILED
};

struct cached_plan {
    struct planner *planner;
    struct arena *memory; /* of the request */
    struct plan_request request;
    struct plan_key key;
    atomic_uint references;
    struct task disposal;

    /* Set while it is built, and constant after. */
    struct plan *plan;
    enum segment_end end;
    size_t next_node, readback_count, output_count;
    const struct segment_tensor *outputs;
    struct weight_set *weights;
    struct gpu_executable *executable;
    uint64_t choices_generation;
    bool is_prefetched, is_awaited; /* built before a job asked for it; one did so meanwhile */
    bool is_baked;                  /* see baking.h */
    bool lacked_pipelines;          /* so that its builder waited for the driver's compiler */
    uint64_t run_bytes;             /* the most that a run takes of the device's memory */
    uint64_t own_bytes;             /* `bytes` less its instances' */
    uint32_t hot_jobs;              /* after which it is worth baking and tuning */

    _Atomic uint64_t bytes; /* on the host and the device, arenas and shared weights aside */
    _Atomic uint64_t runs, expected_ns;
    atomic_bool warmed; /* for one of a stored model's shapes */
    atomic_bool baking_tried, tuning_tried, loss_logged;

    struct instance_pool instances;
    struct plan_traffic *traffic; /* the scheduler's, on the heap */

    /* The cache's. */
    atomic_bool cached;
    struct plan_owner owner;
    uint64_t last_job; /* how many of its model's had ended when it was last asked for */
    enum plan_state state;
    struct error *failure;
    struct cached_plan *prev, *next;
    UT_hash_handle hh;
};

/* Copies the request. Does not block. */
int cached_plan_new(struct planner *planner, const struct plan_request *request,
                    struct cached_plan **ret, struct error *err);
/* Compiles the plan and its pipelines, and uploads its weights. Blocks. */
int cached_plan_build(struct cached_plan *plan, struct error *err);

/* The GPU time that it has taken, or 0 until it is hot. */
uint64_t cached_plan_heat(const struct cached_plan *plan);

/* A plan for the same request, built with today's tuned choices. It is not cached. Blocks. */
int cached_plan_rebuild(const struct cached_plan *old, bool bakes, struct cached_plan **ret,
                        struct error *err);

struct cached_plan *cached_plan_ref(struct cached_plan *plan);
/* Drops a reference. The last one leaves the work to a worker, so this never blocks. */
void cached_plan_free(struct cached_plan *plan);
DEFINE_AUTO(cached_plan)
/* The same, but the last one blocks until the memory is free. */
void cached_plan_free_now(struct cached_plan *plan);

/* For a failure of `work` on the device, such as "a job". If the device was lost, logs the model
 * and its shapes, once a plan: one of those logged is the likely cause. */
void cached_plan_note_failure(struct cached_plan *plan, const char *work, const struct error *err);

/* Whether its weights count against the user. */
bool cached_plan_is_paid_by(const struct cached_plan *plan, const struct user *user);

/* `turns` are those of all the loops of a job, or of one of its plans. */
int check_loop_turns(const struct engine_config *config, uint64_t turns, struct error *err);
