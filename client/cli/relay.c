#include "relay.h"

#include <pthread.h>

struct track {
    struct relay *relay;
    vki_error *err;

    pthread_mutex_t taking;
    size_t taken;
    bool ended;

    pthread_mutex_t delivering;
    pthread_cond_t turn_passed;
    size_t delivered;
};

struct runner {
    struct track *track;
    void *lane;
    pthread_t thread;
};

static bool take(struct track *track, void *lane, size_t *ret_number) {
    pthread_mutex_lock(&track->taking);
    *ret_number = track->taken++;
    bool ended = track->ended || track->relay->stopped || !track->relay->take(lane, *ret_number);
    track->ended = ended;
    pthread_mutex_unlock(&track->taking);
    return !ended;
}

static void deliver(struct track *track, void *lane, size_t number) {
    pthread_mutex_lock(&track->delivering);
    while (track->delivered != number)
        pthread_cond_wait(&track->turn_passed, &track->delivering);
    if (!track->relay->stopped && track->relay->deliver(lane, track->err) != 0)
        track->relay->stopped = true;
    track->delivered++;
    pthread_cond_broadcast(&track->turn_passed);
    pthread_mutex_unlock(&track->delivering);
}

static void *run(void *argument) {
    const struct runner *runner = argument;
    size_t number = 0;

    while (take(runner->track, runner->lane, &number)) {
        runner->track->relay->work(runner->lane);
        deliver(runner->track, runner->lane, number);
    }
    return NULL;
}

int relay_run(struct relay *relay, void *lanes, size_t count, size_t lane_bytes, vki_error *err) {
    struct track track = {relay, err, .taking = PTHREAD_MUTEX_INITIALIZER,
                          .delivering = PTHREAD_MUTEX_INITIALIZER,
                          .turn_passed = PTHREAD_COND_INITIALIZER};
    AUTO_FREE struct runner *runners = calloc(count, sizeof *runners);
    size_t started = 1;

    if (!runners)
        return fail_no_memory(err);
    for (size_t i = 0; i < count; i++)
        runners[i] = (struct runner){&track, (char *)lanes + i * lane_bytes};
    /* With fewer threads it only takes longer. */
    while (started < count &&
           pthread_create(&runners[started].thread, NULL, run, &runners[started]) == 0)
        started++;
    run(&runners[0]);
    while (--started > 0)
        pthread_join(runners[started].thread, NULL);
    return relay->stopped ? -1 : 0;
}
