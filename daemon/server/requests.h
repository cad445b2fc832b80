/* From a frame to what answers it. */
#pragma once

#include "server/connection.h"

#define SOFTWARE "vkinferd " PACKAGE_VERSION

/* Answers the request now or later. Fails only for a fault that ends the connection. */
int request_handle(struct connection *connection, const uint8_t *message, size_t bytes,
                   struct error *err);
