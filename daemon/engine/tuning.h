/* When the tuner runs: in the background on hot plans while the GPU is idle, and on request. Either
 * way the plan is then compiled again, and takes the old one's place in the cache. */
#pragma once

#include "engine/job.h"

/* Event loop. Starts the background task if a plan has become hot. */
void tuning_step(struct engine *engine);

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
int tuning_search(struct job *job, const struct tuning_request *request, struct tuning_result *ret,
                  struct error *err);
