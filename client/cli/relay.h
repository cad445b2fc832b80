/* Takes numbered items through three steps on several threads, so that reading, the GPU's work and
 * writing overlap. Each thread has a lane of the caller's, and one item at a time. */
#pragma once

#include <stdatomic.h>

#include "client/support/common.h"

struct relay {
    /* One at a time, in order. False at the end. One that waits must heed `stopped`. */
    bool (*take)(void *lane, size_t number);
    /* In parallel. */
    void (*work)(void *lane);
    /* One at a time, in order. If it fails, no later item is delivered. */
    int (*deliver)(void *lane, vki_error *err);

    atomic_bool stopped;
};

int relay_run(struct relay *relay, void *lanes, size_t count, size_t lane_bytes, vki_error *err);
