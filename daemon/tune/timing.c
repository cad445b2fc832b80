#include "tune/timing.h"

#include "base/clock.h"

int stopwatch_yield(struct stopwatch *watch, struct error *err) {
    const struct tune_options *options = watch->options;
    uint64_t start = clock_ns();
    bool proceed = !options->proceed || options->proceed(options->context);

    watch->paused_ns += clock_ns() - start;
    return proceed ? 0 : error_set(err, ERROR_CANCELLED, "tuning was cancelled");
}

uint64_t stopwatch_now(const struct stopwatch *watch) {
    return clock_ns() - watch->paused_ns;
}

bool stopwatch_was_disturbed(const struct stopwatch *watch) {
    return watch->options->disturbed && watch->options->disturbed(watch->options->context);
}

void samples_add(struct samples *samples, double ns) {
    size_t at = samples->count++;

    for (; at > 0 && samples->ns[at - 1] > ns; at--)
        samples->ns[at] = samples->ns[at - 1];
    samples->ns[at] = ns;
}

double samples_median(const struct samples *samples) {
    return (samples->ns[(samples->count - 1) / 2] + samples->ns[samples->count / 2]) / 2;
}

double samples_spread(const struct samples *samples) {
    size_t quarter = samples->count / 4;

    return samples->ns[samples->count - 1 - quarter] - samples->ns[quarter];
}
