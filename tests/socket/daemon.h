/* A real daemon for one test, in a temporary folder. Every helper here and in peer.h asserts. */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

/* "FOLDER/name". Valid until the test ends. */
const char *temporary(const char *name);
void write_file(const char *path, const void *data, size_t bytes);

struct launch {
    const char *settings;         /* INI text */
    const char *const *arguments; /* NULL-terminated, after the usual ones */
    void (*before_exec)(void);    /* in the child */
};

/* Starts a daemon on temporary("socket") without waiting for it. */
pid_t daemon_launch(const struct launch *launch);
/* Its exit status, or 128 and the signal. */
int daemon_wait(pid_t pid);

/* Launches the test's daemon. `settings` may be NULL. */
void daemon_start(const char *settings);
pid_t daemon_pid(void);
/* Sends SIGTERM and expects a clean exit, which rules out leaks and validation errors. */
void daemon_stop(void);

/* All that the test's daemons have logged. Valid until the test ends. */
const char *daemon_log(void);

/* The suites' `.fini`. */
void daemon_clean_up(void);

/* Sleeps a moment, for loops that wait for something. Fails the test if they have for too long. */
void wait_a_little(const char *what);
