/* Looking at the plan for a sealed job's shapes without serving the job. Workers only. */
#pragma once

#include "engine/cached_plan.h"
#include "engine/job.h"

#define LIMIT_PROFILE_REPEATS 1000

/* The plan, with a reference. With `warm`, it also has an instance ready. */
int inspect_plan(struct engine *engine, const struct plan_request *request, bool warm,
                 struct cached_plan **ret, struct error *err);

/* Runs `plan` on the job's inputs, which are zeros where it has no elements. Fills in the median
 * span of each dispatch, and the median time of a whole run. */
int inspect_profile(struct job *job, struct cached_plan *plan, uint32_t repeats,
                    struct gpu_span *spans, uint64_t *ret_ns, struct error *err);
