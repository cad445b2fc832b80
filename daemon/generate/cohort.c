#include "generate/cohort.h"

#include <utlist.h>

#include "base/log.h"
#include "generate/regrouping.h"
#include "generate/step_job.h"
#include "sched/queue.h"

enum {
    /* All members get the longest one's capacity, so they should not differ by more. */
    CAPACITY_RATIO_MAX = 4
};

static void advance(struct cohort *cohort);

static void add_member(struct cohort *cohort, struct generation *generation) {
    cohort->members[cohort->count++] = generation;
    generation->cohort = cohort;
    generation->leaves = false;
}

int cohort_start(struct generation *generation, struct error *err) {
    struct cohort *cohort = calloc(1, sizeof *cohort);

    if (!cohort)
        return error_no_memory(err);
    if (generation->slot.cache && !generation->slot.cache->buffer)
        generation_drop_cache(generation);
    cohort->list = generation->spec.cohorts;
    cohort->cache = generation->slot.cache ? kv_cache_ref(generation->slot.cache) : NULL;
    add_member(cohort, generation);
    DL_APPEND(*cohort->list, cohort);
    advance(cohort);
    return 0;
}

static void cohort_free(struct cohort *cohort) {
    DL_DELETE(*cohort->list, cohort);
    kv_cache_free(cohort->cache);
    free(cohort);
}

/* A shared step is short, unless it waits for its plan. */
void cohort_review(struct cohort *cohort) {
    if (cohort->job && (cohort->count == 1 || !cohort->job->plan)) {
        cohort->job->cancelled = true;
        queue_review(cohort->job->queue);
    }
}

static bool may_share(const struct generation *generation) {
    return !generation->spec.schedule.alone && !generation->leaves &&
           generation->first_token_ns > 0 && generation->cached + 1 == generation->tokens.count;
}

static bool suits(const struct cohort *host, const struct generation *guest) {
    const struct generation *member = host->members[0];
    const struct model_handle *own = guest->spec.handle;
    const struct model_handle *other = member->spec.handle;

    return host != guest->cohort && host->count < LIMIT_COHORT && may_share(member) &&
           host->cache && own->loaded == other->loaded && own->precision == other->precision &&
           own->options.user == other->options.user &&
           own->options.generation.head_size == other->options.generation.head_size &&
           guest->context == member->context && guest->cross_capacity == member->cross_capacity &&
           guest->spec.schedule.priority == member->spec.schedule.priority &&
           MAX(host->cache->capacity, guest->slot.cache->capacity) <=
               CAPACITY_RATIO_MAX * MIN(host->cache->capacity, guest->slot.cache->capacity);
}

/* The host is in a step or a regrouping, and sees to its guest afterwards. */
static bool join_another(struct cohort *cohort) {
    struct generation *guest = cohort->members[0];
    struct cohort *best = NULL;

    if (cohort->count > 1 || !may_share(guest))
        return false;
    for (struct cohort *host = *cohort->list; host; host = host->next)
        if (host->count > 0 && (!best || host->count > best->count) && suits(host, guest))
            best = host;
    if (best)
        add_member(best, guest);
    return best;
}

/* After a failure that none of several members has asked for, each tries by itself. */
static void take_failure(struct cohort *cohort, const struct error *err) {
    bool is_explained = false;
    uint32_t stepping = 0;

    for (uint32_t i = 0; i < cohort->count; i++) {
        is_explained |= generation_is_over(cohort->members[i]);
        stepping += cohort->members[i]->step_tokens > 0;
    }
    if (is_explained && (err->code == ERROR_CANCELLED || err->code == ERROR_DEADLINE))
        return;
    if (stepping > 1)
        log_info("%u generations go on separately: %s", stepping, err->text);
    for (uint32_t i = 0; i < cohort->count; i++) {
        struct generation *member = cohort->members[i];
        if (member->step_tokens == 0 || generation_is_over(member))
            continue;
        if (stepping == 1 || err->code == ERROR_DEVICE_LOST)
            member->error = *err;
        member->spec.schedule.alone = member->leaves = true;
    }
}

static void end_step(struct cohort *cohort) {
    for (uint32_t i = 0; i < cohort->count; i++)
        cohort->members[i]->step_tokens = 0;
    free(TAKE(cohort->controls));
    advance(cohort);
}

static void on_step(struct job *job) {
    struct cohort *cohort = job->context;

    cohort->job = NULL;
    if (job->error.code != ERROR_NONE)
        take_failure(cohort, &job->error);
    for (uint32_t i = 0; i < cohort->count && job->error.code == ERROR_NONE; i++)
        if (cohort->members[i]->step_tokens > 0)
            generation_advance(cohort->members[i], step_job_token(job, cohort->members[i]));
    model_handle_count_job(job->handle, &(struct job_outcome){job->error.code, job->queue_ns,
                                                              job->gpu_ns, cohort->count});
    job_free(job);
    end_step(cohort);
}

static void start_step(struct cohort *cohort) {
    struct error err;

    if (step_job_new(cohort, &err) < 0) {
        take_failure(cohort, &err);
        end_step(cohort);
        return;
    }
    cohort->job->answer = on_step;
    cohort->job->context = cohort;
    job_enqueue(cohort->job, NULL, 0);
}

/* What they do next may start a cohort, which must not find this one half changed. */
static size_t take_leavers(struct cohort *cohort, struct generation **leavers) {
    uint32_t before = cohort->count;
    size_t count = 0;

    cohort->count = 0;
    for (uint32_t i = 0; i < before; i++) {
        struct generation *member = cohort->members[i];
        if (member->leaves)
            leavers[count++] = member;
        else
            cohort->members[cohort->count++] = member;
    }
    return count;
}

static void advance(struct cohort *cohort) {
    struct generation *leavers[LIMIT_COHORT];

    for (uint32_t i = 0; i < cohort->count; i++) {
        struct generation *member = cohort->members[i];
        member->leaves |= generation_is_over(member) || member->is_paused;
    }
    if (regrouping_start(cohort, advance))
        return;

    size_t count = take_leavers(cohort, leavers);
    if (cohort->count == 0 || join_another(cohort))
        cohort_free(cohort);
    else
        start_step(cohort);
    for (size_t i = 0; i < count; i++) {
        leavers[i]->cohort = NULL;
        generation_settle(leavers[i]);
    }
}
