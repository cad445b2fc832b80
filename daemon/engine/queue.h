/* Decides when each job starts, and on which thread. Event loop only.
 *
 * Jobs are tried in the order they came, and one that cannot start holds up no other. A job goes
 * one of three ways:
 *   - Its plan is cached with a free slot, and it is short: the event loop submits it and polls its
 *     fence between turns, so no thread is woken.
 *   - The same, but it is long or has much to copy: the GPU thread.
 *   - It needs a compilation or a new slot, or has several segments: a worker. */
#pragma once

#include "engine/job.h"

struct queue;

int queue_new(struct engine *engine, struct queue **ret, struct error *err);
/* It must be empty. */
void queue_free(struct queue *queue);

/* Something has changed that may let a waiting job go on. */
void queue_wake(struct queue *queue);
/* Starts and polls jobs. True if it should be called again without sleeping. */
bool queue_step(struct queue *queue);

struct queue_stats {
    uint64_t completed, failed;
    uint64_t polled, on_gpu_thread, on_workers; /* by the way they went */
    uint64_t flights, last_gpu_ns;
};
/* Any thread. */
void queue_stats(struct queue *queue, struct queue_stats *ret);
