#pragma once

#include <pthread.h>

/* Holds the mutex to the end of the enclosing block. One to a block. */
#define LOCK_GUARD(mutex)                                                      \
    __attribute__((cleanup(lock_guard_end), unused)) pthread_mutex_t *guard_ = \
        lock_guard_begin(mutex)

static inline pthread_mutex_t *lock_guard_begin(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void lock_guard_end(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}
