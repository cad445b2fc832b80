/* The search for the best way to run one problem. */
#pragma once

#include <semaphore.h>

#include "tune/tuner.h"

struct verdict {
    struct variant variant;
    const char *shader;
    double cost_ns, default_cost_ns;
    bool improved;     /* the winner is not the default */
    size_t candidates; /* that were timed */
};

/* What the searches of one plan share. It outlives them. */
struct campaign {
    struct gpu *gpu;
    const struct plan *plan;
    const struct tune_options *options;
    sem_t compilers; /* threads that may compile */
};

struct search;

/* Gives the problem its tensors, and has other threads compile the `limit` most promising rivals of
 * its default, while the caller finishes earlier searches. */
int search_begin(struct campaign *campaign, const struct problem *problem, size_t limit,
                 struct search **ret, struct error *err);
size_t search_rival_count(const struct search *search);
/* Blocks, for a bounded time. */
int search_finish(struct search *search, struct verdict *ret, struct error *err);
void search_free(struct search *search);
DEFINE_AUTO(search)
