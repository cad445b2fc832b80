/* The open connections, each with a time at which it is cut. libmicrohttpd's own timeout starts
 * again with every byte, so a slow client could keep a connection for ever. Any thread. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/support/common.h"

struct connection {
    int fd;
    _Atomic double deadline_ms;
    atomic_bool busy; /* between a request's head and the end of its response */
    struct connection *prev, *next;
};

struct connections {
    pthread_mutex_t lock;
    struct connection *list;
};

/* NULL without memory. Remove it before `fd` is closed. */
struct connection *connections_add(struct connections *connections, int fd, double deadline_ms);
void connections_remove(struct connections *connections, struct connection *connection);

/* Shuts down those that are overdue, and gives the next deadline or infinity. */
double connections_cut_overdue(struct connections *connections);
size_t connections_count(struct connections *connections, bool only_busy);
