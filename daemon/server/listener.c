#include "server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/clock.h"

#define LOCK_PATIENCE_NS (5 * NS_PER_S)
#define LOCK_RETRY_NS (5 * NS_PER_MS)

static int new_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* 0 if something listens there, else why not. */
static int probe(const struct sockaddr_un *address) {
    AUTO_CLOSE int fd = new_socket();

    if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof *address) < 0)
        return errno == EAGAIN ? 0 : errno;
    return 0;
}

static int already_served(const struct sockaddr_un *address, struct error *err) {
    return error_set(err, ERROR_BUSY, "another daemon is listening on %s", address->sun_path);
}

static int take_lock(const struct sockaddr_un *address, int *ret_fd, struct error *err) {
    char path[sizeof address->sun_path + sizeof ".lock"];
    uint64_t give_up_ns = clock_ns() + LOCK_PATIENCE_NS;

    snprintf(path, sizeof path, "%s.lock", address->sun_path);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return error_from_errno(err, "cannot create %s: %m", path);

    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return error_from_errno(err, "cannot lock %s: %m", path);
        if (probe(address) == 0)
            return already_served(address, err);
        if (clock_ns() > give_up_ns)
            return error_set(err, ERROR_IO, "another process holds %s but does not listen on %s",
                             path, address->sun_path);
        nanosleep(&(struct timespec){.tv_nsec = LOCK_RETRY_NS}, NULL);
    }
    *ret_fd = TAKE_FD(fd);
    return 0;
}

/* systemd listens without the lock, so holding it does not yet prove a socket stale. */
static int remove_stale(const struct sockaddr_un *address, struct error *err) {
    const char *path = address->sun_path;
    struct stat status;

    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(err, ERROR_IO, "%s exists and is not a socket", path);
    errno = probe(address);
    if (errno == 0)
        return already_served(address, err);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return error_from_errno(err, "cannot replace the socket %s: %m", path);
    return 0;
}

int listener_open(const char *path, mode_t mode, struct listener *ret, struct error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    AUTO_CLOSE int lock_fd = -1;

    if (length == 0 || length >= sizeof address.sun_path)
        return error_set(err, ERROR_LIMIT, "a socket's path must have from 1 to %zu bytes: '%s'",
                         sizeof address.sun_path - 1, path);
    memcpy(address.sun_path, path, length);
    if (take_lock(&address, &lock_fd, err) < 0 || remove_stale(&address, err) < 0)
        return -1;

    /* No one can connect before listen(), so the mode is right by then. */
    AUTO_CLOSE int fd = new_socket();
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(path, mode) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_from_errno(err, "cannot listen on %s: %m", path);
    *ret = (struct listener){TAKE_FD(fd), TAKE_FD(lock_fd), path};
    return 0;
}

void listener_withdraw(struct listener *listener) {
    if (listener->path)
        unlink(TAKE(listener->path));
    if (listener->lock_fd >= 0)
        close(TAKE_FD(listener->lock_fd));
}

void listener_close(struct listener *listener) {
    listener_withdraw(listener);
    if (listener->fd >= 0)
        close(TAKE_FD(listener->fd));
}
