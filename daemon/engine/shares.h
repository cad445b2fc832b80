/* Who is next on the GPU, and whether there is room on it. It knows nothing of jobs. Event loop
 * only.
 *
 * What is submitted cannot be taken back, so little is: two slices, or one for each of the device's
 * queues while no higher priority is around. A priority waits while a higher one has work on the
 * GPU, but for a small ration, so that it cannot be starved. Within a priority, the share that has
 * used the least GPU time goes first. */
#pragma once

#include "engine/schedule.h"

/* One priority. */
struct level {
    struct share *shares; /* those with jobs, by rising `used_ns` */
    uint64_t floor_ns;    /* the least of that, which never falls */
    uint32_t submissions;
    uint64_t backlog_ns; /* their expected time */
    int64_t owed_ns;     /* what higher priorities have had while it waited */
    uint64_t outranked_until_ns;
};

/* It starts zeroed. */
struct shares {
    struct level levels[PRIORITIES];
    uintptr_t last_to_enter;
    uint64_t company_until_ns;

    /* Set these before each round of decisions. */
    uint64_t now_ns, slice_ns;
    uint32_t queues;
};

/* Around the time that a job waits or flies. */
void shares_enter(struct shares *shares, enum priority priority, struct share *share);
void shares_leave(struct shares *shares, enum priority priority, struct share *share);

/* Whether the priority may submit now. */
bool shares_have_room(const struct shares *shares, enum priority priority);
/* Whether the GPU would soon have nothing of the priority left to do. */
bool shares_run_low(const struct shares *shares, enum priority priority);
/* Whether the share has had more than its due, and has work on the GPU as it is. */
bool share_is_ahead(const struct shares *shares, enum priority priority, const struct share *share);
/* Whether several shares have had jobs lately, so that slices should be short. */
bool shares_have_company(const struct shares *shares);

/* Around a submission that `share` leads. */
void shares_note_submitted(struct shares *shares, enum priority priority, struct share *share,
                           uint64_t expected_ns);
void shares_note_ended(struct shares *shares, enum priority priority, struct share *share,
                       uint64_t expected_ns);
/* Moves the share back in the order. */
void shares_charge(struct shares *shares, enum priority priority, struct share *share, uint64_t ns);
