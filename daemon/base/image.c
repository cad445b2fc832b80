#include "base/image.h"

#include <inttypes.h>

static const struct format {
    const char *name;
    uint32_t channel_bytes;
    uint32_t pixel_bytes[IMAGE_PLANES_MAX];
} formats[] = {
    [IMAGE_R8] = {"R8", 1, {1}},           [IMAGE_RGB8] = {"RGB8", 1, {3}},
    [IMAGE_BGR8] = {"BGR8", 1, {3}},       [IMAGE_RGBA8] = {"RGBA8", 1, {4}},
    [IMAGE_RGBA16F] = {"RGBA16F", 2, {8}}, [IMAGE_RGBA32F] = {"RGBA32F", 4, {16}},
    [IMAGE_NV12] = {"NV12", 1, {1, 2}},
};

const char *image_format_name(enum image_format format) {
    return formats[format].name;
}

int image_init(struct image *image, uint32_t format, uint32_t width, uint32_t height,
               struct error *err) {
    uint64_t offset = 0;

    if (format >= COUNT_OF(formats) || !formats[format].name)
        return error_set(err, ERROR_UNSUPPORTED, "there is no image format %" PRIu32, format);
    if (width == 0 || height == 0)
        return error_set(err, ERROR_INVALID_ARGUMENT, "an image cannot be empty");
    if (MAX(width, height) > LIMIT_IMAGE_SIDE)
        return error_set(err, ERROR_LIMIT,
                         "an image of %" PRIu32 "x%" PRIu32 " is past the limit of %d a side",
                         width, height, LIMIT_IMAGE_SIDE);

    *image = (struct image){.format = format, .width = width, .height = height};
    for (uint32_t i = 0; i < IMAGE_PLANES_MAX && formats[format].pixel_bytes[i] > 0; i++) {
        struct image_plane *plane = &image->planes[image->plane_count++];
        uint32_t subsampling = i == 0 ? 1 : 2;

        plane->pixel_bytes = formats[format].pixel_bytes[i];
        plane->rows = (uint32_t)ceil_div(height, subsampling);
        plane->row_bytes = ceil_div(width, subsampling) * plane->pixel_bytes;
        plane->pitch = plane->row_bytes;
        plane->offset = offset;
        offset += image_plane_extent(plane);
    }
    return 0;
}

uint64_t image_plane_extent(const struct image_plane *plane) {
    return saturating_add(saturating_mul(plane->pitch, plane->rows - 1), plane->row_bytes);
}

static int check_plane(const struct image *image, const struct image_plane *plane,
                       uint64_t buffer_bytes, struct error *err) {
    uint32_t channel_bytes = formats[image->format].channel_bytes;

    if (plane->pitch < plane->row_bytes)
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "a pitch of %" PRIu64 " is less than the %" PRIu64 " bytes of a row",
                         plane->pitch, plane->row_bytes);
    if (plane->pitch > UINT32_MAX)
        return error_set(err, ERROR_LIMIT, "a pitch must be below 4 GiB");
    if (plane->offset % channel_bytes || plane->pitch % channel_bytes)
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "the offset and the pitch must be multiples of %" PRIu32, channel_bytes);
    if (!range_fits(plane->offset, image_plane_extent(plane), buffer_bytes))
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " do not fit in a buffer of %" PRIu64,
                         image_plane_extent(plane), plane->offset, buffer_bytes);
    return 0;
}

int image_check(const struct image *image, uint64_t buffer_bytes, struct error *err) {
    const struct image_plane *planes = image->planes;

    for (uint32_t i = 0; i < image->plane_count; i++)
        if (check_plane(image, &planes[i], buffer_bytes, err) < 0)
            return error_wrap(err, "plane %" PRIu32 " of a %" PRIu32 "x%" PRIu32 " %s image", i,
                              image->width, image->height, image_format_name(image->format));
    if (image->plane_count > 1 &&
        planes[0].offset < planes[1].offset + image_plane_extent(&planes[1]) &&
        planes[1].offset < planes[0].offset + image_plane_extent(&planes[0]))
        return error_set(err, ERROR_INVALID_ARGUMENT, "the image's planes overlap");
    return 0;
}

uint64_t image_packed_bytes(const struct image *image) {
    uint64_t bytes = 0;

    for (uint32_t i = 0; i < image->plane_count; i++)
        bytes += image->planes[i].rows * image->planes[i].row_bytes;
    return bytes;
}

uint64_t image_span(const struct image *image, uint64_t *ret_offset) {
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;

    for (uint32_t i = 0; i < image->plane_count; i++) {
        start = MIN(start, image->planes[i].offset);
        end = MAX(end, image->planes[i].offset + image_plane_extent(&image->planes[i]));
    }
    *ret_offset = start;
    return end - start;
}
