/* Takes jobs to the GPU and back. A flight is one of these:
 *   - short jobs, each on a slot of its own, that share one submission;
 *   - one job, or one batch, that goes slice by slice.
 *
 *     flight_add... -> flight_bind -> flight_submit, flight_retire... -> flight_finish
 *
 * It belongs to one thread at a time. Jobs that fail on the way have their error set, and are
 * passed over from then on. */
#pragma once

#include "engine/job.h"

/* How a job uses its client's memory. */
struct footprint {
    uint64_t binding; /* equal for jobs whose tensors lie in the same places */
    uint64_t copied_bytes;
};

/* Of a job that has its plan. */
struct footprint job_footprint(const struct job *job);

/* An empty flight, for `first` to be added to. */
struct flight *flight_begin(struct job *first);
/* `expected_ns` is the job's part of the GPU time. */
void flight_add(struct flight *flight, struct job *job, uint64_t expected_ns,
                uint64_t copied_bytes);

void flight_bind(struct flight *flight);
/* Submits the next slice, and returns its share of the flight's time. If nothing could be
 * submitted, the flight has failed, and `slice_count` is as it was. */
double flight_submit(struct flight *flight, bool brief);
/* Drops the oldest slice, which must have ended. */
void flight_retire(struct flight *flight);
/* Fails the jobs if none of them is wanted any more. Whether it did. */
bool flight_stop_if_unwanted(struct flight *flight, uint64_t now_ns);
/* Once it has no slice left: collects the results, and returns the slots. */
void flight_finish(struct flight *flight);
