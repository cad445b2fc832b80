/* Where to listen, and whether that is safe. It opens no socket. */
#pragma once

#include <sys/socket.h>

#include "settings.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_storage room;
    };
    socklen_t size;
    bool exposes_token; /* beyond loopback without TLS */
};

/* Refuses an address beyond loopback unless the settings say who may connect. */
int address_choose(const struct settings *settings, struct address *ret, vki_error *err);
