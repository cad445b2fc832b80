#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    THREADS_MAX = 64
};

struct loop {
    parallel_turn *turn;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
    struct error *err;
};

uint32_t parallel_cores(void) {
    cpu_set_t cores;

    if (sched_getaffinity(0, sizeof cores, &cores) < 0)
        return 1;
    return (uint32_t)MAX(CPU_COUNT(&cores), 1);
}

static void *take_turns(void *context) {
    struct loop *loop = context;
    struct error err;

    while (!loop->failed) {
        size_t index = loop->next++;
        if (index >= loop->count)
            break;
        if (loop->turn(loop->context, index, &err) < 0 && !atomic_exchange(&loop->failed, true))
            *loop->err = err;
    }
    return NULL;
}

int parallel_for(size_t count, uint32_t threads, parallel_turn *turn, void *context,
                 struct error *err) {
    struct loop loop = {.turn = turn, .context = context, .count = count, .err = err};
    pthread_t helpers[THREADS_MAX];
    size_t wanted = threads ? threads : parallel_cores();
    size_t started = 0;

    wanted = MIN(MIN(wanted, count), THREADS_MAX);
    /* Threads that cannot be started only make the loop slower. */
    while (started + 1 < wanted && pthread_create(&helpers[started], NULL, take_turns, &loop) == 0)
        started++;
    take_turns(&loop);
    for (size_t i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
    return loop.failed ? -1 : 0;
}
