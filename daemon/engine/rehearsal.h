/* A model with free sizes will meet others than its first job's. A rehearsal compiles plans for a
 * spread of them in the background, and keeps only their pipelines, so that no later job has to
 * wait for the driver's compiler. */
#pragma once

#include "engine/engine.h"
#include "engine/plan_key.h"

/* Any thread; never blocks. `request` has just compiled, with the tuner's `generation` of choices.
 * Starts a rehearsal unless the model has had one for such a batch and those choices. */
void rehearsal_consider(struct engine *engine, const struct plan_request *request,
                        uint64_t generation);
