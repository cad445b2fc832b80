/* From the messages that name a part of a connection's memory to the engine's terms. Event loop
 * only. */
#pragma once

#include "base/image.h"
#include "engine/buffer.h"
#include "server/connection.h"

/* A checked image, and its buffer, which is not referenced. */
int find_image(struct connection *connection, const Vkip__Image *message, struct image *ret,
               struct buffer **ret_buffer, struct error *err);
