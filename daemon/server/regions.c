#include "server/regions.h"

#include <inttypes.h>

int find_image(struct connection *connection, const Vkip__Image *message, struct image *ret,
               struct buffer **ret_buffer, struct error *err) {
    struct image image;

    if (image_init(&image, message->format, message->width, message->height, err) < 0)
        return -1;
    if (message->n_planes > 0 && message->n_planes != image.plane_count)
        return error_set(err, ERROR_INVALID_ARGUMENT, "%s has %" PRIu32 " planes, not %zu",
                         image_format_name(image.format), image.plane_count, message->n_planes);
    for (size_t i = 0; i < message->n_planes; i++) {
        image.planes[i].offset = message->planes[i]->offset;
        image.planes[i].pitch = message->planes[i]->pitch;
    }

    struct buffer *buffer = handles_find(&connection->handles, message->buffer, HANDLE_BUFFER, err);
    if (!buffer || image_check(&image, buffer->bytes, err) < 0)
        return -1;
    *ret = image;
    *ret_buffer = buffer;
    return 0;
}
