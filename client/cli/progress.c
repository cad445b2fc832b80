#include "progress.h"

#include <math.h>
#include <stdio.h>

#define BAR "########################"
#define ERASE_LINE "\r\033[K"

enum {
    BAR_COLUMNS = sizeof BAR - 1,
    REDRAW_MS = 100,
};

void progress_start(struct progress *progress, size_t total) {
    *progress = (struct progress){PTHREAD_MUTEX_INITIALIZER, .wanted = isatty(STDERR_FILENO),
                                  .total = total, .start_ms = now_ms()};
}

static void erase(struct progress *progress) {
    if (progress->visible)
        fputs(ERASE_LINE, stderr);
    progress->visible = false;
}

static void draw(struct progress *progress) {
    double now = now_ms();
    double seconds = (now - progress->start_ms) * 1e-3;
    double done = fmax((double)progress->done, progress->parts);

    if (!progress->wanted || (progress->visible && now - progress->drawn_ms < REDRAW_MS))
        return;
    progress->visible = true;
    progress->drawn_ms = now;
    if (progress->total == 0) {
        fprintf(stderr, ERASE_LINE "%zu done, %.1f a second", progress->done, done / seconds);
        return;
    }
    double share = fmin(done / (double)progress->total, 1);
    fprintf(stderr, ERASE_LINE "[%-*.*s] %3.0f%%  %zu of %zu, %.0f s left", BAR_COLUMNS,
            (int)(share * BAR_COLUMNS), BAR, share * 100, progress->done, progress->total,
            seconds / share - seconds);
}

void progress_stop(struct progress *progress) {
    erase(progress);
    progress->wanted = false;
}

void progress_add_part(struct progress *progress, double share) {
    if (!progress)
        return;
    pthread_mutex_lock(&progress->lock);
    progress->parts += share;
    draw(progress);
    pthread_mutex_unlock(&progress->lock);
}

void progress_pause(struct progress *progress) {
    pthread_mutex_lock(&progress->lock);
    erase(progress);
}

void progress_resume(struct progress *progress) {
    progress->done++;
    draw(progress);
    pthread_mutex_unlock(&progress->lock);
}
