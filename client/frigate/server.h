/* Answers Frigate's requests, one at a time. */
#pragma once

#include "channel.h"
#include "health.h"

struct server {
    struct models models;
    struct channel channel;
    struct health health;
    int stop_fd;
};

/* Until `stop_fd` is readable. */
int server_run(struct server *server, vki_error *err);
