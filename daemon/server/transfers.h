/* Fills, copies, locks and unlocks, from their messages to their replies. Event loop only. */
#pragma once

#include "server/connection.h"

bool is_transfer(const Vkip__Request *request);
/* Submits the operation of a request of `bytes`. */
int transfer_start(struct connection *connection, const Vkip__Request *request, size_t bytes,
                   struct error *err);
