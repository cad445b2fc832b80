#include "sched/shares.h"

#include <utlist.h>

#include "base/clock.h"

/* For this long after a job, its client is expected back. */
#define MEMORY_NS (10 * NS_PER_S)
/* For this long after a user's last job, a place on the GPU is kept for the next. Otherwise one who
 * waits for each reply would always find two of another's submissions ahead. */
#define RETURN_NS (20 * NS_PER_MS)

enum {
    /* Higher ranks get this many times the GPU time of one that waits for them. */
    RATION_ONE_IN = 16,
    /* What a claim may save up while it has no job, as between a reply and its next request. */
    CREDIT_SLICES = 4,
};

/* Short submissions may pile up to this, however many they are. */
static uint64_t window_ns(const struct shares *shares) {
    return shares->slice_ns + shares->slice_ns / 4;
}

static uint64_t less_credit(const struct shares *shares, uint64_t ns) {
    return ns - MIN(CREDIT_SLICES * shares->slice_ns, ns);
}

/* A claim that has just been served usually belongs at the end, so the search starts there. */
static void insert(struct rank *rank, struct claim *claim) {
    struct claim *before = rank->claims ? rank->claims->prev : NULL;

    while (before && before->used_ns > claim->used_ns)
        before = before == rank->claims ? NULL : before->prev;
    DL_APPEND_ELEM(rank->claims, before, claim);
}

/* This and the like take the lowest of an array of ranks, and one of them. */
static void enter(const struct shares *shares, struct rank *lowest, struct rank *rank,
                  struct claim *claim) {
    for (struct rank *lower = lowest; lower < rank; lower++)
        lower->outranked_until_ns = shares->now_ns + MEMORY_NS;
    if (claim->jobs++ > 0)
        return;
    claim->used_ns = MAX(claim->used_ns, less_credit(shares, rank->floor_ns));
    insert(rank, claim);
}

void shares_enter(struct shares *shares, struct party parties[TIERS], enum priority priority,
                  struct share *share) {
    if (shares->last_share && shares->last_share != (uintptr_t)share)
        shares->company_until_ns = shares->now_ns + MEMORY_NS;
    if (shares->last_user && shares->last_user != (uintptr_t)parties)
        shares->company_until_ns = shares->rivals_until_ns = shares->now_ns + MEMORY_NS;
    shares->last_share = (uintptr_t)share;
    shares->last_user = (uintptr_t)parties;

    share->party = &parties[tier_name_of(priority)];
    share->priority = priority;
    enter(shares, shares->tiers, shares_tier(shares, share), &share->party->claim);
    enter(shares, share->party->levels, share_level(share), &share->claim);
}

void shares_forget(struct shares *shares, const struct share *share) {
    if (shares->last_share == (uintptr_t)share && share->priority < PRIORITY_URGENT)
        shares->last_share = 0;
}

static void leave(struct rank *rank, struct claim *claim) {
    if (--claim->jobs == 0)
        DL_DELETE(rank->claims, claim);
}

void shares_leave(struct shares *shares, struct share *share) {
    leave(share_level(share), &share->claim);
    leave(shares_tier(shares, share), &share->party->claim);
    if (share->party->claim.jobs == 0 && share->priority != PRIORITY_PRIVILEGED) {
        shares->last_party_to_leave = (uintptr_t)share->party;
        shares->expected_until_ns = shares->now_ns + RETURN_NS;
    }
}

static bool must_yield(const struct rank *rank, const struct rank *end) {
    while (++rank < end)
        if (rank->submissions > 0)
            return true;
    return false;
}

static int64_t ration_due_ns(const struct shares *shares) {
    return (int64_t)(RATION_ONE_IN * shares->slice_ns);
}

static bool is_owed_ration(const struct shares *shares, const struct rank *rank) {
    return rank->submissions == 0 && rank->owed_ns >= ration_due_ns(shares);
}

static bool is_ahead(const struct shares *shares, const struct rank *rank,
                     const struct claim *claim) {
    return claim->submissions > 0 && claim->used_ns > rank->claims->used_ns + window_ns(shares);
}

bool share_is_ahead(const struct shares *shares, const struct share *share) {
    return is_ahead(shares, share_level(share), &share->claim);
}

bool shares_run_low(const struct shares *shares, const struct share *share) {
    const struct rank *level = share_level(share);

    return level->submissions < SLICES_ON_GPU || level->backlog_ns < window_ns(shares);
}

static bool keeps_place(const struct shares *shares, const struct rank *tier,
                        const struct party *party) {
    return tier == &shares->tiers[TIER_COMMON] && !tier->claims->next &&
           shares->last_party_to_leave != (uintptr_t)party &&
           shares->now_ns < shares->expected_until_ns;
}

/* The user's other levels do not count, so that a higher one is submitted at once. */
static bool has_room(const struct shares *shares, const struct rank *tier,
                     const struct party *party, const struct rank *level) {
    uint32_t submissions = tier->submissions - party->claim.submissions + level->submissions;
    uint64_t backlog_ns = tier->backlog_ns - party->claim.backlog_ns + level->backlog_ns;
    bool is_outranked = shares->now_ns < MAX(tier->outranked_until_ns, level->outranked_until_ns);
    uint32_t places = MAX(is_outranked ? 0 : shares->queues, SLICES_ON_GPU);

    return backlog_ns < window_ns(shares) ||
           submissions + keeps_place(shares, tier, party) < places;
}

/* Rations come first, since the user's turn may be over after one submission. */
static bool offer_levels(const struct shares *shares, const struct rank *tier, struct party *party,
                         level_server *serve, void *context) {
    struct rank *first = party->levels + (shares->is_paused ? PRIORITY_URGENT : 0);
    struct rank *end = party->levels + PRIORITIES;

    for (struct rank *level = first; level < end; level++)
        if (level->claims && is_owed_ration(shares, level) &&
            has_room(shares, tier, party, level) && serve(context, level))
            return true;
    for (struct rank *level = end; level > first;) {
        level--;
        if (level->claims && has_room(shares, tier, party, level) && serve(context, level))
            return true;
        if (level->submissions > 0)
            break;
    }
    return false;
}

bool shares_offer(struct shares *shares, level_server *serve, void *context) {
    struct claim *claim;

    for (enum tier_name name = TIERS; name-- > 0;) {
        const struct rank *tier = &shares->tiers[name];
        if (must_yield(tier, shares->tiers + TIERS) && !is_owed_ration(shares, tier))
            continue;
        DL_FOREACH (tier->claims, claim)
            if (!is_ahead(shares, tier, claim) &&
                offer_levels(shares, tier, party_of(claim), serve, context))
                return true;
    }
    return false;
}

bool shares_have_company(const struct shares *shares) {
    return shares->now_ns < shares->company_until_ns;
}

bool shares_have_rivals(const struct shares *shares) {
    return shares->now_ns < shares->rivals_until_ns;
}

static void note_submitted(const struct shares *shares, struct rank *lowest, size_t count,
                           struct rank *rank, struct claim *claim, uint64_t expected_ns) {
    bool is_ration = is_owed_ration(shares, rank) || must_yield(rank, lowest + count);
    int64_t ns = (int64_t)expected_ns;

    rank->owed_ns = is_ration ? rank->owed_ns - RATION_ONE_IN * ns : 0;
    for (struct rank *lower = lowest; lower < rank; lower++)
        if (lower->claims)
            lower->owed_ns = MIN(lower->owed_ns + ns, ration_due_ns(shares));
    rank->submissions++;
    rank->backlog_ns += expected_ns;
    claim->submissions++;
    claim->backlog_ns += expected_ns;
}

void shares_note_submitted(struct shares *shares, struct share *share, uint64_t expected_ns) {
    struct party *party = share->party;

    note_submitted(shares, shares->tiers, TIERS, shares_tier(shares, share), &party->claim,
                   expected_ns);
    note_submitted(shares, party->levels, PRIORITIES, share_level(share), &share->claim,
                   expected_ns);
}

static void note_ended(struct rank *rank, struct claim *claim, uint64_t expected_ns) {
    rank->submissions--;
    rank->backlog_ns -= expected_ns;
    claim->submissions--;
    claim->backlog_ns -= expected_ns;
}

void shares_note_ended(struct shares *shares, struct share *share, uint64_t expected_ns) {
    note_ended(shares_tier(shares, share), &share->party->claim, expected_ns);
    note_ended(share_level(share), &share->claim, expected_ns);
}

static void charge(struct rank *rank, struct claim *claim, uint64_t ns) {
    claim->used_ns += ns;
    if (claim->next && claim->next->used_ns <= claim->used_ns) {
        DL_DELETE(rank->claims, claim);
        insert(rank, claim);
    }
    rank->floor_ns = MAX(rank->floor_ns, rank->claims->used_ns);
}

/* The users before this one could not use their turn. They save up no more than if they had left,
 * or one who trickles small jobs for an hour could then keep the GPU for an hour. */
static void limit_savings(const struct shares *shares, struct rank *tier,
                          const struct claim *served) {
    uint64_t least_ns = less_credit(shares, served->used_ns);

    for (struct claim *claim = tier->claims; claim && claim->used_ns < least_ns;
         claim = claim->next)
        claim->used_ns = least_ns;
}

void shares_charge(struct shares *shares, struct share *share, uint64_t ns) {
    struct rank *tier = shares_tier(shares, share);

    limit_savings(shares, tier, &share->party->claim);
    charge(tier, &share->party->claim, ns);
    charge(share_level(share), &share->claim, ns);
}
