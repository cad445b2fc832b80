#include "engine/queue.h"

#include <utlist.h>

#include "base/clock.h"
#include "engine/flight.h"
#include "engine/plan_cache.h"
#include "engine/results.h"
#include "engine/segments.h"
#include "engine/state.h"

enum {
    /* So that one client's compilations and endless loops cannot take all the workers. */
    CLIENT_WORKER_JOBS_MAX = 2,
    /* What the event loop may copy for one job: about 50 us. */
    POLLED_COPY_BYTES_MAX = 1 << 20,
    PLANS_REMEMBERED_FULL = 8,
};

/* Jobs share a submission up to this much GPU time. Longer ones overlap better apart. */
#define FLIGHT_NS (200 * NS_PER_US)
/* How long the loop stays awake after a polled job, for the request that tends to follow it. */
#define LINGER_NS (100 * NS_PER_US)

struct queue {
    struct engine *engine;
    struct gpu_thread *gpu_thread;
    uint64_t spin_ns;

    struct job *waiting;
    bool may_start;
    struct flight *polled;
    uint64_t awake_until_ns;

    _Atomic uint64_t completed, failed, polled_jobs, gpu_thread_jobs, worker_jobs, flights;
    _Atomic uint64_t last_gpu_ns;
};

/* A flight that is still taking jobs. */
struct boarding {
    struct flight *flight;
    size_t count;
    bool polled;
};

/* One pass over the waiting jobs. */
struct pass {
    struct boarding polled, handed_over;
    const struct cached_plan *full[PLANS_REMEMBERED_FULL]; /* saves asking each for every job */
    size_t full_count;
};

int queue_new(struct engine *engine, struct queue **ret, struct error *err) {
    AUTO_FREE struct queue *queue = calloc(1, sizeof *queue);

    if (!queue)
        return error_no_memory(err);
    queue->engine = engine;
    queue->spin_ns = engine->config.spin_us * NS_PER_US;
    if (gpu_thread_new(engine->mailbox, &queue->gpu_thread, err) < 0)
        return -1;
    *ret = TAKE(queue);
    return 0;
}

void queue_free(struct queue *queue) {
    if (!queue)
        return;
    gpu_thread_free(queue->gpu_thread);
    free(queue);
}

void queue_wake(struct queue *queue) {
    queue->may_start = true;
}

void job_submit(struct job *job) {
    struct queue *queue = job->engine->queue;

    engine_begin_activity(job->engine);
    DL_APPEND(queue->waiting, job);
    queue_wake(queue);
}

static void complete(struct queue *queue, struct job *job) {
    if (job->error.code == ERROR_NONE) {
        queue->completed++;
        queue->last_gpu_ns = job->gpu_ns;
    } else {
        queue->failed++;
    }
    engine_end_activity(queue->engine);
    job->done(job);
}

static void run_on_worker(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, task);
    struct error err;

    if (segments_run_job(job, &err) < 0)
        job->error = err;
    results_unmap(job);
}

static void back_from_worker(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, task);

    job->client->worker_jobs--;
    complete(job->engine->queue, job);
}

static void land(struct queue *queue, struct flight *flight) {
    struct job *next = flight->jobs;

    while (next) {
        struct job *job = next;
        next = job->next;
        if (job->error.code != ERROR_NO_DEVICE_MEMORY) {
            complete(queue, job);
            continue;
        }
        /* A worker can wait for memory to be freed. */
        results_discard(job);
        job->error.code = ERROR_NONE;
        job->needs_worker = true;
        DL_PREPEND(queue->waiting, job);
    }
    queue_wake(queue);
}

static void back_from_gpu_thread(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, task);

    land(job->engine->queue, &job->flight);
}

static void hand_over(struct queue *queue, struct flight *flight) {
    flight->jobs->task = (struct task){.done = back_from_gpu_thread};
    gpu_thread_take(queue->gpu_thread, flight);
}

static void depart(struct queue *queue, struct boarding *boarding) {
    struct flight *flight = TAKE(boarding->flight);

    if (!flight)
        return;
    queue->flights++;
    if (boarding->polled) {
        flight_start(flight);
        flight->deadline_ns = clock_ns() + flight->expected_ns + queue->spin_ns;
        DL_APPEND(queue->polled, flight);
        queue->polled_jobs += boarding->count;
    } else {
        hand_over(queue, flight);
        queue->gpu_thread_jobs += boarding->count;
    }
    boarding->count = 0;
}

static void board(struct queue *queue, struct boarding *boarding, struct job *job) {
    uint64_t expected_ns = job->plan->expected_ns;

    if (boarding->flight && boarding->flight->expected_ns + expected_ns > FLIGHT_NS)
        depart(queue, boarding);
    if (!boarding->flight) {
        job->flight = (struct flight){0};
        boarding->flight = &job->flight;
    }
    DL_APPEND(boarding->flight->jobs, job);
    boarding->flight->expected_ns += expected_ns;
    if (++boarding->count == GPU_SUBMIT_MAX || boarding->flight->expected_ns >= FLIGHT_NS)
        depart(queue, boarding);
}

/* How a job uses its client's memory. */
struct footprint {
    uint64_t binding; /* equal for jobs whose tensors lie in the same places */
    uint64_t copied_bytes;
};

static void add_tensor(struct footprint *footprint, const struct buffer *buffer, uint64_t offset,
                       const struct port *port) {
    footprint->binding = (footprint->binding + (uintptr_t)buffer) * 31 + offset;
    if (!buffer || gpu_buffer_is_staged(buffer->memory))
        footprint->copied_bytes += plan_port_bytes(port);
}

static struct footprint measure(const struct job *job) {
    const struct plan *plan = job->plan->plan;
    struct footprint footprint = {0};

    for (size_t i = 0; i < job->input_count; i++)
        add_tensor(&footprint, job->input_buffers[i], job->input_tensors[i].offset,
                   &plan->inputs.items[i]);
    for (size_t i = 0; i < job->output_count; i++) {
        const struct job_output *output = &job->outputs[i];
        const struct port *port = &plan->outputs.items[output->index];
        bool fits = plan_port_bytes(port) <= output->spec.capacity;
        add_tensor(&footprint, fits ? output->spec.buffer : NULL, output->spec.offset, port);
    }
    return footprint;
}

static void look_up_plan(struct queue *queue, struct job *job) {
    uint64_t generation = plan_cache_generation(queue->engine->plans);

    if (job->plan || job->looked_up == generation)
        return;
    struct plan_request request = job_plan_request(job);
    job->looked_up = generation;
    job->plan = plan_cache_find(queue->engine->plans, &request);
    if (job->plan && job->plan->end != SEGMENT_FINISHED)
        job->needs_worker = true;
}

static bool is_known_full(const struct pass *pass, const struct cached_plan *plan) {
    for (size_t i = 0; i < pass->full_count; i++)
        if (pass->full[i] == plan)
            return true;
    return false;
}

static void try_worker(struct queue *queue, struct job *job) {
    if (job->client->worker_jobs >= CLIENT_WORKER_JOBS_MAX)
        return;
    DL_DELETE(queue->waiting, job);
    job->client->worker_jobs++;
    queue->worker_jobs++;
    job->task = (struct task){run_on_worker, back_from_worker};
    engine_offload(queue->engine, LANE_JOBS, &job->task);
}

static void try_slot(struct queue *queue, struct pass *pass, struct job *job) {
    if (is_known_full(pass, job->plan))
        return;

    struct footprint footprint = measure(job);
    bool can_grow;
    job->slot = slot_try_take(job->plan, footprint.binding, &can_grow);
    if (job->slot) {
        bool polled = job->plan->expected_ns < queue->spin_ns &&
                      footprint.copied_bytes <= POLLED_COPY_BYTES_MAX;
        DL_DELETE(queue->waiting, job);
        board(queue, polled ? &pass->polled : &pass->handed_over, job);
    } else if (can_grow) {
        try_worker(queue, job);
    } else if (pass->full_count < PLANS_REMEMBERED_FULL) {
        pass->full[pass->full_count++] = job->plan;
    }
}

static void start_jobs(struct queue *queue) {
    struct pass pass = {.polled.polled = true};
    struct job *job;
    struct job *next;

    queue->may_start = false;
    DL_FOREACH_SAFE (queue->waiting, job, next) {
        if (atomic_load(&job->client->gone)) {
            DL_DELETE(queue->waiting, job);
            error_format(&job->error, ERROR_CANCELLED, "the client is gone");
            complete(queue, job);
            continue;
        }
        look_up_plan(queue, job);
        if (job->plan && !job->needs_worker)
            try_slot(queue, &pass, job);
        else
            try_worker(queue, job);
    }
    depart(queue, &pass.handed_over);
    depart(queue, &pass.polled);
}

static void poll_flights(struct queue *queue) {
    struct flight *flight;
    struct flight *next;

    DL_FOREACH_SAFE (queue->polled, flight, next) {
        if (flight_wait(flight, 0)) {
            DL_DELETE(queue->polled, flight);
            flight_finish(flight);
            land(queue, flight);
            queue->awake_until_ns = clock_ns() + MIN(LINGER_NS, queue->spin_ns);
        } else if (clock_ns() > flight->deadline_ns) {
            DL_DELETE(queue->polled, flight);
            hand_over(queue, flight);
        }
    }
}

bool queue_step(struct queue *queue) {
    if (queue->may_start)
        start_jobs(queue);
    poll_flights(queue);
    return queue->may_start || queue->polled || clock_ns() < queue->awake_until_ns;
}

void queue_stats(struct queue *queue, struct queue_stats *ret) {
    *ret = (struct queue_stats){
        .completed = queue->completed,
        .failed = queue->failed,
        .polled = queue->polled_jobs,
        .on_gpu_thread = queue->gpu_thread_jobs,
        .on_workers = queue->worker_jobs,
        .flights = queue->flights,
        .last_gpu_ns = queue->last_gpu_ns,
    };
}
