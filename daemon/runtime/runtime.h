/* What every layer of the engine stands on: the settings, the device, the users and the threads.
 *
 * An event loop drives the engine. Throughout its layers, a function is for that thread and never
 * blocks, unless its header says otherwise. A "worker" is a task given to runtime_offload(). What
 * is declared here is for any thread, unless noted. */
#pragma once

#include "runtime/config.h"
#include "runtime/workers.h"

/* In the place of a time by clock_ns(). */
#define NO_DEADLINE UINT64_MAX

struct runtime;

/* Takes `gpu`, even on failure. The strings in `config` must outlive the result. */
int runtime_new(const struct engine_config *config, struct gpu *gpu, struct runtime **ret,
                struct error *err);
/* Runs the tasks that are left, and ends the threads. Blocks. */
void runtime_end_workers(struct runtime *runtime);
void runtime_free(struct runtime *runtime);

/* With nothing left automatic. */
const struct engine_config *runtime_config(const struct runtime *runtime);
/* Event loop. Takes over those fields of `config` that `copy` stores, which must be atomic. */
typedef void config_copier(const struct engine_config *source, struct engine_config *target);
void runtime_reconfigure(struct runtime *runtime, const struct engine_config *config,
                         config_copier *copy);

struct users *runtime_users(const struct runtime *runtime);
struct gpu *runtime_gpu(const struct runtime *runtime);
/* Event loop, while no job or task runs. Takes `gpu`, and gives the caller the old one. */
struct gpu *runtime_replace_gpu(struct runtime *runtime, struct gpu *gpu);
/* Worker. A failure is only logged. */
void runtime_save_pipelines(struct runtime *runtime);

enum lane {
    LANE_REQUESTS,
    LANE_JOBS,
    LANE_OPERATIONS, /* fills, copies and handovers, which must not wait for compilations */
    LANE_GPU,        /* waits for the GPU, copies, and makes instances; it never compiles */
    LANE_BATCHES,
    LANE_STORE, /* one thread: changes to the stored models, and their warming */
    LANE_RECOVERY,
    LANE_BAKING,
    LANE_TUNING,
    LANE_SELFTEST,
    LANE_LOOKAHEAD,  /* the plans that a client is about to need */
    LANE_REHEARSALS, /* the lanes before it may give it work */
    /* One thread, so a task sees all memory that was released before it as freed. All the other
     * lanes may give it work. */
    LANE_MEMORY,
    LANES
};

void runtime_offload(struct runtime *runtime, enum lane lane, struct task *task);
/* Only the task's `done` is called. */
void runtime_post(struct runtime *runtime, struct task *task);
struct mailbox *runtime_mailbox(const struct runtime *runtime);

/* Around work for a client that uses the GPU. It is how the tuner knows when the GPU is idle. */
void runtime_begin_activity(struct runtime *runtime);
void runtime_end_activity(struct runtime *runtime);

struct activity {
    uint32_t open;
    uint64_t begun, last_end_ns;
};
struct activity runtime_activity(const struct runtime *runtime);

/* Cancels all tuning and prefetching, for good. */
void runtime_stop_background_work(struct runtime *runtime);
bool runtime_is_stopping(const struct runtime *runtime);
/* While the device is being replaced, no new work may start. */
void runtime_set_paused(struct runtime *runtime, bool paused);
bool runtime_is_paused(const struct runtime *runtime);

static inline bool runtime_allows_background_work(const struct runtime *runtime) {
    return !runtime_is_stopping(runtime) && !runtime_is_paused(runtime);
}

/* A fresh one for each run of a plan. */
uint64_t runtime_next_seed(struct runtime *runtime);

/* Whatever holds objects of the device between jobs, outside a cached plan. Both functions are
 * called on the event loop, while no job or task runs, and may block. */
struct resident {
    /* Frees all that it holds of the old device. */
    void (*evacuate)(struct resident *resident);
    /* Optional. Makes what it can again, on the new one. After a failure it stays evacuated. */
    int (*restore)(struct resident *resident, struct error *err);
    struct resident *prev, *next;
};

/* Event loop. The second does nothing for a zeroed one that was never added. */
void runtime_add_resident(struct runtime *runtime, struct resident *resident);
void runtime_remove_resident(struct runtime *runtime, struct resident *resident);
/* Event loop. After runtime_replace_gpu(), which has evacuated them. */
void runtime_restore_residents(struct runtime *runtime);
