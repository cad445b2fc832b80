#include "listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <syslog.h>

#include "address.h"
#include "client/gateway/service.h"

int listener_open(const struct settings *settings, int *ret_fd, vki_error *err) {
    struct address address;
    const int on = 1;

    if (address_choose(settings, &address, err) != 0)
        return -1;
    if (address.exposes_token)
        service_log(LOG_WARNING, "without --tls-cert, the token crosses the network in the clear");

    AUTO_CLOSE int fd =
        socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        bind(fd, &address.any, address.size) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail(err, VKI_ERROR_IO, "cannot listen on %s: %m", settings->listen);
    *ret_fd = fd;
    fd = -1;
    return 0;
}

void listener_announce(const struct settings *settings, int fd) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    char url[sizeof "https://[]:" + NI_MAXHOST + NI_MAXSERV];

    if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        (void)getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                          NI_NUMERICHOST | NI_NUMERICSERV);
    (void)snprintf(url, sizeof url, address.ss_family == AF_INET6 ? "%s://[%s]:%s" : "%s://%s:%s",
                   settings->key.data ? "https" : "http", host, port);
    service_log(LOG_INFO, "listening on %s", url);
    service_status("Listening on %s", url);
}
