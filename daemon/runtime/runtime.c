#include "runtime/runtime.h"

#include <sodium.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/parallel.h"

enum {
    POOL_THREADS_MAX = 64,
    LOOKAHEAD_THREADS_MAX = 8,
    /* For each of `workers`: sched/worker_jobs.c has a quota for each class and priority. */
    JOB_THREADS = 4 * PRIORITIES,
    SPARE_JOB_THREADS = 1024, /* for the users who would otherwise have none */
};

struct runtime {
    struct engine_config config;
    struct engine_config given; /* with what is automatic, for the next device */
    struct gpu *gpu;
    struct users *users;
    struct resident *residents;

    struct mailbox *mailbox;
    struct workers *lanes[LANES];

    atomic_uint open_activities;
    _Atomic uint64_t begun_activities, last_activity_ns;
    atomic_bool is_stopping, is_paused;
    _Atomic uint64_t seed;
};

static void settle_config(struct runtime *runtime) {
    runtime->config = runtime->given;
    config_settle(&runtime->config, gpu_device(runtime->gpu));
    gpu_set_dispatch_ms(runtime->gpu, runtime->config.dispatch_ms);
}

static int start_lanes(struct runtime *runtime, struct error *err) {
    const struct {
        const char *name;
        uint32_t threads;
    } lanes[LANES] = {
        [LANE_REQUESTS] = {"requests", POOL_THREADS_MAX},
        [LANE_JOBS] = {"jobs", runtime->config.workers * JOB_THREADS + SPARE_JOB_THREADS},
        [LANE_OPERATIONS] = {"operations", POOL_THREADS_MAX},
        [LANE_GPU] = {"gpu", POOL_THREADS_MAX},
        [LANE_BATCHES] = {"batches", 2},
        [LANE_STORE] = {"store", 1},
        [LANE_RECOVERY] = {"recovery", 1},
        [LANE_BAKING] = {"baking", 1},
        [LANE_TUNING] = {"tuning", 1},
        [LANE_SELFTEST] = {"selftest", 1},
        [LANE_LOOKAHEAD] = {"lookahead", MIN(MAX(parallel_cores() / 2, 1), LOOKAHEAD_THREADS_MAX)},
        [LANE_REHEARSALS] = {"rehearsals", 1},
        [LANE_MEMORY] = {"memory", 1},
    };

    for (int lane = 0; lane < LANES; lane++)
        if (workers_new(lanes[lane].name, lanes[lane].threads, runtime->mailbox,
                        &runtime->lanes[lane], err) < 0)
            return -1;
    return 0;
}

DEFINE_AUTO(runtime)

int runtime_new(const struct engine_config *config, struct gpu *gpu, struct runtime **ret,
                struct error *err) {
    AUTO(runtime) *runtime = calloc(1, sizeof *runtime);

    if (!runtime) {
        gpu_free(gpu);
        return error_no_memory(err);
    }
    runtime->given = *config;
    runtime->gpu = gpu;
    settle_config(runtime);
    if (sodium_init() < 0)
        return error_set(err, ERROR_INTERNAL, "cannot initialise libsodium");
    runtime->seed = (uint64_t)randombytes_random() << 32 | randombytes_random();
    if (users_new(&runtime->config.user_limits, &runtime->users, err) < 0 ||
        mailbox_new(&runtime->mailbox, err) < 0 || start_lanes(runtime, err) < 0)
        return -1;
    *ret = TAKE(runtime);
    return 0;
}

void runtime_end_workers(struct runtime *runtime) {
    runtime_stop_background_work(runtime);
    for (int lane = 0; lane < LANES; lane++) {
        workers_free(runtime->lanes[lane]);
        runtime->lanes[lane] = NULL;
    }
}

void runtime_free(struct runtime *runtime) {
    if (!runtime)
        return;
    runtime_end_workers(runtime);
    mailbox_free(runtime->mailbox);
    gpu_free(runtime->gpu);
    users_free(runtime->users);
    free(runtime);
}

const struct engine_config *runtime_config(const struct runtime *runtime) {
    return &runtime->config;
}

void runtime_reconfigure(struct runtime *runtime, const struct engine_config *config,
                         config_copier *copy) {
    copy(config, &runtime->given);

    struct engine_config settled = runtime->given;
    config_settle(&settled, gpu_device(runtime->gpu));
    copy(&settled, &runtime->config);
    gpu_set_dispatch_ms(runtime->gpu, runtime->config.dispatch_ms);
}

struct users *runtime_users(const struct runtime *runtime) {
    return runtime->users;
}

struct gpu *runtime_gpu(const struct runtime *runtime) {
    return runtime->gpu;
}

struct gpu *runtime_replace_gpu(struct runtime *runtime, struct gpu *gpu) {
    struct gpu *old = runtime->gpu;
    struct resident *resident;

    DL_FOREACH (runtime->residents, resident)
        resident->evacuate(resident);
    runtime->gpu = gpu;
    settle_config(runtime);
    return old;
}

void runtime_save_pipelines(struct runtime *runtime) {
    struct error err;

    if (gpu_save_pipelines(runtime->gpu, &err) < 0)
        log_warning("cannot save the pipeline cache: %s", err.text);
}

void runtime_offload(struct runtime *runtime, enum lane lane, struct task *task) {
    workers_submit(runtime->lanes[lane], task);
}

void runtime_post(struct runtime *runtime, struct task *task) {
    mailbox_post(runtime->mailbox, task);
}

struct mailbox *runtime_mailbox(const struct runtime *runtime) {
    return runtime->mailbox;
}

void runtime_begin_activity(struct runtime *runtime) {
    runtime->open_activities++;
    runtime->begun_activities++;
}

void runtime_end_activity(struct runtime *runtime) {
    runtime->last_activity_ns = clock_ns();
    runtime->open_activities--;
}

/* In this order, an activity that begins or ends meanwhile shows in a later field. */
struct activity runtime_activity(const struct runtime *runtime) {
    struct activity activity = {.begun = runtime->begun_activities};

    activity.open = runtime->open_activities;
    activity.last_end_ns = runtime->last_activity_ns;
    return activity;
}

void runtime_stop_background_work(struct runtime *runtime) {
    runtime->is_stopping = true;
}

bool runtime_is_stopping(const struct runtime *runtime) {
    return runtime->is_stopping;
}

void runtime_set_paused(struct runtime *runtime, bool paused) {
    runtime->is_paused = paused;
}

bool runtime_is_paused(const struct runtime *runtime) {
    return runtime->is_paused;
}

/* SplitMix64. */
uint64_t runtime_next_seed(struct runtime *runtime) {
    uint64_t bits = atomic_fetch_add(&runtime->seed, UINT64_C(0x9e3779b97f4a7c15));

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

void runtime_add_resident(struct runtime *runtime, struct resident *resident) {
    DL_APPEND(runtime->residents, resident);
}

void runtime_remove_resident(struct runtime *runtime, struct resident *resident) {
    if (!resident->prev)
        return;
    DL_DELETE(runtime->residents, resident);
    resident->prev = NULL;
}

void runtime_restore_residents(struct runtime *runtime) {
    struct resident *resident;
    struct error err;

    DL_FOREACH (runtime->residents, resident)
        if (resident->restore && resident->restore(resident, &err) < 0)
            log_warning("an object did not move to the new device: %s", err.text);
}
