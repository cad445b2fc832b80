#include "server/regions.h"

#include <inttypes.h>

int find_buffer(struct connection *connection, uint64_t handle, struct buffer **ret,
                struct error *err) {
    struct buffer *buffer = handles_find(&connection->handles, handle, HANDLE_BUFFER, err);

    if (!buffer || buffer_check_present(buffer, err) < 0)
        return -1;
    *ret = buffer;
    return 0;
}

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

    struct buffer *buffer;
    if (find_buffer(connection, message->buffer, &buffer, err) < 0 ||
        image_check(&image, buffer->bytes, err) < 0)
        return -1;
    *ret = image;
    *ret_buffer = buffer;
    return 0;
}

int find_region(struct connection *connection, const Vkip__Region *message, struct region *ret,
                struct error *err) {
    struct region region = {.offset = message->offset, .bytes = message->bytes};

    if (!message->image == !message->has_buffer ||
        (message->image && (message->has_offset || message->has_bytes)))
        return error_set(err, ERROR_INVALID_ARGUMENT, "a region is bytes of a buffer, or an image");
    if (message->image) {
        if (find_image(connection, message->image, &region.image, &region.buffer, err) < 0)
            return -1;
        region.bytes = image_span(&region.image, &region.offset);
    } else {
        if (find_buffer(connection, message->buffer, &region.buffer, err) < 0)
            return -1;
        if (!message->has_bytes)
            region.bytes = region.buffer->bytes - MIN(region.offset, region.buffer->bytes);
    }
    if (!range_fits(region.offset, region.bytes, region.buffer->bytes))
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " do not fit in a buffer of %" PRIu64,
                         region.bytes, region.offset, region.buffer->bytes);
    *ret = region;
    return 0;
}
