#include "address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <string.h>

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    in_addr_t number = ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
    return number >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool is_port(const char *text) {
    char *end = NULL;

    return strtoul(text, &end, 10) <= UINT16_MAX && end > text && !*end;
}

static int resolve(const char *text, struct addrinfo **ret, vki_error *err) {
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    const char *colon = strrchr(text, ':');

    if (!colon || colon == text || !is_port(colon + 1))
        return fail_usage(err, "--listen: '%s' is not HOST:PORT", text);
    size_t bracket = text[0] == '[' && colon[-1] == ']';
    AUTO_FREE char *host = strndup(text + bracket, (size_t)(colon - text) - 2 * bracket);
    if (!host)
        return fail_no_memory(err);
    int status = getaddrinfo(host, colon + 1, &hints, ret);
    if (status != 0)
        return fail(err, VKI_ERROR_IO, "cannot listen on %s: %s", text, gai_strerror(status));
    return 0;
}

static void release_addresses(struct addrinfo **addresses) {
    if (*addresses)
        freeaddrinfo(*addresses);
}

int address_choose(const struct settings *settings, struct address *ret, vki_error *err) {
    CLEANUP(release_addresses) struct addrinfo *addresses = NULL;

    if (resolve(settings->listen, &addresses, err) != 0)
        return -1;
    /* Of a name's addresses, clients are surest to try the one of IPv4. */
    const struct addrinfo *chosen = addresses;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;

    if (!is_loopback(chosen->ai_addr) && !settings->token.data && !settings->allow_anonymous)
        return fail_usage(err,
                          "%s is not a loopback address: give --token-file, or --allow-anonymous "
                          "to serve anyone who can reach it",
                          settings->listen);
    memcpy(&ret->room, chosen->ai_addr, chosen->ai_addrlen);
    ret->size = chosen->ai_addrlen;
    ret->exposes_token = !is_loopback(&ret->any) && settings->token.data && !settings->key.data;
    return 0;
}
