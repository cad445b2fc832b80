/* The order of clients and priorities, on a make-believe GPU that runs one submission at a time. */
#include <criterion/criterion.h>

#include "base/clock.h"
#include "engine/shares.h"

#define SLICE_NS (400 * NS_PER_US)

enum {
    SUBMISSIONS_MAX = 256
};

/* It always has another job. */
struct tenant {
    struct share share;
    enum priority priority;
    uint64_t job_ns, served_ns;
};

struct world {
    struct shares shares;
    struct tenant *on_gpu[SUBMISSIONS_MAX];
    size_t first, end;
};

static struct world new_world(void) {
    return (struct world){.shares = {.slice_ns = SLICE_NS, .queues = 1}};
}

static void join(struct world *world, struct tenant *tenant) {
    shares_enter(&world->shares, tenant->priority, &tenant->share);
}

static void submit(struct world *world, struct tenant *tenant) {
    shares_note_submitted(&world->shares, tenant->priority, &tenant->share, tenant->job_ns);
    shares_charge(&world->shares, tenant->priority, &tenant->share, tenant->job_ns);
    world->on_gpu[world->end++ % SUBMISSIONS_MAX] = tenant;
}

static void run_for(struct world *world, uint64_t ns) {
    struct shares *shares = &world->shares;

    for (uint64_t end_ns = shares->now_ns + ns; shares->now_ns < end_ns;) {
        for (enum priority priority = PRIORITIES; priority-- > 0;)
            while (shares->levels[priority].shares && shares_have_room(shares, priority))
                submit(world, CONTAINER_OF(shares->levels[priority].shares, struct tenant, share));

        cr_assert_lt(world->first, world->end, "the GPU idles");
        struct tenant *tenant = world->on_gpu[world->first++ % SUBMISSIONS_MAX];
        shares->now_ns += tenant->job_ns;
        tenant->served_ns += tenant->job_ns;
        shares_note_ended(shares, tenant->priority, &tenant->share, tenant->job_ns);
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

Test(shares, use_more_queues_only_while_no_higher_priority_is_around) {
    struct world world = new_world();
    struct tenant normal = {.priority = PRIORITY_NORMAL, .job_ns = SLICE_NS};
    struct tenant urgent = {.priority = PRIORITY_URGENT};

    world.shares.queues = 4;
    join(&world, &normal);
    submit(&world, &normal);
    submit(&world, &normal);
    cr_assert(shares_have_room(&world.shares, PRIORITY_NORMAL));
    cr_assert_not(shares_have_company(&world.shares));

    join(&world, &urgent);
    cr_assert(shares_have_room(&world.shares, PRIORITY_URGENT));
    shares_leave(&world.shares, PRIORITY_URGENT, &urgent.share);
    cr_assert_not(shares_have_room(&world.shares, PRIORITY_NORMAL));
    cr_assert(shares_have_company(&world.shares));

    world.shares.now_ns += 60 * NS_PER_S;
    cr_assert(shares_have_room(&world.shares, PRIORITY_NORMAL));
    cr_assert_not(shares_have_company(&world.shares));
}
