/* Who is next on the GPU, and whether there is room on it. It knows nothing of jobs. Event loop
 * only.
 *
 *     tiers        privileged work outranks the rest
 *       parties    the user that has had the least GPU time goes first
 *         levels   a user's higher priority outranks that user's lower ones
 *           shares the connection that has had the least GPU time goes first
 *
 * What is submitted cannot be taken back, so little is: two slices, or one for each of the device's
 * queues while no higher rank is around. A rank waits while a higher one has work on the GPU, but
 * for a small ration, so that it cannot be starved. */
#pragma once

#include <stdatomic.h>

#include "runtime/users.h"

enum {
    /* One runs and one waits, so the GPU never idles and an urgent job waits for two at most. */
    SLICES_ON_GPU = 2
};

enum tier_name {
    TIER_COMMON,
    TIER_PRIVILEGED,
    TIERS
};

/* A user among users, or a connection among a user's. */
struct claim {
    uint32_t jobs;        /* that wait or run */
    uint32_t submissions; /* on the GPU */
    uint64_t backlog_ns;  /* their expected time */
    uint64_t used_ns;
    struct claim *prev, *next;
};

/* Claims that get equal time, and that together make way for those of a higher rank. */
struct rank {
    struct claim *claims; /* those with jobs, by rising `used_ns` */
    uint64_t floor_ns;    /* the least of that, which never falls */
    uint32_t submissions;
    uint64_t backlog_ns;
    int64_t owed_ns; /* what higher ranks have had while it waited */
    uint64_t outranked_until_ns;
};

/* One user's claim in one tier. */
struct party {
    struct claim claim;
    struct rank levels[PRIORITIES];
};

/* One connection's claim at one priority. */
struct share {
    struct claim claim;
    struct party *party;
    enum priority priority;
    struct job *waiting;
    struct submission *ready; /* bound, with slices left to submit */
};

/* It starts zeroed. */
struct shares {
    struct rank tiers[TIERS];
    uintptr_t last_share, last_user; /* to enter */
    uint64_t company_until_ns, rivals_until_ns;
    uintptr_t last_party_to_leave;
    uint64_t expected_until_ns; /* that party's next job */
    atomic_bool is_paused;      /* any thread: only urgent levels are offered */

    /* Set these before each round of decisions. */
    uint64_t now_ns, slice_ns;
    uint32_t queues;
};

static inline struct party *party_of(struct claim *claim) {
    return CONTAINER_OF(claim, struct party, claim);
}

static inline struct share *share_of(struct claim *claim) {
    return CONTAINER_OF(claim, struct share, claim);
}

static inline enum tier_name tier_name_of(enum priority priority) {
    return priority == PRIORITY_PRIVILEGED ? TIER_PRIVILEGED : TIER_COMMON;
}

static inline struct rank *shares_tier(struct shares *shares, const struct share *share) {
    return &shares->tiers[tier_name_of(share->priority)];
}

static inline struct rank *share_level(const struct share *share) {
    return &share->party->levels[share->priority];
}

/* Around the time that a job waits or runs. `parties` are its user's. */
void shares_enter(struct shares *shares, struct party parties[TIERS], enum priority priority,
                  struct share *share);
void shares_leave(struct shares *shares, struct share *share);
/* Its connection has gone. The user's next one is then no company, unless this one was urgent. */
void shares_forget(struct shares *shares, const struct share *share);

/* Offers each level that may submit now to `serve`, in the order of their turns, until that returns
 * true. Whether it did. Only then may it have changed anything. */
typedef bool level_server(void *context, struct rank *level);
bool shares_offer(struct shares *shares, level_server *serve, void *context);

/* Whether the GPU would soon have nothing of the share's level left to do. */
bool shares_run_low(const struct shares *shares, const struct share *share);
/* Whether the share has had more than its due, and has work on the GPU as it is. */
bool share_is_ahead(const struct shares *shares, const struct share *share);
/* Whether several shares have had jobs lately, so that slices should be short. */
bool shares_have_company(const struct shares *shares);
/* Whether several users have. */
bool shares_have_rivals(const struct shares *shares);

/* Around a submission that `share` leads. */
void shares_note_submitted(struct shares *shares, struct share *share, uint64_t expected_ns);
void shares_note_ended(struct shares *shares, struct share *share, uint64_t expected_ns);
/* Moves the share and its user back in the order. */
void shares_charge(struct shares *shares, struct share *share, uint64_t ns);
