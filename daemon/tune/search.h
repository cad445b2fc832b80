/* The search for the best way to run one problem. */
#pragma once

#include "tune/tuner.h"

struct verdict {
    struct variant variant;
    const char *shader;
    double cost_ns, default_cost_ns;
    bool improved;     /* the winner is not the default */
    size_t candidates; /* that were timed */
};

/* `problem` belongs to `plan`. Blocks, for a bounded time. */
int search_problem(struct gpu *gpu, const struct plan *plan, const struct problem *problem,
                   const struct tune_options *options, struct verdict *ret, struct error *err);
