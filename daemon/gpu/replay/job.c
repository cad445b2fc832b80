/* Takes a bound job to the GPU and back. */
#include "gpu/replay/instance.h"

enum {
    /* Its pieces, and whatever goes before the first and after the last. */
    COMMANDS_PER_SLICE = SLICE_PIECES_MAX + 8,
    /* Of a binding, before it is recorded a second time. */
    JOBS_BEFORE_WHOLE = 4,
};

static struct gpu_slice next_slice(const struct gpu_instance *instance, bool brief) {
    return gpu_executable_slice(instance->executable, instance->pieces_submitted, brief);
}

bool gpu_instance_is_recorded(const struct gpu_instance *instance) {
    for (size_t i = instance->pieces_submitted;
         i < MIN(instance->pieces_submitted + SLICE_PIECES_MAX, instance->executable->pieces.count);
         i++)
        if (!recording_of(instance, i)->is_valid)
            return false;
    return true;
}

/* Each further command buffer, with its timestamps, costs an H200 6 us. */
static bool can_go_whole(const struct gpu_instance *instance, bool brief) {
    const struct gpu_executable *executable = instance->executable;

    return executable->pieces.count > 0 && instance->pieces_submitted == 0 &&
           instance->binding->jobs > JOBS_BEFORE_WHOLE && !executable->has_parts &&
           executable->launches <= PIECE_DISPATCHES_MAX && next_slice(instance, brief).is_last;
}

static int record_slice(struct gpu_instance *instance, bool brief, struct error *err) {
    size_t end = MIN(next_slice(instance, brief).end, instance->executable->pieces.count);

    instance->went_whole = can_go_whole(instance, brief);
    if (instance->went_whole)
        return instance_record_whole(instance, err);
    for (size_t piece = instance->pieces_submitted; piece < end; piece++)
        if (record_piece_once(instance, piece, err) < 0)
            return -1;
    return 0;
}

/* A failure comes up again when the piece is due. */
static void record_ahead(const struct gpu_instance *instance) {
    struct error ignored;

    if (instance->pieces_submitted < instance->executable->pieces.count)
        record_piece_once(instance, instance->pieces_submitted, &ignored);
}

/* Lists the command buffers of the job's next submission. */
static size_t next_step(const struct gpu_instance *instance, bool brief,
                        VkCommandBuffer *commands) {
    struct gpu_slice slice = next_slice(instance, brief);
    const struct binding *binding = instance->binding;
    size_t pieces = instance->went_whole ? 0 : instance->executable->pieces.count;
    size_t count = 0;

    if (!instance->set_up)
        commands[count++] = instance->setup;
    if (instance->pieces_submitted == 0) {
        if (instance->batch.gathers)
            commands[count++] = instance->gather;
        if (instance->before)
            commands[count++] = instance->before;
        commands[count++] = instance->went_whole ? binding->whole.commands : binding->head;
    }
    for (size_t piece = instance->pieces_submitted; piece < MIN(slice.end, pieces); piece++)
        commands[count++] = recording_of(instance, piece)->commands;
    if (slice.is_last) {
        if (pieces > 0)
            commands[count++] = binding->tail;
        if (instance->after)
            commands[count++] = instance->after;
        if (instance->batch.scatters)
            commands[count++] = instance->scatter;
    }
    return count;
}

/* A job's slices all go to one queue, which keeps them in order. */
int gpu_submit_slices(struct gpu_instance *const *instances, size_t count, bool brief,
                      struct gpu_fence **ret, struct error *err) {
    struct gpu *gpu = instances[0]->gpu;
    struct queue *queue = instances[0]->queue ? instances[0]->queue : queue_choose(gpu);
    VkCommandBuffer commands[GPU_SUBMIT_MAX * COMMANDS_PER_SLICE];
    size_t command_count = 0;

    if (count > GPU_SUBMIT_MAX)
        return error_set(err, ERROR_INTERNAL, "too many jobs for one submission");
    for (size_t i = 0; i < count; i++) {
        struct gpu_instance *instance = instances[i];
        if (instance->gpu != gpu)
            return error_set(err, ERROR_DEVICE_LOST, "the GPU was lost; try again");
        if (!instance->binding ||
            (instance->queue &&
             (count > 1 || instance->pieces_submitted >= instance->executable->pieces.count)))
            return error_set(err, ERROR_INTERNAL, "an instance has no job to start");
        if (record_slice(instance, brief, err) < 0)
            return -1;
        if (instance->timer && !instance->queue)
            timer_rearm(instance->timer);
        command_count += next_step(instance, brief, commands + command_count);
    }
    if (submit(gpu, queue, commands, command_count, ret, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        instances[i]->queue = queue;
        instances[i]->set_up = true;
        instances[i]->pieces_submitted = next_slice(instances[i], brief).end;
        record_ahead(instances[i]);
    }
    return 0;
}

void gpu_instance_abandon(struct gpu_instance *instance) {
    instance_unbind(instance);
}

/* Submits later pieces while there is room. */
static void feed(struct gpu_instance *instance) {
    for (int i = 0; i < PIECES_IN_FLIGHT; i++) {
        if (instance->pieces_submitted >= instance->executable->pieces.count ||
            instance->failure.code != ERROR_NONE)
            return;
        if (!instance->in_flight[i])
            gpu_submit_slices(&instance, 1, true, &instance->in_flight[i], &instance->failure);
    }
}

int gpu_submit(struct gpu_instance *instance, struct error *err) {
    if ((instance->queue ? error_set(err, ERROR_INTERNAL, "an instance has no job to start")
                         : gpu_submit_slices(&instance, 1, true, instance->in_flight, err)) < 0) {
        instance_unbind(instance);
        return -1;
    }
    feed(instance);
    return 0;
}

static void run_to_end(struct gpu_instance *instance) {
    while (instance->in_flight[0]) {
        gpu_fence_free(instance->in_flight[0]);
        for (int i = 1; i < PIECES_IN_FLIGHT; i++)
            instance->in_flight[i - 1] = instance->in_flight[i];
        instance->in_flight[PIECES_IN_FLIGHT - 1] = NULL;
        feed(instance);
    }
}

static int read_timer(const struct gpu_instance *instance, uint64_t *ret_ns, struct error *err) {
    if (!instance->timer)
        return 0;
    return (instance->went_whole ? timer_span : timer_elapsed)(instance->timer, ret_ns, err);
}

static int conclude(struct gpu_instance *instance, uint64_t *ret_gpu_ns, struct error *err) {
    uint64_t gpu_ns = 0;

    if (!instance->queue)
        return error_set(err, ERROR_INTERNAL, "the instance has no running job");
    run_to_end(instance);
    if (instance->failure.code != ERROR_NONE) {
        *err = instance->failure;
        return -1;
    }
    if (gpu_check_alive(instance->gpu, err) < 0 || read_timer(instance, &gpu_ns, err) < 0 ||
        instance_collect(instance, err) < 0)
        return -1;
    if (ret_gpu_ns)
        *ret_gpu_ns = gpu_ns;
    return 0;
}

int gpu_instance_finish(struct gpu_instance *instance, uint64_t *ret_gpu_ns, struct error *err) {
    int result = conclude(instance, ret_gpu_ns, err);

    instance_unbind(instance);
    return result;
}

int gpu_instance_run(struct gpu_instance *instance, const struct gpu_job *job, uint64_t *ret_gpu_ns,
                     struct error *err) {
    if (gpu_instance_bind(instance, job, err) < 0 || gpu_submit(instance, err) < 0)
        return -1;
    return gpu_instance_finish(instance, ret_gpu_ns, err);
}
