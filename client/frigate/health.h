/* Frigate takes a failure for an empty scene, so each one goes to the log and the unit's status. */
#pragma once

#include <limits.h>

#include "client/support/common.h"

struct health {
    uint64_t failures, unlogged;
    double logged_ms;
    vki_error last;
    char serving[NAME_MAX + 1]; /* the model in the status; empty while that tells of a failure */
};

/* Repeats of one failure are counted, and logged together every few seconds. */
void health_failed(struct health *health, const vki_error *err);
/* The status goes on telling of earlier failures. This costs nothing unless it changes. */
void health_served(struct health *health, const char *model);
/* Logs the repeats that are still to be logged. */
void health_flush(struct health *health);
/* When health_flush() is due, as a timeout for poll(). */
int health_flush_in_ms(const struct health *health);
