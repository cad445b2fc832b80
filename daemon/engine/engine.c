#include "engine/engine.h"

#include <malloc.h>
#include <sodium.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/plan_cache.h"
#include "engine/queue.h"
#include "engine/state.h"
#include "engine/tuning.h"
#include "store/size_store.h"
#include "tune/tuner.h"

enum {
    REQUEST_THREADS_MAX = 64,
    GPU_THREADS_MAX = 64,
    HARDWARE_SPIN_US = 2000,
    HARDWARE_DISPATCH_MS = 2000,
    SOFTWARE_DISPATCH_MS = 120000,
    HARDWARE_REHEARSALS = 60,
    GC_OLD_PLANS = 34,
    GC_ALL_PLANS = 67,
    GC_MODELS = 100,
};

#define SOFTWARE_PLAN_BYTES GIB

/* A software device shares the CPU with us: spinning would slow its jobs, and tuning everything. */
void engine_settle_config(struct engine *engine) {
    const struct gpu_device *device = gpu_device(engine->gpu);
    struct engine_config *config = &engine->config;

    *config = engine->given;
    if (config->effort == ENGINE_AUTO)
        config->effort = device->software ? EFFORT_OFF : EFFORT_WIDE;
    if (config->rehearsals == ENGINE_AUTO)
        config->rehearsals = device->software ? 0 : HARDWARE_REHEARSALS;
    if (config->spin_us == ENGINE_AUTO)
        config->spin_us = device->software ? 0 : HARDWARE_SPIN_US;
    if (config->dispatch_ms == ENGINE_AUTO)
        config->dispatch_ms = device->software ? SOFTWARE_DISPATCH_MS : HARDWARE_DISPATCH_MS;
    if (config->plan_bytes == 0)
        config->plan_bytes = device->software ? SOFTWARE_PLAN_BYTES : device->memory_bytes / 4;
    if (config->user_limits.most[RESOURCE_DEVICE_BYTES] == 0)
        config->user_limits.most[RESOURCE_DEVICE_BYTES] = device->memory_bytes / 4 * 3;
}

static int start_lanes(struct engine *engine, struct error *err) {
    const struct {
        const char *name;
        uint32_t threads;
    } lanes[LANES] = {
        [LANE_REQUESTS] = {"requests", REQUEST_THREADS_MAX},
        [LANE_JOBS] = {"jobs", engine->config.workers},
        [LANE_GPU] = {"gpu", GPU_THREADS_MAX},
        [LANE_BATCHES] = {"batches", 2},
        [LANE_MEMORY] = {"memory", 1},
        [LANE_RECOVERY] = {"recovery", 1},
        [LANE_TUNING] = {"tuning", 1},
        [LANE_REHEARSALS] = {"rehearsals", 1},
    };

    for (int lane = 0; lane < LANES; lane++)
        if (workers_new(lanes[lane].name, lanes[lane].threads, engine->mailbox,
                        &engine->lanes[lane], err) < 0)
            return -1;
    return 0;
}

int engine_new(const struct engine_config *config, struct engine **ret, struct error *err) {
    AUTO(engine) *engine = calloc(1, sizeof *engine);

    if (!engine)
        return error_no_memory(err);
    if (sodium_init() < 0)
        return error_set(err, ERROR_INTERNAL, "cannot initialise libsodium");
    engine->given = *config;
    engine->given.gpu.cache_directory = config->state_directory;
    engine->expiry.due_ns = ENGINE_NO_DEADLINE;
    engine->seed = (uint64_t)randombytes_random() << 32 | randombytes_random();

    if (gpu_new(&engine->given.gpu, &engine->gpu, err) < 0)
        return -1;
    engine_settle_config(engine);
    recovery_init(engine);
    if (users_new(&engine->config.user_limits, &engine->users, err) < 0 ||
        size_store_new(config->state_directory, &engine->sizes, err) < 0 ||
        tuning_store_open(config->state_directory, &engine->store, err) < 0 ||
        tuner_new(engine->gpu, engine->store, &engine->tuner, err) < 0 ||
        mailbox_new(&engine->mailbox, err) < 0 || registry_new(&engine->registry, err) < 0 ||
        plan_cache_new(engine, &engine->plans, err) < 0 || start_lanes(engine, err) < 0 ||
        queue_new(engine, &engine->queue, err) < 0)
        return -1;
    *ret = TAKE(engine);
    return 0;
}

/* Returns when the next model will have been idle for `keep_ns`. */
static uint64_t unload_idle_models(struct engine *engine, uint32_t keep_count, uint64_t keep_ns) {
    struct loaded_model *loaded;
    uint64_t due_ns;

    while ((loaded = registry_take_expired(engine->registry, keep_count, keep_ns, &due_ns))) {
        log_debug("unloaded '%s'", loaded->label);
        plan_cache_drop(engine->plans, loaded);
        loaded_model_free(loaded);
    }
    return due_ns;
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    engine_stop_tuning(engine);
    queue_free(engine->queue);
    /* The other lanes leave work for the memory lane, so it goes last. */
    for (int lane = 0; lane < LANES; lane++)
        if (lane != LANE_MEMORY)
            workers_free(engine->lanes[lane]);
    workers_free(engine->lanes[LANE_MEMORY]);

    if (engine->plans)
        unload_idle_models(engine, 0, 0);
    plan_cache_free(engine->plans);
    registry_free(engine->registry);
    mailbox_free(engine->mailbox);
    tuner_free(engine->tuner);
    tuning_store_free(engine->store);
    gpu_free(engine->recovery.successor);
    size_store_free(engine->sizes);
    gpu_free(engine->gpu);
    users_free(engine->users);
    free(engine);
}

int engine_fd(const struct engine *engine) {
    return mailbox_fd(engine->mailbox);
}

void engine_clear_fd(struct engine *engine) {
    mailbox_clear_fd(engine->mailbox);
}

static void expire(struct task *task) {
    struct engine *engine = CONTAINER_OF(task, struct engine, expiry.task);

    engine->expiry.found_ns = unload_idle_models(engine, engine->config.idle_models,
                                                 engine->config.idle_model_seconds * NS_PER_S);
}

static void expired(struct task *task) {
    struct engine *engine = CONTAINER_OF(task, struct engine, expiry.task);

    engine->expiry.running = false;
    engine->expiry.due_ns = engine->expiry.found_ns;
}

static void expiry_step(struct engine *engine) {
    if (engine->expiry.running || (!engine->expiry.requested && clock_ns() < engine->expiry.due_ns))
        return;
    engine->expiry.running = true;
    engine->expiry.requested = false;
    engine->expiry.due_ns = ENGINE_NO_DEADLINE;
    engine->expiry.task = (struct task){expire, expired};
    engine_offload(engine, LANE_MEMORY, &engine->expiry.task);
}

uint64_t engine_step(struct engine *engine) {
    /* Whatever another thread has finished may have freed a slot or compiled a plan. */
    if (mailbox_deliver(engine->mailbox))
        queue_wake(engine->queue);
    uint64_t queue_ns = queue_step(engine->queue);
    uint64_t recovery_ns = recovery_step(engine);

    tuning_step(engine);
    expiry_step(engine);
    return MIN(queue_ns, MIN(engine->expiry.due_ns, recovery_ns));
}

void engine_forget_client(struct engine *engine, struct client *client) {
    client->gone = true;
    if (client->jobs)
        queue_review(engine->queue);
}

void engine_stop_tuning(struct engine *engine) {
    engine->tuning.stopped = true;
}

bool engine_is_tuning(const struct engine *engine) {
    return engine->tuning.running;
}

void engine_offload(struct engine *engine, enum lane lane, struct task *task) {
    workers_submit(engine->lanes[lane], task);
}

void engine_post(struct engine *engine, struct task *task) {
    mailbox_post(engine->mailbox, task);
}

struct gpu *engine_gpu(const struct engine *engine) {
    return engine->gpu;
}

struct users *engine_users(const struct engine *engine) {
    return engine->users;
}

enum effort engine_effort(const struct engine *engine) {
    return engine->config.effort;
}

void engine_begin_activity(struct engine *engine) {
    engine->activity.open++;
    engine->activity.begun++;
}

void engine_end_activity(struct engine *engine) {
    engine->activity.last_end_ns = clock_ns();
    engine->activity.open--;
}

/* SplitMix64. */
uint64_t engine_next_seed(struct engine *engine) {
    uint64_t bits = atomic_fetch_add(&engine->seed, UINT64_C(0x9e3779b97f4a7c15));

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

struct compile_options engine_compile_options(struct engine *engine, enum precision precision) {
    return (struct compile_options){
        .caps = gpu_caps(engine->gpu),
        .choices = tuner_choices(engine->tuner),
        .precision = precision,
        .no_fusion = engine->config.no_fusion,
    };
}

void engine_save_pipelines(struct engine *engine) {
    struct error err;

    if (gpu_save_pipelines(engine->gpu, &err) < 0)
        log_warning("cannot save the pipeline cache: %s", err.text);
}

static uint64_t allocated_bytes(struct engine *engine) {
    struct gpu_stats stats;

    gpu_stats(engine->gpu, &stats);
    return stats.allocated_bytes;
}

bool engine_make_room(struct engine *engine, const struct error *err) {
    if (err->code != ERROR_NO_DEVICE_MEMORY)
        return false;

    size_t evicted = plan_cache_evict(engine->plans, 50);
    gpu_trim(engine->gpu, GPU_TRIM_MEMORY);
    if (evicted > 0)
        log_info("out of device memory: evicted %zu plans", evicted);
    return evicted > 0;
}

uint64_t engine_collect(struct engine *engine, uint32_t level) {
    uint64_t before = allocated_bytes(engine);

    if (level >= GC_OLD_PLANS)
        plan_cache_evict(engine->plans, level >= GC_ALL_PLANS ? 100 : 50);
    if (level >= GC_MODELS)
        unload_idle_models(engine, 0, 0);
    gpu_trim(engine->gpu, level >= GC_ALL_PLANS ? GPU_TRIM_EVERYTHING : GPU_TRIM_MEMORY);
    malloc_trim(0);

    uint64_t after = allocated_bytes(engine);
    return before - MIN(after, before);
}
