/* The engine's settings. vkinferd.conf(5) describes them. */
#pragma once

#include "gpu/gpu.h"
#include "plan/choices.h"
#include "runtime/users.h"

/* In a field that allows it: the value follows from the device. */
#define ENGINE_AUTO UINT32_MAX

/* The atomic fields may change while the engine runs. */
struct engine_config {
    struct gpu_config gpu;
    const char *state_directory; /* NULL: nothing is kept */
    bool no_fusion;
    const char *print_after;        /* see struct compile_options */
    uint32_t selftest;              /* whether a new device is vetted; or ENGINE_AUTO */
    uint32_t recovery_seconds;      /* that a lost device gets to come back */
    uint32_t gpu_search_seconds;    /* until a software device first looks for a GPU; 0: never */
    struct user_limits user_limits; /* 0 for device memory: automatic */

    _Atomic uint32_t effort;   /* of tuning in the background: an enum effort, or ENGINE_AUTO */
    _Atomic uint32_t hot_jobs; /* after which a plan is baked and tuned */
    _Atomic uint32_t bakes;    /* whether hot plans get pipelines of their own; or ENGINE_AUTO */
    _Atomic uint32_t
        rehearsals; /* other sizes that a model's pipelines are compiled for; or ENGINE_AUTO */

    _Atomic uint32_t idle_models,
        idle_model_seconds; /* that stay loaded with no client; and no job */
    _Atomic uint64_t
        budget_bytes; /* past which models are evicted; 0: only the driver's budget counts */
    _Atomic uint32_t plans;
    _Atomic uint64_t
        plan_bytes; /* of all plans and their instances, arenas and weights aside; 0: automatic */
    _Atomic uint64_t model_plan_bytes; /* the same for one model, but for those that it is using */
    _Atomic uint32_t instances;        /* runs of one plan at a time */
    _Atomic uint64_t instance_bytes;   /* of their arenas; past it, a plan gets two runs */
    _Atomic uint32_t spin_us;    /* jobs up to this long are polled, not slept on; or ENGINE_AUTO */
    uint32_t workers;            /* for each class of job and priority: see worker_jobs.h */
    _Atomic uint32_t batch_rows; /* along the first axis of a batch's first input */
    _Atomic uint64_t batch_bytes; /* of a batch's activations, inputs and outputs */

    _Atomic uint32_t queued_jobs;  /* of all clients, running ones included */
    _Atomic uint32_t job_seconds;  /* from a job's start */
    _Atomic uint32_t dispatch_ms;  /* by estimate; or ENGINE_AUTO */
    _Atomic uint64_t model_bytes;  /* of a model's files together */
    _Atomic uint64_t buffer_bytes; /* that one client may register */
    _Atomic uint64_t result_bytes; /* that one job may return outside the client's buffers */
    _Atomic uint32_t loop_turns;   /* of all the Loop and Scan nodes of one job */
};

/* Gives what is automatic its value for the device. */
void config_settle(struct engine_config *config, const struct gpu_device *device);
