#include "gpu/pools/query_pool.h"

enum {
    POOLED_MARKS = 32,
    MARKS_PER_READ = 64,
};

/* Given a null `pool`, the timer creates one of `pool_marks` queries. The timer of a pool's first
 * queries owns it, so timers are drained only when none is in use. */
static int create_timer(const struct timer *like, uint32_t pool_marks, struct timer **ret,
                        struct error *err) {
    VkQueryPoolCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
        .queryType = VK_QUERY_TYPE_TIMESTAMP,
        .queryCount = pool_marks,
    };
    AUTO_FREE struct timer *timer = malloc(sizeof *timer);

    if (!timer)
        return error_no_memory(err);
    *timer = *like;
    if (!timer->pool &&
        VK_CHECK(timer->gpu, vkCreateQueryPool(timer->gpu->device, &info, NULL, &timer->pool),
                 "create a query pool", err) < 0)
        return -1;
    *ret = TAKE(timer);
    return 0;
}

static int grow(struct gpu *gpu, struct error *err) {
    struct timer like = {.gpu = gpu, .count = POOLED_MARKS};

    for (uint32_t i = 0; i < gpu->config.timers; i++) {
        struct timer *timer;
        if (create_timer(&like, gpu->config.timers * POOLED_MARKS, &timer, err) < 0)
            return -1;
        like.pool = timer->pool;
        like.first += POOLED_MARKS;
        recycler_add(&gpu->timers, &timer->link);
    }
    return 0;
}

static void destroy(struct gpu *gpu, struct recyclable *object) {
    struct timer *timer = CONTAINER_OF(object, struct timer, link);

    if (timer->first == 0)
        vkDestroyQueryPool(gpu->device, timer->pool, NULL);
    free(timer);
}

void timers_init(struct gpu *gpu) {
    gpu->timers =
        (struct recycler){.lock = PTHREAD_MUTEX_INITIALIZER, .grow = grow, .destroy = destroy};
}

int timer_new(struct gpu *gpu, uint32_t marks, struct timer **ret, struct error *err) {
    if (marks > POOLED_MARKS)
        return create_timer(&(struct timer){.gpu = gpu, .count = marks}, marks, ret, err);

    struct timer *timer = recycler_borrow(&gpu->timers, gpu, err);
    if (!timer)
        return -1;
    timer->count = marks;
    *ret = timer;
    return 0;
}

void timer_free(struct timer *timer) {
    if (!timer)
        return;
    if (timer->count <= POOLED_MARKS)
        recycler_return(&timer->gpu->timers, &timer->link);
    else
        destroy(timer->gpu, &timer->link);
}

/* Resetting from the host, where that is possible, keeps a command out of every job. */
void timer_rearm(const struct timer *timer) {
    if (timer->gpu->reset_queries)
        timer->gpu->reset_queries(timer->gpu->device, timer->pool, timer->first, timer->count);
}

void timer_start(const struct timer *timer, VkCommandBuffer commands) {
    if (!timer->gpu->reset_queries)
        vkCmdResetQueryPool(commands, timer->pool, timer->first, timer->count);
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, timer->pool, timer->first);
}

void timer_mark(const struct timer *timer, VkCommandBuffer commands, uint32_t mark) {
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timer->pool,
                        timer->first + mark);
}

void timer_stop(const struct timer *timer, VkCommandBuffer commands) {
    timer_mark(timer, commands, timer->count - 1);
}

static int read_marks(const struct timer *timer, uint32_t first, uint32_t count,
                      uint64_t *ret_ticks, struct error *err) {
    VkResult result = vkGetQueryPoolResults(timer->gpu->device, timer->pool, timer->first + first,
                                            count, count * sizeof *ret_ticks, ret_ticks,
                                            sizeof *ret_ticks, VK_QUERY_RESULT_64_BIT);

    /* A lost device may signal the fence of work that it never finished. */
    if (result == VK_NOT_READY)
        result = VK_ERROR_DEVICE_LOST;
    return VK_CHECK(timer->gpu, result, "read the GPU's clock", err);
}

int timer_read(const struct timer *timer, uint32_t count, uint64_t *ret_ticks, struct error *err) {
    return read_marks(timer, 0, count, ret_ticks, err);
}

uint64_t ticks_between_ns(const struct gpu *gpu, uint64_t start, uint64_t end) {
    uint64_t mask = UINT64_MAX >> (64 - gpu->timestamp_bits);

    return (uint64_t)((double)((end - start) & mask) * gpu->ns_per_tick);
}

int timer_elapsed(const struct timer *timer, uint64_t *ret_ns, struct error *err) {
    uint64_t ticks[MARKS_PER_READ];
    uint64_t elapsed_ns = 0;

    for (uint32_t first = 0; first < timer->count; first += MARKS_PER_READ) {
        uint32_t count = MIN(timer->count - first, MARKS_PER_READ);
        if (read_marks(timer, first, count, ticks, err) < 0)
            return -1;
        for (uint32_t i = 0; i + 1 < count; i += 2)
            elapsed_ns += ticks_between_ns(timer->gpu, ticks[i], ticks[i + 1]);
    }
    *ret_ns = elapsed_ns;
    return 0;
}

int timer_span(const struct timer *timer, uint64_t *ret_ns, struct error *err) {
    uint64_t start;
    uint64_t end;

    if (read_marks(timer, 0, 1, &start, err) < 0 ||
        read_marks(timer, timer->count - 1, 1, &end, err) < 0)
        return -1;
    *ret_ns = ticks_between_ns(timer->gpu, start, end);
    return 0;
}
