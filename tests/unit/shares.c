/* The order of users, clients and priorities, on a make-believe GPU that runs one submission at a
 * time. */
#include <criterion/criterion.h>

#include "base/clock.h"
#include "sched/shares.h"

#define SLICE_NS (400 * NS_PER_US)

enum {
    SUBMISSIONS_MAX = 256
};

/* It always has another job. */
struct tenant {
    struct share share;
    enum priority priority;
    int user;
    bool waits_for_replies; /* so it has one job, and is away for a moment after each */
    uint64_t job_ns, served_ns;
};

struct world {
    struct shares shares;
    struct party users[3][TIERS];
    struct tenant *on_gpu[SUBMISSIONS_MAX];
    size_t first, end;
};

static struct world new_world(void) {
    return (struct world){.shares = {.slice_ns = SLICE_NS, .queues = 1}};
}

static void join(struct world *world, struct tenant *tenant) {
    shares_enter(&world->shares, world->users[tenant->user], tenant->priority, &tenant->share);
}

static void submit(struct world *world, struct tenant *tenant) {
    shares_note_submitted(&world->shares, &tenant->share, tenant->job_ns);
    shares_charge(&world->shares, &tenant->share, tenant->job_ns);
    world->on_gpu[world->end++ % SUBMISSIONS_MAX] = tenant;
}

static bool serve(void *world, struct rank *level) {
    for (struct claim *claim = level->claims; claim; claim = claim->next) {
        struct tenant *tenant = CONTAINER_OF(share_of(claim), struct tenant, share);
        if (!tenant->waits_for_replies || claim->submissions == 0) {
            submit(world, tenant);
            return true;
        }
    }
    return false;
}

static void dispatch(struct world *world) {
    while (shares_offer(&world->shares, serve, world))
        continue;
}

static void run_for(struct world *world, uint64_t ns) {
    struct shares *shares = &world->shares;

    for (uint64_t end_ns = shares->now_ns + ns; shares->now_ns < end_ns;) {
        dispatch(world);
        cr_assert_lt(world->first, world->end, "the GPU idles");
        struct tenant *tenant = world->on_gpu[world->first++ % SUBMISSIONS_MAX];
        shares->now_ns += tenant->job_ns;
        tenant->served_ns += tenant->job_ns;
        shares_note_ended(shares, &tenant->share, tenant->job_ns);
        if (tenant->waits_for_replies) {
            shares_leave(shares, &tenant->share);
            dispatch(world);
            join(world, tenant);
        }
    }
}

static void expect_part(const struct tenant *tenant, double part) {
    cr_assert_float_eq((double)tenant->served_ns / NS_PER_S, part, 0.01);
}

Test(shares, are_equal_in_time_whatever_the_length_of_the_jobs) {
    struct world world = new_world();
    struct tenant tenants[] = {
        {.job_ns = SLICE_NS / 10}, {.job_ns = SLICE_NS}, {.job_ns = 7 * SLICE_NS}};

    for (size_t i = 0; i < COUNT_OF(tenants); i++)
        join(&world, &tenants[i]);
    run_for(&world, NS_PER_S);
    for (size_t i = 0; i < COUNT_OF(tenants); i++)
        expect_part(&tenants[i], 1.0 / 3);
}

static bool has_company_after(struct tenant gone, struct tenant next) {
    struct world world = new_world();

    join(&world, &gone);
    shares_leave(&world.shares, &gone.share);
    shares_forget(&world.shares, &gone.share);
    join(&world, &next);
    return shares_have_company(&world.shares);
}

Test(shares, take_a_closed_connection_for_company_if_it_was_urgent_or_another_users) {
    struct tenant normal = {.priority = PRIORITY_NORMAL};

    cr_expect_not(has_company_after(normal, normal));
    cr_expect(has_company_after((struct tenant){.priority = PRIORITY_URGENT}, normal));
    cr_expect(has_company_after((struct tenant){.priority = PRIORITY_NORMAL, .user = 1}, normal));
}

Test(shares, owe_nothing_to_a_latecomer) {
    struct world world = new_world();
    struct tenant early = {.job_ns = SLICE_NS};
    struct tenant late = {.job_ns = SLICE_NS};

    join(&world, &early);
    run_for(&world, NS_PER_S / 2);
    join(&world, &late);
    run_for(&world, NS_PER_S / 2);
    expect_part(&late, 0.25);
}

Test(shares, leave_a_lower_priority_its_ration_and_no_more) {
    struct world world = new_world();
    struct tenant urgent = {.priority = PRIORITY_URGENT, .job_ns = SLICE_NS / 2};
    struct tenant normal = {.priority = PRIORITY_NORMAL, .job_ns = 5 * SLICE_NS};

    join(&world, &normal);
    join(&world, &urgent);
    run_for(&world, NS_PER_S);
    expect_part(&normal, 1.0 / 17);
}

static bool is_level(void *wanted, struct rank *level) {
    return level == wanted;
}

static bool has_room(struct world *world, const struct tenant *tenant) {
    return shares_offer(&world->shares, is_level, share_level(&tenant->share));
}

Test(shares, use_more_queues_only_while_no_higher_priority_is_around) {
    for (enum priority priority = PRIORITY_URGENT; priority < PRIORITIES; priority++) {
        struct world world = new_world();
        struct tenant normal = {.priority = PRIORITY_NORMAL, .job_ns = SLICE_NS};
        struct tenant urgent = {.priority = priority};

        world.shares.queues = 4;
        join(&world, &normal);
        submit(&world, &normal);
        submit(&world, &normal);
        cr_assert(has_room(&world, &normal));
        cr_assert_not(shares_have_company(&world.shares));

        join(&world, &urgent);
        cr_assert(has_room(&world, &urgent));
        shares_leave(&world.shares, &urgent.share);
        cr_assert_not(has_room(&world, &normal));
        cr_assert(shares_have_company(&world.shares));
        cr_assert_not(shares_have_rivals(&world.shares));

        world.shares.now_ns += 60 * NS_PER_S;
        cr_assert(has_room(&world, &normal));
        cr_assert_not(shares_have_company(&world.shares));
    }
}

static void expect_beside(struct tenant mine, size_t count, enum priority priority, double part) {
    struct world world = new_world();
    struct tenant others[64];

    for (size_t i = 0; i < count; i++) {
        others[i] = (struct tenant){.priority = priority, .user = 1, .job_ns = mine.job_ns};
        join(&world, &others[i]);
    }
    join(&world, &mine);
    run_for(&world, NS_PER_S);
    expect_part(&mine, part);
}

Test(shares, are_equal_between_users_whatever_their_connections_and_priorities) {
    for (enum priority mine = 0; mine < PRIORITY_PRIVILEGED; mine++) {
        expect_beside((struct tenant){.priority = mine, .job_ns = SLICE_NS}, 64, PRIORITY_NORMAL,
                      0.5);
        expect_beside((struct tenant){.priority = mine, .job_ns = SLICE_NS}, 4, PRIORITY_URGENT,
                      0.5);
    }
}

Test(shares, keep_half_for_a_user_who_waits_for_each_reply) {
    expect_beside((struct tenant){.waits_for_replies = true, .job_ns = 10 * SLICE_NS}, 64,
                  PRIORITY_URGENT, 0.5);
}

Test(shares, let_privileged_jobs_outrank_other_users) {
    expect_beside((struct tenant){.priority = PRIORITY_URGENT, .job_ns = SLICE_NS}, 1,
                  PRIORITY_PRIVILEGED, 1.0 / 17);
}

Test(shares, order_a_users_priorities_within_that_users_half) {
    struct world world = new_world();
    struct tenant urgent = {.priority = PRIORITY_URGENT, .job_ns = 3 * SLICE_NS};
    struct tenant normal = {.priority = PRIORITY_NORMAL, .job_ns = SLICE_NS};
    struct tenant other = {.user = 1, .job_ns = SLICE_NS};

    join(&world, &urgent);
    join(&world, &normal);
    join(&world, &other);
    run_for(&world, NS_PER_S);
    expect_part(&other, 0.5);
    expect_part(&normal, 0.5 / 17);
}

Test(shares, owe_nothing_for_turns_that_a_user_could_not_use) {
    struct world world = new_world();
    struct tenant stuck = {.waits_for_replies = true, .job_ns = SLICE_NS};
    struct tenant other = {.user = 1, .job_ns = SLICE_NS};

    join(&world, &stuck);
    join(&world, &other);
    stuck.share.claim.submissions = 1;
    run_for(&world, NS_PER_S / 2);
    stuck.share.claim.submissions = 0;
    stuck.waits_for_replies = false;
    run_for(&world, NS_PER_S / 2);
    expect_part(&stuck, 0.25);
}
