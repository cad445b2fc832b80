/* A 2-D image: how rows of pixels, a pitch apart, lie in a buffer of any kind. */
#pragma once

#include "base/error.h"

#define LIMIT_IMAGE_SIDE 32768

/* The numbers are those of the wire protocol and the C library. */
enum image_format {
    IMAGE_R8 = 1,
    IMAGE_RGB8 = 2,
    IMAGE_BGR8 = 3,
    IMAGE_RGBA8 = 4,
    IMAGE_RGBA16F = 5,
    IMAGE_RGBA32F = 6,
    IMAGE_NV12 = 7, /* Y, then pairs of U and V at half the width and height, rounded up */
};

enum {
    IMAGE_PLANES_MAX = 2
};

struct image_plane {
    uint64_t offset; /* in the buffer; like the pitch, a multiple of a channel's size only */
    uint64_t pitch;

    /* These follow from the format and the size. */
    uint32_t pixel_bytes, rows;
    uint64_t row_bytes;
};

struct image {
    enum image_format format;
    uint32_t width, height;
    uint32_t plane_count;
    struct image_plane planes[IMAGE_PLANES_MAX];
};

/* "NV12". */
const char *image_format_name(enum image_format format);

/* Checks the format and the size, and lays the planes out from offset 0 with no padding. */
int image_init(struct image *image, uint32_t format, uint32_t width, uint32_t height,
               struct error *err);
/* Whether the planes, whose offsets and pitches may have been changed, lie in such a buffer. */
int image_check(const struct image *image, uint64_t buffer_bytes, struct error *err);

/* From a plane's offset to the end of its last row, which has no padding. Saturates. */
uint64_t image_plane_extent(const struct image_plane *plane);

/* Of a checked image: the bytes of its pixels; and those from the first of them to the last. */
uint64_t image_packed_bytes(const struct image *image);
uint64_t image_span(const struct image *image, uint64_t *ret_offset);
