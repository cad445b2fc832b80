/* Runs jobs under the clock, from commands recorded for the occasion. */
#include "base/clock.h"
#include "gpu/instance.h"

/* In a submission of its own, so that it is not timed. */
static int set_up(struct gpu_instance *instance, struct error *err) {
    struct gpu *gpu = instance->gpu;
    AUTO(submission) *submission = NULL;

    if (!instance->set_up &&
        submit(gpu, queue_choose(gpu), &instance->setup, 1, &submission, err) < 0)
        return -1;
    instance->set_up = true;
    return 0;
}

/* `timer` may be NULL. */
static int begin(struct gpu_instance *instance, const struct timer *timer, bool starts_job,
                 struct error *err) {
    if (set_up(instance, err) < 0 ||
        commands_begin(instance->commands, &instance->scratch, err) < 0)
        return -1;
    if (starts_job)
        record_prologue(instance, instance->scratch);
    if (timer) {
        timer_rearm(timer);
        timer_start(timer, instance->scratch);
    }
    return 0;
}

static int end(struct gpu_instance *instance, bool ends_job, struct error *err) {
    if (ends_job)
        record_epilogue(instance, instance->scratch);
    return submit_and_wait(instance->gpu, instance->commands, instance->scratch, err);
}

/* A span runs from the end of the dispatch before, so it includes its barrier, and spans add up. */
static int profile_piece(struct gpu_instance *instance, const struct timer *timer,
                         struct range piece, struct gpu_span *spans, struct error *err) {
    const struct plan *plan = instance->plan;
    uint32_t count = (uint32_t)(piece.end - piece.first);
    uint64_t origin_ns = piece.first > 0 ? spans[piece.first - 1].end_ns : 0;
    uint64_t ticks[PIECE_DISPATCHES_MAX + 1];

    if (begin(instance, timer, piece.first == 0, err) < 0)
        return -1;
    for (size_t i = piece.first; i < piece.end; i++) {
        if (!plan->dispatches.items[i].barrier && i > piece.first)
            commands_barrier(instance->scratch, ACCESS_BY_SHADERS, ACCESS_BY_SHADERS);
        record_dispatches(instance, instance->binding, (struct range){i, i + 1}, instance->scratch);
        timer_mark(timer, instance->scratch, (uint32_t)(i - piece.first + 1));
    }
    if (end(instance, piece.end == plan->dispatches.count, err) < 0 ||
        timer_read(timer, count + 1, ticks, err) < 0)
        return -1;
    for (uint32_t i = 0; i < count; i++)
        spans[piece.first + i] = (struct gpu_span){
            origin_ns + ticks_between_ns(instance->gpu, ticks[0], ticks[i]),
            origin_ns + ticks_between_ns(instance->gpu, ticks[0], ticks[i + 1]),
        };
    return 0;
}

static int profile(struct gpu_instance *instance, struct gpu_span *spans, struct error *err) {
    size_t count = instance->plan->dispatches.count;
    AUTO(timer) *timer = NULL;

    if (instance->gpu->timestamp_bits == 0)
        return error_set(err, ERROR_UNSUPPORTED, "the device has no timestamps to profile with");
    if (timer_new(instance->gpu, (uint32_t)MIN(count, PIECE_DISPATCHES_MAX) + 1, &timer, err) < 0)
        return -1;
    for (size_t first = 0; first < count;) {
        struct range piece = executable_next_piece(instance->executable, first, count);
        if (profile_piece(instance, timer, piece, spans, err) < 0)
            return -1;
        first = piece.end;
    }
    return instance_collect(instance, err);
}

int gpu_instance_profile(struct gpu_instance *instance, const struct gpu_job *job,
                         struct gpu_span *spans, struct error *err) {
    if (gpu_instance_bind(instance, job, err) < 0)
        return -1;

    int result = profile(instance, spans, err);
    instance_unbind(instance);
    return result;
}

/* Without timestamps the host's clock serves, which adds a round trip to every figure alike. */
static int measure(struct gpu_instance *instance, uint32_t repeats, uint64_t *ret_ns,
                   struct error *err) {
    struct range all = {0, instance->plan->dispatches.count};
    AUTO(timer) *timer = NULL;

    if (instance->gpu->timestamp_bits > 0 && timer_new(instance->gpu, 2, &timer, err) < 0)
        return -1;
    if (begin(instance, timer, true, err) < 0)
        return -1;
    for (uint32_t i = 0; i < repeats; i++) {
        if (i > 0)
            commands_barrier(instance->scratch, ACCESS_BY_SHADERS, ACCESS_BY_SHADERS);
        record_dispatches(instance, instance->binding, all, instance->scratch);
    }
    if (timer)
        timer_mark(timer, instance->scratch, 1);

    uint64_t start_ns = clock_ns();
    if (end(instance, true, err) < 0)
        return -1;
    if (timer)
        return timer_elapsed(timer, ret_ns, err);
    *ret_ns = clock_ns() - start_ns;
    return 0;
}

int gpu_instance_measure(struct gpu_instance *instance, const struct gpu_job *job, uint32_t repeats,
                         uint64_t *ret_ns, struct error *err) {
    if (gpu_instance_bind(instance, job, err) < 0)
        return -1;

    int result = measure(instance, repeats, ret_ns, err);
    instance_unbind(instance);
    return result;
}
