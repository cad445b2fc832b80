/* Timestamps. Nothing here may be used on a device whose queues have no clock. */
#pragma once

#include "gpu/device/context.h"

/* A run of timestamp queries. */
struct timer {
    struct recyclable link;
    struct gpu *gpu;
    VkQueryPool pool;
    uint32_t first, count;
};

void timers_init(struct gpu *gpu);

/* Short timers come from the pool; long ones are made for the purpose. */
int timer_new(struct gpu *gpu, uint32_t marks, struct timer **ret, struct error *err);
void timer_free(struct timer *timer);
DEFINE_AUTO(timer)

/* Before each submission of commands that hold the timer. */
void timer_rearm(const struct timer *timer);
/* Records mark 0. */
void timer_start(const struct timer *timer, VkCommandBuffer commands);
/* Records a later mark, taken when all earlier commands have ended. */
void timer_mark(const struct timer *timer, VkCommandBuffer commands, uint32_t mark);
/* Records the last one. */
void timer_stop(const struct timer *timer, VkCommandBuffer commands);

/* The first `count` marks, in ticks, after their submission has ended. */
int timer_read(const struct timer *timer, uint32_t count, uint64_t *ret_ticks, struct error *err);
uint64_t ticks_between_ns(const struct gpu *gpu, uint64_t start, uint64_t end);
/* From mark 0 to mark 1, plus from 2 to 3, and so on. */
int timer_elapsed(const struct timer *timer, uint64_t *ret_ns, struct error *err);
/* From the first mark to the last, whether or not the others were recorded. */
int timer_span(const struct timer *timer, uint64_t *ret_ns, struct error *err);
