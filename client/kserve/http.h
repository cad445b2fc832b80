/* The HTTP server. Each connection has a thread, which waits for its own jobs, so a request
 * crosses no other thread of the gateway. */
#pragma once

#include "exchange.h"

/* Serves until `stop_fd` is readable and the requests under way have been answered. */
int http_serve(struct gateway *gateway, int listen_fd, int stop_fd, vki_error *err);
