/* The jobs that need a worker: to compile, to wait for memory, or to go through several segments.
 * Event loop only.
 *
 * Such a job may keep its worker for long. So no connection, model or user gets all of the workers,
 * and connections take turns. */
#pragma once

#include "engine/job.h"

/* It starts zeroed. */
struct worker_jobs {
    struct job *waiting;
    struct job *running; /* by `next_on_worker` */
    uint32_t running_count;
    _Atomic uint64_t started;
};

/* Takes the waiting job that should get a worker now, if any, and counts it as running. */
struct job *worker_jobs_take(struct worker_jobs *jobs, uint32_t workers);
void worker_jobs_note_end(struct worker_jobs *jobs, struct job *job);
