#include "copy.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Threads take a piece at a time, so one that wakes late holds nothing up. */
#define PIECE_BYTES ((size_t)128 << 10)
#define THREAD_BYTES_MIN (3 * PIECE_BYTES)

enum {
    /* With the caller, these fill the memory's bandwidth. */
    HELPERS_MAX = 7
};

/* Starting a thread takes as long as it would save on a few megabytes, so helpers stay. */
static struct {
    pthread_mutex_t lock; /* held for a whole copy */
    pid_t process;        /* that has them: a fork() leaves them behind */
    size_t count;
    pthread_t threads[HELPERS_MAX];
    sem_t called, finished;
    bool ends;

    char *to;
    const char *from;
    size_t bytes;
    atomic_size_t next;
} crew = {PTHREAD_MUTEX_INITIALIZER};

static void take_pieces(void) {
    for (size_t at; (at = atomic_fetch_add(&crew.next, PIECE_BYTES)) < crew.bytes;)
        memcpy(crew.to + at, crew.from + at, MIN(PIECE_BYTES, crew.bytes - at));
}

static void *help(void *unused) {
    for (;;) {
        TEMP_FAILURE_RETRY(sem_wait(&crew.called));
        if (crew.ends)
            return NULL;
        take_pieces();
        sem_post(&crew.finished);
    }
}

static size_t count_helpers(size_t bytes) {
    cpu_set_t cores;

    if (bytes < PARALLEL_COPY_BYTES_MIN || sched_getaffinity(0, sizeof cores, &cores) < 0)
        return 0;
    return MIN(MIN(bytes / THREAD_BYTES_MIN, (size_t)CPU_COUNT(&cores)) - 1, HELPERS_MAX);
}

static bool take_crew(void) {
    if (pthread_mutex_trylock(&crew.lock) != 0)
        return false;
    if (crew.process != getpid()) {
        crew.process = getpid();
        crew.count = 0;
        sem_init(&crew.called, 0, 0);
        sem_init(&crew.finished, 0, 0);
    }
    return true;
}

/* They get none of the program's signals. One that cannot start only makes copies slower. */
static void start_helpers(size_t wanted) {
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (crew.count < wanted && pthread_create(&crew.threads[crew.count], NULL, help, NULL) == 0)
        crew.count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void call_helpers(size_t count) {
    for (size_t i = 0; i < count; i++)
        sem_post(&crew.called);
}

/* Calls that nobody has answered are taken back. The others have at most a piece to go. */
static void await_helpers(size_t called) {
    while (called > 0 && sem_trywait(&crew.called) == 0)
        called--;
    for (; called > 0; called--)
        while (sem_trywait(&crew.finished) < 0)
            sched_yield();
}

void copy_in_parallel(void *to, const void *from, size_t bytes) {
    size_t helpers = count_helpers(bytes);

    if (helpers == 0 || !take_crew()) {
        memcpy(to, from, bytes);
        return;
    }
    if (crew.count < helpers)
        start_helpers(helpers);
    crew.to = to;
    crew.from = from;
    crew.bytes = bytes;
    crew.next = 0;
    call_helpers(helpers);
    take_pieces();
    await_helpers(helpers);
    pthread_mutex_unlock(&crew.lock);
}

void copy_end_helpers(void) {
    if (!take_crew())
        return;
    crew.ends = true;
    call_helpers(crew.count);
    while (crew.count > 0)
        pthread_join(crew.threads[--crew.count], NULL);
    crew.ends = false;
    pthread_mutex_unlock(&crew.lock);
}
