#include "engine/flight.h"

#include <utlist.h>

#include "base/clock.h"
#include "engine/cached_plan.h"
#include "engine/results.h"

/* While the thread waits for one flight, it is this late at most in seeing to the others. */
#define WAIT_SLICE_NS (250 * NS_PER_US)

struct gpu_thread {
    struct mailbox *mailbox;
    pthread_t id;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct flight *inbox;
    bool stopping;
};

static bool has_failed(const struct job *job) {
    return job->error.code != ERROR_NONE;
}

void flight_start(struct flight *flight) {
    struct gpu_instance *instances[GPU_SUBMIT_MAX];
    size_t count = 0;
    struct error err;
    struct job *job;

    flight->started = true;
    DL_FOREACH (flight->jobs, job) {
        if (results_place(job, job->plan->plan, &err) < 0 ||
            slot_bind(job->slot, job->input_tensors, job->output_tensors, &err) < 0)
            job->error = err;
        else
            instances[count++] = job->slot->instance;
    }
    if (count == 0 || gpu_submit(instances, count, &err) >= 0)
        return;
    DL_FOREACH (flight->jobs, job)
        if (!has_failed(job))
            job->error = err;
}

bool flight_wait(struct flight *flight, uint64_t timeout_ns) {
    bool ended = true;
    struct job *job;

    DL_FOREACH (flight->jobs, job)
        if (!has_failed(job) && !gpu_instance_wait(job->slot->instance, ended ? timeout_ns : 0))
            ended = false;
    return ended;
}

void flight_finish(struct flight *flight) {
    struct error err;
    struct job *job;

    DL_FOREACH (flight->jobs, job)
        if (!has_failed(job) && slot_finish(job->slot, &job->gpu_ns, &err) < 0)
            job->error = err;
    /* Only now: the instances of a submission must stay with one thread until all have ended. */
    DL_FOREACH (flight->jobs, job) {
        slot_return(TAKE(job->slot));
        results_unmap(job);
    }
}

/* Moves the inbox to `flights`. Sleeps while there is nothing to do; false when it is time to end.
 */
static bool collect(struct gpu_thread *thread, struct flight **flights) {
    pthread_mutex_lock(&thread->lock);
    while (!*flights && !thread->inbox && !thread->stopping)
        pthread_cond_wait(&thread->wake, &thread->lock);
    DL_CONCAT(*flights, thread->inbox);
    thread->inbox = NULL;
    pthread_mutex_unlock(&thread->lock);
    return *flights;
}

static void *tend_flights(void *context) {
    struct gpu_thread *thread = context;
    struct flight *flights = NULL;
    struct flight *flight;
    struct flight *next;

    pthread_setname_np(pthread_self(), "gpu");
    while (collect(thread, &flights)) {
        DL_FOREACH (flights, flight)
            if (!flight->started)
                flight_start(flight);

        uint64_t timeout_ns = WAIT_SLICE_NS;
        DL_FOREACH_SAFE (flights, flight, next) {
            if (flight_wait(flight, timeout_ns)) {
                DL_DELETE(flights, flight);
                flight_finish(flight);
                mailbox_post(thread->mailbox, &flight->jobs->task);
            }
            timeout_ns = 0;
        }
    }
    return NULL;
}

int gpu_thread_new(struct mailbox *mailbox, struct gpu_thread **ret, struct error *err) {
    AUTO_FREE struct gpu_thread *thread = malloc(sizeof *thread);

    if (!thread)
        return error_no_memory(err);
    *thread = (struct gpu_thread){
        .mailbox = mailbox,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    if (pthread_create(&thread->id, NULL, tend_flights, thread) != 0)
        return error_set(err, ERROR_NO_MEMORY, "cannot start the GPU thread");
    *ret = TAKE(thread);
    return 0;
}

void gpu_thread_free(struct gpu_thread *thread) {
    if (!thread)
        return;
    pthread_mutex_lock(&thread->lock);
    thread->stopping = true;
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&thread->lock);
    pthread_join(thread->id, NULL);
    free(thread);
}

void gpu_thread_take(struct gpu_thread *thread, struct flight *flight) {
    pthread_mutex_lock(&thread->lock);
    DL_APPEND(thread->inbox, flight);
    pthread_mutex_unlock(&thread->lock);
    pthread_cond_signal(&thread->wake);
}
