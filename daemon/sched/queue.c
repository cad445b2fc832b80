#include "sched/queue.h"

#include <utlist.h>

#include "base/clock.h"
#include "plans/instance.h"
#include "plans/plan_cache.h"
#include "sched/admission.h"
#include "sched/job_stream.h"
#include "sched/results.h"
#include "sched/scheduler.h"
#include "sched/worker_run.h"

struct queue {
    struct planner *planner;
    struct scheduler scheduler;
    struct worker_jobs worker_jobs;
    struct job *watched;       /* held back, with a deadline */
    uint64_t plans_generation; /* at which the jobs that wait for a worker were looked up */
    uint64_t review_ns;        /* when some job may next be unwanted */
    uint32_t admitted_jobs;
    struct task wake_up;
    atomic_bool is_waking; /* that task is in the mailbox */

    _Atomic uint64_t completed, failed, last_gpu_ns;
};

int queue_new(struct planner *planner, struct queue **ret, struct error *err) {
    struct queue *queue = calloc(1, sizeof *queue);

    if (!queue)
        return error_no_memory(err);
    queue->planner = planner;
    queue->review_ns = NO_DEADLINE;
    queue->scheduler.submitter.runtime = planner->runtime;
    worker_jobs_init(&queue->worker_jobs, planner->runtime);
    *ret = queue;
    return 0;
}

void queue_free(struct queue *queue) {
    free(queue);
}

int queue_add_client(struct queue *queue, struct client *client, struct client_queue *ret,
                     struct error *err) {
    *ret = (struct client_queue){queue, queue->planner, client,
                                 user_annex(client->user, ANNEX_SCHEDULER, sizeof *ret->user)};
    return ret->user ? 0 : error_no_memory(err);
}

uint32_t *queue_admitted_jobs(struct queue *queue) {
    return &queue->admitted_jobs;
}

void queue_wake(struct queue *queue) {
    queue->scheduler.submitter.has_news = true;
}

void queue_pause(struct queue *queue) {
    queue->scheduler.submitter.shares.is_paused = true;
}

static void wake_up(struct task *task) {
    struct queue *queue = CONTAINER_OF(task, struct queue, wake_up);

    queue->is_waking = false;
    queue_wake(queue);
}

void queue_resume(struct queue *queue) {
    queue->scheduler.submitter.shares.is_paused = false;
    if (atomic_exchange(&queue->is_waking, true))
        return;
    queue->wake_up.done = wake_up;
    runtime_post(queue->planner->runtime, &queue->wake_up);
}

void queue_review(struct queue *queue) {
    queue->review_ns = 0;
}

void queue_watch(struct job *job) {
    struct queue *queue = job->queue;

    if (job->schedule.deadline_ns == 0)
        return;
    job->is_watched = true;
    DL_APPEND(queue->watched, job);
    queue->review_ns = MIN(queue->review_ns, job_due_ns(job));
}

void queue_unwatch(struct job *job) {
    if (job->is_watched)
        DL_DELETE(job->queue->watched, job);
    job->is_watched = false;
}

bool queue_find_plan(struct queue *queue, struct job *job) {
    if (!job->plan && !job->needs_worker) {
        struct plan_request request = job_plan_request(job);
        job->plan = plan_cache_find(queue->planner->cache, &request);
        if (job->plan && !job->plan->traffic)
            job->plan->traffic = calloc(1, sizeof *job->plan->traffic);
        job->needs_worker = job->plan && (job->plan->end != SEGMENT_FINISHED ||
                                          !job->plan->traffic || job_stream_needs_worker(job));
    }
    return job->plan && !job->needs_worker;
}

static void enqueue(struct queue *queue, struct job *job, uint64_t now_ns) {
    queue_wake(queue);
    if (job_check_wanted(job, now_ns, &job->error) < 0) {
        DL_APPEND(queue->scheduler.submitter.ended, job);
        return;
    }
    queue->review_ns = MIN(queue->review_ns, job_due_ns(job));
    if (queue_find_plan(queue, job)) {
        scheduler_set_time(&queue->scheduler, now_ns);
        scheduler_add(&queue->scheduler, job);
    } else {
        DL_APPEND(queue->worker_jobs.waiting, job);
        queue->worker_jobs.may_start = true;
    }
}

void job_submit(struct job *job) {
    runtime_begin_activity(job->planner->runtime);
    job->submitted_ns = clock_ns();
    enqueue(job->queue, job, job->submitted_ns);
}

static void complete(struct queue *queue, struct job *job) {
    if (job->error.code == ERROR_NONE) {
        queue->completed++;
        queue->last_gpu_ns = job->gpu_ns;
    } else {
        queue->failed++;
    }
    runtime_end_activity(queue->planner->runtime);
    job->done(job);
}

static void retry(struct queue *queue, struct job *job) {
    results_discard(job);
    cached_plan_free(TAKE(job->plan));
    job->runs_again = false;
    job->error.code = ERROR_NONE;
    job->batch_size = 0;
    job->started_ns = 0;
    enqueue(queue, job, clock_ns());
}

static void complete_or_retry(struct queue *queue, struct job *job) {
    /* A worker can wait for memory to be freed. */
    if (job->error.code == ERROR_NO_DEVICE_MEMORY && !job->runs_again)
        job->runs_again = job->needs_worker = true;
    if (job->runs_again)
        retry(queue, job);
    else
        complete(queue, job);
}

static void run_on_worker(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, task);
    struct error err;

    if (worker_run_job(job, &err) < 0 && !job->assignment.is_abandoned)
        job->error = err;
    results_unmap(job);
}

static void back_from_worker(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, task);
    struct queue *queue = job->queue;

    worker_jobs_note_end(&queue->worker_jobs, job);
    if (job->assignment.is_freed)
        job_free(job);
    else if (job->assignment.gives_way || (job->runs_again && !job->assignment.is_abandoned))
        retry(queue, job);
    else if (!job->assignment.is_abandoned)
        complete(queue, job);
}

static void start_workers(struct queue *queue) {
    uint64_t generation = plan_cache_generation(queue->planner->cache);
    struct worker_jobs *jobs = &queue->worker_jobs;
    struct job *job;
    struct job *next;

    if (queue->plans_generation != generation) {
        queue->plans_generation = generation;
        DL_FOREACH_SAFE (jobs->waiting, job, next) {
            if (!queue_find_plan(queue, job))
                continue;
            DL_DELETE(jobs->waiting, job);
            scheduler_add(&queue->scheduler, job);
        }
    }
    while ((job = worker_jobs_take(jobs))) {
        job->started_ns = clock_ns();
        queue->review_ns = MIN(queue->review_ns, job_cutoff_ns(job));
        job->task = (struct task){run_on_worker, back_from_worker};
        runtime_offload(queue->planner->runtime, LANE_JOBS, &job->task);
    }
}

static void take_submission_of_worker(struct task *task) {
    struct submission *submission = CONTAINER_OF(task, struct submission, task);
    struct queue *queue = submission->jobs->queue;

    scheduler_set_time(&queue->scheduler, clock_ns());
    scheduler_add_submission(&queue->scheduler, submission);
}

static int run_in_turn(struct job *job, struct plan_instance *instance, struct error *err) {
    struct submission *submission = submission_begin(job);
    sem_t ended;

    sem_init(&ended, 0, 0);
    job->instance = instance;
    submission_add(submission, job, instance->plan->expected_ns, 0);
    submission->worker = &ended;
    submission->task.done = take_submission_of_worker;
    runtime_post(job->planner->runtime, &submission->task);
    while (sem_wait(&ended) < 0)
        continue;
    sem_destroy(&ended);
    submission->worker = NULL;
    job->instance = NULL;

    if (job->error.code == ERROR_NONE)
        return 0;
    *err = job->error;
    job->error.code = ERROR_NONE;
    instance_abandon(instance, err);
    return -1;
}

/* The turns of a loop are many and short, so they skip the event loop while no other job is open.
 */
int queue_run_instance(struct job *job, struct plan_instance *instance, struct error *err) {
    bool is_short = gpu_executable_slice(instance->plan->executable, 0, true).is_last;

    worker_note_start(job);
    if (is_short && runtime_activity(job->planner->runtime).open == 1 &&
        !job->queue->scheduler.submitter.shares.is_paused)
        return gpu_submit(instance->gpu, err);
    return run_in_turn(job, instance, err);
}

/* A job that ends here may end or release any other, so the search then starts anew. */
static void review_watched(struct queue *queue, uint64_t now_ns) {
    struct error reason;

    for (struct job *job = queue->watched; job;) {
        if (job_check_wanted(job, now_ns, &reason) == 0) {
            queue->review_ns = MIN(queue->review_ns, job_due_ns(job));
            job = job->next;
            continue;
        }
        queue_unwatch(job);
        operation_withdraw(&job->operation, &reason);
        job = queue->watched;
    }
}

static void review(struct queue *queue, uint64_t now_ns) {
    queue->review_ns = scheduler_review(&queue->scheduler);
    review_watched(queue, now_ns);

    uint64_t due_ns =
        worker_jobs_review(&queue->worker_jobs, now_ns, &queue->scheduler.submitter.ended);
    queue->review_ns = MIN(queue->review_ns, due_ns);
    queue_wake(queue);
}

static void decide(struct queue *queue) {
    struct submitter *submitter = &queue->scheduler.submitter;

    if (!submitter->has_news && queue->review_ns == NO_DEADLINE)
        return;
    uint64_t now_ns = clock_ns();
    scheduler_set_time(&queue->scheduler, now_ns);
    if (now_ns >= queue->review_ns)
        review(queue, now_ns);
    if (!submitter->has_news)
        return;
    submitter->has_news = false;
    start_workers(queue);
    scheduler_dispatch(&queue->scheduler);
}

uint64_t queue_step(struct queue *queue) {
    struct submitter *submitter = &queue->scheduler.submitter;

    decide(queue);
    bool polls = submitter_poll(submitter);
    /* The GPU gets its next slices first, since answering a batch takes long enough to idle it. */
    if (submitter->has_news)
        decide(queue);
    while (submitter->ended) {
        struct job *job = submitter->ended;
        DL_DELETE(submitter->ended, job);
        complete_or_retry(queue, job);
    }
    /* Likewise for a generation's next step, before its tokens are written to the clients. */
    if (submitter->has_news)
        decide(queue);
    return polls || submitter->has_news || submitter->ended ? 0 : queue->review_ns;
}

void queue_stats(struct queue *queue, struct queue_stats *ret) {
    const struct submitter *submitter = &queue->scheduler.submitter;
    /* First, so that it is never the greater. */
    uint64_t ended_slices = submitter->ended_slices;

    *ret = (struct queue_stats){
        .completed = queue->completed,
        .failed = queue->failed,
        .polled = submitter->polled_jobs,
        .on_gpu_thread = submitter->watched_jobs,
        .on_workers = queue->worker_jobs.started,
        .submissions = submitter->submissions,
        .slices = submitter->slices,
        .ended_slices = ended_slices,
        .batches = queue->scheduler.batches,
        .batched = queue->scheduler.batched_jobs,
        .last_gpu_ns = queue->last_gpu_ns,
        .batches_preparing = queue->scheduler.batching.preparing,
        .batches_refused = queue->scheduler.batching.refused,
    };
}

void queue_forget(const struct client_queue *source) {
    for (int priority = 0; priority < PRIORITIES; priority++)
        shares_forget(&source->queue->scheduler.submitter.shares, &source->shares[priority]);
}
