#include "engine/worker_jobs.h"

#include <utlist.h>

enum {
    OF_CLIENT_AND_MODEL_MAX = 2,
    OF_CLIENT_MAX = 4,
};

/* Jobs of a lower priority do not count against it. */
static bool is_within_quota(const struct worker_jobs *jobs, const struct job *job,
                            uint32_t workers) {
    uint32_t of_both = 0;
    uint32_t of_client = 0;
    uint32_t of_model = 0;
    uint32_t of_user = 0;
    const struct job *other;

    LL_FOREACH2 (jobs->running, other, next_on_worker) {
        bool counts = other->schedule.priority >= job->schedule.priority;
        bool same_client = counts && other->client == job->client;
        bool same_model = counts && other->handle->loaded == job->handle->loaded;
        of_both += same_client && same_model;
        of_client += same_client;
        of_model += same_model;
        of_user += other->client->user == job->client->user;
    }
    return of_both < OF_CLIENT_AND_MODEL_MAX && of_client < OF_CLIENT_MAX &&
           of_model < ceil_div(workers, 4) && of_user < workers - workers / 4;
}

static bool goes_before(const struct job *job, const struct job *other) {
    if (job->schedule.priority != other->schedule.priority)
        return job->schedule.priority > other->schedule.priority;
    return job->client->worker_turn < other->client->worker_turn;
}

struct job *worker_jobs_take(struct worker_jobs *jobs, uint32_t workers) {
    struct job *best = NULL;
    struct job *job;

    if (jobs->running_count >= workers)
        return NULL;
    DL_FOREACH (jobs->waiting, job)
        if ((!best || goes_before(job, best)) && is_within_quota(jobs, job, workers))
            best = job;
    if (!best)
        return NULL;
    DL_DELETE(jobs->waiting, best);
    LL_PREPEND2(jobs->running, best, next_on_worker);
    jobs->running_count++;
    best->client->worker_turn = ++jobs->started;
    return best;
}

void worker_jobs_note_end(struct worker_jobs *jobs, struct job *job) {
    LL_DELETE2(jobs->running, job, next_on_worker);
    jobs->running_count--;
}
