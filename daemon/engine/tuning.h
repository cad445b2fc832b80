/* When the tuner runs: in the background on hot plans, as turns.h allows, and on request. Either
 * way the plan is then compiled again, and takes the old one's place in the cache. A hot plan is
 * baked first. */
#pragma once

#include "engine/engine.h"

/* Work in the background. */
struct chore {
    struct task task;
    bool is_due; /* the event loop's */
    atomic_bool running;
};

struct tuning {
    struct engine *engine;
    struct tuning_store *store;
    struct tuning_users *viewers;
    struct tuner *tuner;

    struct chore baking, searching;
    atomic_uint requests; /* explicit searches, which that in the background makes way for */
};

/* Blocks while it reads the stored results. */
int tuning_new(struct engine *engine, struct tuning **ret, struct error *err);
void tuning_free(struct tuning *tuning);

/* Event loop. Starts the chores if a plan has become hot. */
void tuning_step(struct tuning *tuning);
bool tuning_is_running(const struct tuning *tuning);

struct tuning_request {
    enum effort effort;
    /* Called on the worker. `label` is valid during the call. */
    void (*progress)(void *context, size_t done, size_t total, const char *label);
    void *context;
};

struct tuning_result {
    size_t dispatches, searched;
    uint64_t before_ns, after_ns; /* of the first segment */
};

/* Worker. Tunes the plan for the shapes of a sealed job. If its model has several segments, also
 * those of the later ones that are cached. */
int tuning_search(struct engine *engine, struct job *job, const struct tuning_request *request,
                  struct tuning_result *ret, struct error *err);
