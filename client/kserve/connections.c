#include "connections.h"

#include <math.h>
#include <sys/socket.h>
#include <utlist.h>

struct connection *connections_add(struct connections *connections, int fd, double deadline_ms) {
    struct connection *connection = calloc(1, sizeof *connection);

    if (!connection)
        return NULL;
    connection->fd = fd;
    connection->deadline_ms = deadline_ms;
    pthread_mutex_lock(&connections->lock);
    DL_APPEND(connections->list, connection);
    pthread_mutex_unlock(&connections->lock);
    return connection;
}

void connections_remove(struct connections *connections, struct connection *connection) {
    pthread_mutex_lock(&connections->lock);
    DL_DELETE(connections->list, connection);
    pthread_mutex_unlock(&connections->lock);
    free(connection);
}

double connections_cut_overdue(struct connections *connections) {
    const double now = now_ms();
    double next = INFINITY;

    pthread_mutex_lock(&connections->lock);
    for (struct connection *at = connections->list; at; at = at->next) {
        double deadline_ms = at->deadline_ms;
        if (deadline_ms <= now)
            (void)shutdown(at->fd, SHUT_RDWR);
        else
            next = fmin(next, deadline_ms);
    }
    pthread_mutex_unlock(&connections->lock);
    return next;
}

size_t connections_count(struct connections *connections, bool only_busy) {
    size_t count = 0;

    pthread_mutex_lock(&connections->lock);
    for (const struct connection *at = connections->list; at; at = at->next)
        count += !only_busy || at->busy;
    pthread_mutex_unlock(&connections->lock);
    return count;
}
