/* Takes jobs to the GPU and back. A submission is one of these:
 *   - short jobs, each on an instance of its own, that go to the queue in one call;
 *   - one job, or one batch, that goes slice by slice.
 *
 *     submission_add... -> _bind -> _send_slice, _retire_slice... -> _finish
 *
 * It belongs to one thread at a time. Jobs that fail on the way have their error set, and are
 * passed over from then on. */
#pragma once

#include <semaphore.h>

#include "gpu/replay/executable.h"
#include "runtime/workers.h"
#include "sched/shares.h"

struct job;

/* It lives in the first of its jobs. */
struct submission {
    struct job *jobs;
    uint32_t count;
    uint64_t expected_ns, copied_bytes;
    bool is_heavy; /* binding or finishing it would hold up the event loop */

    struct cached_plan *batch; /* the plan that runs the jobs as one, on the first job's instance */
    struct gpu_job *rows;
    sem_t *worker; /* posted when it has ended, for the worker that bound it and finishes it */

    size_t next_piece;
    bool is_sent; /* all of it that ever will be */
    uint32_t slice_count;
    struct sent_slice {
        struct gpu_fence *fence;
        uint64_t expected_ns;
    } slices[SLICES_ON_GPU]; /* the oldest first */

    struct submitter *submitter;
    bool is_watched; /* a thread waits for the oldest slice */
    uint64_t poll_until_ns;
    uint64_t watch_until_ns; /* when it is polled again; 0: never */
    struct task task;
    struct submission *prev, *next;             /* among those on the GPU */
    struct submission *prev_ready, *next_ready; /* in its share */
    struct submission *next_in_review;
};

/* How a job uses its client's memory. */
struct footprint {
    uint64_t hash; /* equal for jobs whose tensors lie in the same places */
    uint64_t copied_bytes;
};

/* Of a job that has its plan. */
struct footprint job_footprint(const struct job *job);

/* An empty one, for `first` to be added to. */
struct submission *submission_begin(struct job *first);
/* `expected_ns` is the job's part of the GPU time. */
void submission_add(struct submission *submission, struct job *job, uint64_t expected_ns,
                    uint64_t copied_bytes);

void submission_bind(struct submission *submission);
/* Returns the slice's share of the whole time. If nothing could be sent, the submission has failed,
 * and `slice_count` is as it was. */
double submission_send_slice(struct submission *submission, bool brief);
/* Drops the oldest slice, which must have ended. */
void submission_retire_slice(struct submission *submission);
/* Fails the jobs if none of them is wanted any more. Whether it did. */
bool submission_stop_if_unwanted(struct submission *submission, uint64_t now_ns);
/* Once it has no slice left: collects the results, and returns the instances. */
void submission_finish(struct submission *submission);
