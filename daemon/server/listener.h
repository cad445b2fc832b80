/* The listening socket, when the daemon makes its own. A lock on PATH.lock says who may use PATH.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct listener {
    int fd, lock_fd;
    const char *path; /* borrowed; NULL when it is not ours to remove */
};

#define LISTENER_NONE ((struct listener){.fd = -1, .lock_fd = -1})

/* Replaces a socket that no one listens on, and nothing else. Fails with ERROR_BUSY if another
 * daemon answers there; waits for one that is just starting or stopping. */
int listener_open(const char *path, mode_t mode, struct listener *ret, struct error *err);
/* Removes the path and lets another daemon have it. Clients that have connected can be accepted. */
void listener_withdraw(struct listener *listener);
void listener_close(struct listener *listener);
