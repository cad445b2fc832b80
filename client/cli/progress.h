/* A bar on standard error, drawn only if that is a terminal. Any thread. */
#pragma once

#include <pthread.h>

#include "client/support/common.h"

struct progress {
    pthread_mutex_t lock;
    bool wanted, visible;
    size_t done, total; /* a total of 0 is not known */
    double parts;       /* of items that are worked on in parts, the whole ones included */
    double start_ms, drawn_ms;
};

void progress_start(struct progress *progress, size_t total);
/* Erases the bar for good. */
void progress_stop(struct progress *progress);

/* Takes NULL. */
void progress_add_part(struct progress *progress, double share);
/* Lines may be printed between these two. The second counts an item. */
void progress_pause(struct progress *progress);
void progress_resume(struct progress *progress);

/* The same bar for work that the daemon counts, as the callback of vki_tune_options. */
void progress_draw_steps(uint64_t done, uint64_t total, const char *text, void *context);
void progress_erase_steps(void);
