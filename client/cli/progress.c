#include "progress.h"

#include <inttypes.h>
#include <math.h>

#include "client/support/text.h"

#define BAR "########################"
#define ERASE_LINE "\r\033[K"

enum {
    BAR_COLUMNS = sizeof BAR - 1,
    REDRAW_MS = 100,
    STEP_COLUMNS = 32,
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

static void draw_bar(double share) {
    fprintf(stderr, ERASE_LINE "[%-*.*s] ", BAR_COLUMNS, (int)(share * BAR_COLUMNS), BAR);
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
    draw_bar(share);
    fprintf(stderr, "%3.0f%%  %zu of %zu, %.0f s left", share * 100, progress->done,
            progress->total, seconds / share - seconds);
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

void progress_draw_steps(uint64_t done, uint64_t total, const char *text, void *context) {
    char shown[STEP_COLUMNS + 1];

    (void)snprintf(shown, sizeof shown, "%s", text);
    draw_bar(total > 0 ? (double)MIN(done, total) / (double)total : 0);
    fprintf(stderr, "%" PRIu64 "/%" PRIu64 " ", done, total);
    print_text(stderr, shown);
}

void progress_erase_steps(void) {
    fputs(ERASE_LINE, stderr);
}
