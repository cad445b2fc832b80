/* Holds each job from job_submit() until it is done. Event loop only, unless noted.
 *
 * A job whose plan is cached and has one segment goes straight to the scheduler. Any other gets a
 * worker, which compiles and binds, and has the scheduler submit. */
#pragma once

#include "sched/job.h"

struct queue;

int queue_new(struct planner *planner, struct queue **ret, struct error *err);
/* It must be empty. */
void queue_free(struct queue *queue);

/* Fills in a connection's zeroed record. */
int queue_add_client(struct queue *queue, struct client *client, struct client_queue *ret,
                     struct error *err);
/* For admission.c. */
uint32_t *queue_admitted_jobs(struct queue *queue);

/* Around the time that other operations may hold a job back, in which its deadline counts too. */
void queue_watch(struct job *job);
void queue_unwatch(struct job *job);

/* Something has changed that may let a waiting job go on. */
void queue_wake(struct queue *queue);
/* Some job may no longer be wanted. */
void queue_review(struct queue *queue);
/* Sets the job's `plan` if that is cached. True if the job can then do without a worker. */
bool queue_find_plan(struct queue *queue, struct job *job);
/* Starts, polls and ends jobs. Returns when it wants the next call, as engine_step() does. */
uint64_t queue_step(struct queue *queue);

/* The job's worker. Runs what is bound to `instance`, in its turn, and waits for it to end. */
int queue_run_instance(struct job *job, struct plan_instance *instance, struct error *err);

/* One thread at a time. From the first call until the second, only urgent jobs go to the GPU. */
void queue_pause(struct queue *queue);
void queue_resume(struct queue *queue);

struct queue_stats {
    uint64_t completed, failed;
    uint64_t polled, on_gpu_thread, on_workers; /* by the way they went */
    uint64_t submissions, slices, ended_slices, batches, batched, last_gpu_ns;
    uint64_t batches_preparing, batches_refused;
};
/* Any thread. */
void queue_stats(struct queue *queue, struct queue_stats *ret);

/* The connection has closed. */
void queue_forget(const struct client_queue *source);
