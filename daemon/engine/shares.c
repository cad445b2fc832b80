#include "engine/shares.h"

#include <utlist.h>

#include "base/clock.h"

/* For this long after a job, its client is expected back. */
#define MEMORY_NS (10 * NS_PER_S)

enum {
    /* Higher priorities get this many times the GPU time of one that waits for them. */
    RATION_ONE_IN = 16,
    /* What a client may save up while it has no job, as between a reply and its next request. */
    CREDIT_SLICES = 4,
};

/* Short submissions may pile up to this, however many they are. */
static uint64_t window_ns(const struct shares *shares) {
    return shares->slice_ns + shares->slice_ns / 4;
}

/* A share that has just been served usually belongs at the end, so the search starts there. */
static void insert(struct level *level, struct share *share) {
    struct share *before = level->shares ? level->shares->prev : NULL;

    while (before && before->used_ns > share->used_ns)
        before = before == level->shares ? NULL : before->prev;
    DL_APPEND_ELEM(level->shares, before, share);
}

void shares_enter(struct shares *shares, enum priority priority, struct share *share) {
    struct level *level = &shares->levels[priority];
    uint64_t credit_ns = MIN(CREDIT_SLICES * shares->slice_ns, level->floor_ns);

    if (shares->last_to_enter && shares->last_to_enter != (uintptr_t)share)
        shares->company_until_ns = shares->now_ns + MEMORY_NS;
    shares->last_to_enter = (uintptr_t)share;
    for (struct level *lower = shares->levels; lower < level; lower++)
        lower->outranked_until_ns = shares->now_ns + MEMORY_NS;

    if (share->jobs++ > 0)
        return;
    share->used_ns = MAX(share->used_ns, level->floor_ns - credit_ns);
    insert(level, share);
}

void shares_leave(struct shares *shares, enum priority priority, struct share *share) {
    if (--share->jobs == 0)
        DL_DELETE(shares->levels[priority].shares, share);
}

static bool must_yield(const struct shares *shares, enum priority priority) {
    for (enum priority higher = priority + 1; higher < PRIORITIES; higher++)
        if (shares->levels[higher].submissions > 0)
            return true;
    return false;
}

static int64_t ration_due_ns(const struct shares *shares) {
    return (int64_t)(RATION_ONE_IN * shares->slice_ns);
}

bool shares_run_low(const struct shares *shares, enum priority priority) {
    const struct level *level = &shares->levels[priority];

    return level->submissions < SLICES_IN_FLIGHT || level->backlog_ns < window_ns(shares);
}

bool shares_have_room(const struct shares *shares, enum priority priority) {
    const struct level *level = &shares->levels[priority];

    if (must_yield(shares, priority))
        return level->submissions == 0 && level->owed_ns >= ration_due_ns(shares);
    return shares_run_low(shares, priority) ||
           (level->submissions < shares->queues && shares->now_ns >= level->outranked_until_ns);
}

bool share_is_ahead(const struct shares *shares, enum priority priority,
                    const struct share *share) {
    const struct share *last = shares->levels[priority].shares;

    return share->submissions > 0 && share->used_ns > last->used_ns + window_ns(shares);
}

bool shares_have_company(const struct shares *shares) {
    return shares->now_ns < shares->company_until_ns;
}

void shares_note_submitted(struct shares *shares, enum priority priority, struct share *share,
                           uint64_t expected_ns) {
    struct level *level = &shares->levels[priority];
    int64_t ns = (int64_t)expected_ns;

    level->owed_ns = must_yield(shares, priority) ? level->owed_ns - RATION_ONE_IN * ns : 0;
    for (struct level *lower = shares->levels; lower < level; lower++)
        if (lower->shares)
            lower->owed_ns = MIN(lower->owed_ns + ns, ration_due_ns(shares));
    level->submissions++;
    level->backlog_ns += expected_ns;
    share->submissions++;
}

void shares_note_ended(struct shares *shares, enum priority priority, struct share *share,
                       uint64_t expected_ns) {
    struct level *level = &shares->levels[priority];

    level->submissions--;
    level->backlog_ns -= expected_ns;
    share->submissions--;
}

void shares_charge(struct shares *shares, enum priority priority, struct share *share,
                   uint64_t ns) {
    struct level *level = &shares->levels[priority];

    DL_DELETE(level->shares, share);
    share->used_ns += ns;
    insert(level, share);
    level->floor_ns = MAX(level->floor_ns, level->shares->used_ns);
}
