/* Compiling a stored model for its stored shapes, ahead of its jobs. */
#pragma once

#include "engine/job.h"
#include "store/model_store.h"

struct warming {
    struct engine *engine;
    struct loaded_model *loaded; /* held by the caller */
    struct stored_model record;
    enum precision precision;
    struct user *payer;
};

/* Worker. Leaves a plan and an instance ready for each of the shapes. */
int warming_run(const struct warming *warming, struct error *err);
/* Any thread. The same in the background, where a failure is only logged. Takes `memory`, which
 * holds the record. */
void warming_start(const struct warming *warming, struct arena *memory);

/* Any thread. Adds the shapes of a sealed job to the record. */
int warming_add_job(struct stored_model *record, const struct job *job, struct arena *memory,
                    struct error *err);
