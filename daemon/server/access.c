#include "server/access.h"

#include <errno.h>
#include <inttypes.h>

static bool has_group(const struct connection *connection, gid_t group) {
    socklen_t size = 0;

    if (connection->peer.gid == group)
        return true;
    if (getsockopt(connection->fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return false;

    AUTO_FREE gid_t *groups = malloc(size);
    if (!groups || getsockopt(connection->fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (groups[i] == group)
            return true;
    return false;
}

struct viewer access_viewer(const struct connection *connection) {
    const struct user *user = connection->client.user;
    uint32_t group = connection->service->limits->admin_group;

    return (struct viewer){user,
                           user->is_owner || (group != NO_GROUP && has_group(connection, group))};
}

int access_require(const struct viewer *viewer, const char *action, struct error *err) {
    if (viewer->is_admin)
        return 0;
    return error_set(err, ERROR_DENIED,
                     "user %" PRIu32 " may not %s: that is for root, the daemon's user and the "
                     "members of admin_group",
                     viewer->user->id, action);
}
