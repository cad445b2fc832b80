/* The flights from their departure until they have landed. Event loop only.
 *
 * The event loop submits every slice. It polls the fence of a short flight between its turns, so
 * that no thread is woken. Longer waits and large copies are left to the threads of LANE_GPU. */
#pragma once

#include "engine/flight.h"
#include "engine/shares.h"

/* It starts zeroed but for its engine. */
struct airspace {
    struct engine *engine;
    struct shares shares;
    struct flight *on_gpu;
    struct job *landed; /* for the caller to take */
    bool has_news;      /* something happened that may let another job start */
    uint64_t awake_until_ns;

    _Atomic uint64_t flights, slices, polled_jobs, watched_jobs;
};

/* Takes a flight whose jobs have entered their shares. Unless it is heavy or a worker's, it is
 * bound here and its first slice is submitted. Later slices wait in its share's `ready`. */
void airspace_depart(struct airspace *airspace, struct flight *flight);
/* Submits the next slice of a ready flight, which must have room for one. */
void airspace_feed(struct airspace *airspace, struct flight *flight);
/* Ends a ready flight early, if none of its jobs is wanted any more. */
void airspace_review(struct airspace *airspace, struct flight *flight);

/* Looks for slices that have ended. True if it should be called again without sleeping. */
bool airspace_poll(struct airspace *airspace);
