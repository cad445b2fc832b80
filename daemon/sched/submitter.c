#include "sched/submitter.h"

#include <sched.h>
#include <utlist.h>

#include "base/clock.h"
#include "plans/cached_plan.h"
#include "sched/batching.h"

/* How long the loop stays awake after a polled job, for the request that tends to follow it. */
#define LINGER_NS (100 * NS_PER_US)

static struct submission *submission_of(struct task *task) {
    return CONTAINER_OF(task, struct submission, task);
}

static uint64_t spin_ns(const struct submitter *submitter) {
    return runtime_config(submitter->runtime)->spin_us * NS_PER_US;
}

static void stay_awake(struct submitter *submitter, uint64_t ns) {
    submitter->awake_until_ns =
        MAX(submitter->awake_until_ns, clock_ns() + MIN(ns, spin_ns(submitter)));
}

static void offload(struct submitter *submitter, struct submission *submission, struct task task) {
    submission->task = task;
    runtime_offload(submitter->runtime, LANE_GPU, &submission->task);
}

static void finish_on_thread(struct task *task) {
    submission_finish(submission_of(task));
}

static void hand_back_jobs(struct task *task) {
    struct submission *submission = submission_of(task);
    struct submitter *submitter = submission->submitter;

    DL_CONCAT(submitter->ended, submission->jobs);
}

static void end_submission(struct submitter *submitter, struct submission *submission) {
    struct job *job;

    submitter->has_news = true;
    DL_FOREACH (submission->jobs, job) {
        shares_leave(&submitter->shares, job_share(job));
        if (job->traffic)
            TAKE(job->traffic)->running--;
    }
    if (submission->worker) {
        sem_post(submission->worker);
    } else if (submission->is_heavy) {
        stay_awake(submitter, UINT64_MAX);
        offload(submitter, submission, (struct task){finish_on_thread, hand_back_jobs});
    } else {
        submission_finish(submission);
        hand_back_jobs(&submission->task);
    }
}

/* For a submission that has no slice left to submit. */
static void close_submission(struct submitter *submitter, struct submission *submission) {
    DL_DELETE2(job_share(submission->jobs)->ready, submission, prev_ready, next_ready);
    if (submission->jobs->traffic)
        submission->jobs->traffic->sending--;
    if (submission->slice_count == 0)
        end_submission(submitter, submission);
}

/* A slice is polled if the jobs are short, or at least end with it soon. So is the end of a long
 * last slice, since it takes two threads some 80 us to wake each other. */
static void expect_oldest_slice(struct submitter *submitter, struct submission *submission) {
    const struct rank *tier = shares_tier(&submitter->shares, job_share(submission->jobs));
    bool is_last = submission->is_sent && submission->slice_count == 1;
    uint64_t ns = is_last ? submission->slices[0].expected_ns : submission->expected_ns;
    uint64_t spin = spin_ns(submitter);

    submission->poll_until_ns = ns < spin ? clock_ns() + MIN(tier->backlog_ns, spin) + spin : 0;
    submission->watch_until_ns = is_last && spin > 0 && ns >= spin ? clock_ns() + ns - spin / 4 : 0;
}

void submitter_review(struct submitter *submitter, struct submission *submission) {
    if (submission_stop_if_unwanted(submission, submitter->shares.now_ns))
        close_submission(submitter, submission);
}

static void account(struct submitter *submitter, struct submission *submission, double share) {
    struct job *job;

    submitter->slices++;
    shares_note_submitted(&submitter->shares, job_share(submission->jobs),
                          submission->slices[submission->slice_count - 1].expected_ns);
    DL_FOREACH (submission->jobs, job)
        shares_charge(&submitter->shares, job_share(job),
                      (uint64_t)(share * (double)job->expected_ns));
    if (submission->slice_count == 1) {
        DL_APPEND(submitter->on_gpu, submission);
        expect_oldest_slice(submitter, submission);
    }
}

void submitter_feed(struct submitter *submitter, struct submission *submission) {
    uint32_t count = submission->slice_count;

    if (!submission_stop_if_unwanted(submission, submitter->shares.now_ns)) {
        double share = submission_send_slice(submission, shares_have_company(&submitter->shares));
        if (submission->slice_count > count)
            account(submitter, submission, share);
    }
    if (submission->is_sent)
        close_submission(submitter, submission);
}

static void bind_on_thread(struct task *task) {
    submission_bind(submission_of(task));
}

static void make_ready(struct task *task) {
    struct submission *submission = submission_of(task);

    DL_APPEND2(job_share(submission->jobs)->ready, submission, prev_ready, next_ready);
}

void submitter_start(struct submitter *submitter, struct submission *submission) {
    submission->submitter = submitter;
    if (submission->worker) {
        make_ready(&submission->task);
        return;
    }
    submitter->submissions++;
    if (submission->is_heavy || submission->expected_ns >= spin_ns(submitter))
        submitter->watched_jobs += submission->count;
    else
        submitter->polled_jobs += submission->count;
    if (submission->jobs->traffic)
        submission->jobs->traffic->sending++;

    if (submission->is_heavy) {
        stay_awake(submitter, UINT64_MAX);
        offload(submitter, submission, (struct task){bind_on_thread, make_ready});
        return;
    }
    submission_bind(submission);
    make_ready(&submission->task);
    submitter_feed(submitter, submission);
}

static void retire(struct submitter *submitter, struct submission *submission) {
    shares_note_ended(&submitter->shares, job_share(submission->jobs),
                      submission->slices[0].expected_ns);
    submission_retire_slice(submission);
    submitter->ended_slices++;
    submitter->has_news = true;
    if (submission->slice_count > 0) {
        expect_oldest_slice(submitter, submission);
        return;
    }
    DL_DELETE(submitter->on_gpu, submission);
    if (submission->is_sent)
        end_submission(submitter, submission);
}

static void watch_on_thread(struct task *task) {
    const struct submission *submission = submission_of(task);
    struct gpu_fence *fence = submission->slices[0].fence;
    uint64_t until_ns = submission->watch_until_ns;

    if (until_ns > 0)
        gpu_fence_wait(fence, until_ns - MIN(clock_ns(), until_ns));
    while (until_ns == 0 && !gpu_fence_wait(fence, GPU_WAIT_FOREVER))
        continue;
}

static void back_from_watching(struct task *task) {
    struct submission *submission = submission_of(task);

    submission->is_watched = false;
    if (gpu_fence_wait(submission->slices[0].fence, 0)) {
        retire(submission->submitter, submission);
        return;
    }
    submission->watch_until_ns = 0;
    submission->poll_until_ns = clock_ns() + spin_ns(submission->submitter) / 2;
}

bool submitter_poll(struct submitter *submitter) {
    uint64_t now_ns = clock_ns();
    bool polls = false;
    struct submission *submission;
    struct submission *next;

    DL_FOREACH_SAFE (submitter->on_gpu, submission, next) {
        if (submission->is_watched)
            continue;
        if (gpu_fence_wait(submission->slices[0].fence, 0)) {
            retire(submitter, submission);
            stay_awake(submitter, LINGER_NS);
            polls = true;
        } else if (now_ns < submission->poll_until_ns) {
            polls = true;
        } else {
            submission->is_watched = true;
            offload(submitter, submission, (struct task){watch_on_thread, back_from_watching});
        }
    }
    if (polls || now_ns >= submitter->awake_until_ns)
        return polls;
    /* Whoever is awaited may have been woken on this very processor. */
    sched_yield();
    return true;
}
