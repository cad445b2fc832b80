/* Images. The daemon knows only their buffers, so each request carries the layout. */
#include <inttypes.h>

#include "objects.h"

#define LIMIT_IMAGE_SIDE 32768

static const struct format {
    uint32_t channel_bytes;
    uint32_t pixel_bytes[VKI_PLANES_MAX];
} formats[] = {
    [VKI_FORMAT_R8] = {1, {1}},      [VKI_FORMAT_RGB8] = {1, {3}},
    [VKI_FORMAT_BGR8] = {1, {3}},    [VKI_FORMAT_RGBA8] = {1, {4}},
    [VKI_FORMAT_RGBA16F] = {2, {8}}, [VKI_FORMAT_RGBA32F] = {4, {16}},
    [VKI_FORMAT_NV12] = {1, {1, 2}},
};

static vki_status check_format(const vki_image_layout *layout, vki_error *error) {
    if ((size_t)layout->format >= COUNT_OF(formats) || formats[layout->format].channel_bytes == 0)
        return fail(error, VKI_ERROR_UNSUPPORTED, "there is no image format %u", layout->format);
    if (layout->width == 0 || layout->height == 0)
        return fail_argument(error, "an image cannot be empty");
    if (MAX(layout->width, layout->height) > LIMIT_IMAGE_SIDE)
        return fail(error, VKI_ERROR_LIMIT, "an image of %ux%u is past the limit of %d a side",
                    layout->width, layout->height, LIMIT_IMAGE_SIDE);
    return VKI_OK;
}

static vki_status add_plane(struct outline *outline, uint64_t offset, uint64_t pitch,
                            vki_error *error) {
    vki_image_layout *layout = &outline->layout;
    const struct format *format = &formats[layout->format];
    uint32_t index = layout->plane_count++;
    uint32_t subsampling = index == 0 ? 1 : 2;
    uint64_t rows = howmany(layout->height, subsampling);
    uint64_t row_bytes = (uint64_t)howmany(layout->width, subsampling) * format->pixel_bytes[index];

    offset = offset ?: outline->padded_bytes;
    pitch = pitch ?: row_bytes;
    if (pitch < row_bytes)
        return fail_argument(
            error, "plane %u: a pitch of %" PRIu64 " is less than the %" PRIu64 " bytes of a row",
            index, pitch, row_bytes);
    if (pitch > UINT32_MAX || offset > PTRDIFF_MAX)
        return fail_argument(error, "plane %u: the offset or the pitch is too large", index);
    if (offset % format->channel_bytes || pitch % format->channel_bytes)
        return fail_argument(error, "plane %u: the offset and the pitch must be multiples of %u",
                             index, format->channel_bytes);

    layout->planes[index].offset = offset;
    layout->planes[index].pitch = pitch;
    outline->packed_bytes += rows * row_bytes;
    outline->used_bytes = MAX(outline->used_bytes, offset + (rows - 1) * pitch + row_bytes);
    outline->padded_bytes = MAX(outline->padded_bytes, offset + rows * pitch);
    return VKI_OK;
}

vki_status vki_image_lay_out(const vki_image_layout *given, struct outline *ret, vki_error *error) {
    TRY(check_format(given, error));
    *ret = (struct outline){.layout = {given->format, given->width, given->height}};
    for (size_t i = 0; i < VKI_PLANES_MAX && formats[given->format].pixel_bytes[i] > 0; i++)
        TRY(add_plane(ret, given->planes[i].offset, given->planes[i].pitch, error));
    return VKI_OK;
}

vki_status vki_image_wrap(vki_buffer *buffer, const vki_image_layout *layout, vki_image **ret,
                          vki_error *error) {
    struct outline outline;

    TRY(vki_image_lay_out(layout, &outline, error));
    if (outline.used_bytes > buffer->size)
        return fail_argument(error, "the image ends at byte %" PRIu64 " of a buffer of %" PRIu64,
                             outline.used_bytes, buffer->size);

    vki_image *image = calloc(1, sizeof *image);
    if (!image)
        return fail_no_memory(error);
    atomic_init(&image->references, 1);
    atomic_fetch_add(&buffer->references, 1);
    image->buffer = buffer;
    image->layout = outline.layout;
    image->packed_bytes = outline.packed_bytes;
    *ret = image;
    return VKI_OK;
}

vki_status vki_image_new(vki_client *client, const vki_image_layout *layout,
                         const vki_buffer_options *options, vki_image **ret, vki_error *error) {
    struct outline outline;
    vki_buffer *buffer = NULL;

    TRY(vki_image_lay_out(layout, &outline, error));
    TRY(vki_buffer_new(client, outline.padded_bytes, options, &buffer, error));

    vki_status status = vki_image_wrap(buffer, layout, ret, error);
    if (status == VKI_OK)
        (*ret)->owns_buffer = true;
    vki_buffer_free(buffer);
    return status;
}

void vki_image_free(vki_image *image) {
    if (!image || !drop_reference(&image->references))
        return;
    vki_buffer_free(image->buffer);
    free(image);
}

const vki_image_layout *vki_image_layout_of(const vki_image *image) {
    return &image->layout;
}

vki_buffer *vki_image_buffer(const vki_image *image) {
    return image->buffer;
}

vki_status vki_image_lock(vki_image *image, vki_access access, void *ret[VKI_PLANES_MAX],
                          vki_error *error) {
    const vki_image_layout *layout = &image->layout;
    void *data = NULL;

    if (access == VKI_WRITE && !image->owns_buffer)
        access = VKI_READ_WRITE;
    TRY(vki_buffer_lock(image->buffer, access, &data, error));
    for (uint32_t i = 0; i < VKI_PLANES_MAX; i++)
        ret[i] = i < layout->plane_count ? (uint8_t *)data + layout->planes[i].offset : NULL;
    return VKI_OK;
}

vki_status vki_image_unlock(vki_image *image, vki_error *error) {
    return vki_buffer_unlock(image->buffer, error);
}

void vki_image_describe(const vki_image *image, struct wire_image *wire) {
    const vki_image_layout *layout = &image->layout;

    vkip__image__init(&wire->message);
    wire->message.buffer = image->buffer->handle;
    wire->message.format = layout->format;
    wire->message.width = layout->width;
    wire->message.height = layout->height;
    wire->message.n_planes = layout->plane_count;
    wire->message.planes = wire->pointers;
    for (uint32_t i = 0; i < layout->plane_count; i++) {
        vkip__plane__init(&wire->planes[i]);
        wire->planes[i].offset = layout->planes[i].offset;
        wire->planes[i].pitch = layout->planes[i].pitch;
        wire->pointers[i] = &wire->planes[i];
    }
}
