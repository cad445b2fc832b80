#include "copy.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

/* Threads take a piece at a time, so one that starts late holds nothing up. */
#define PIECE_BYTES ((size_t)128 << 10)

enum {
    /* These fill the memory's bandwidth. */
    THREADS_MAX = 8
};

struct copy {
    char *to;
    const char *from;
    size_t bytes;
    atomic_size_t next;
};

static void *take_pieces(void *context) {
    struct copy *copy = context;

    for (size_t at; (at = atomic_fetch_add(&copy->next, PIECE_BYTES)) < copy->bytes;)
        memcpy(copy->to + at, copy->from + at, MIN(PIECE_BYTES, copy->bytes - at));
    return NULL;
}

static size_t count_threads(size_t bytes) {
    cpu_set_t cores;

    if (bytes < PARALLEL_COPY_BYTES_MIN || sched_getaffinity(0, sizeof cores, &cores) < 0)
        return 1;
    return MIN(MIN(2 * bytes / PARALLEL_COPY_BYTES_MIN, THREADS_MAX), (size_t)CPU_COUNT(&cores));
}

/* They get none of the program's signals. Those that cannot be started only make the copy slower.
 */
static size_t start_helpers(struct copy *copy, pthread_t *helpers, size_t wanted) {
    sigset_t all;
    sigset_t before;
    size_t count = 0;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (count < wanted && pthread_create(&helpers[count], NULL, take_pieces, copy) == 0)
        count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return count;
}

void copy_in_parallel(void *to, const void *from, size_t bytes) {
    struct copy copy = {to, from, bytes};
    pthread_t helpers[THREADS_MAX];
    size_t threads = count_threads(bytes);
    size_t started = threads > 1 ? start_helpers(&copy, helpers, threads - 1) : 0;

    take_pieces(&copy);
    for (size_t i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
}
