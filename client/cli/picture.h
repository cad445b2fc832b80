/* Decoded pictures. Alpha is dropped, and colour profiles are ignored, as they are in training. */
#pragma once

#include "client/support/file.h"

#define LIMIT_PICTURE_PIXELS (UINT32_C(1) << 28)

struct extent {
    uint32_t width, height;
};

struct rectangle {
    uint32_t left, top;
    struct extent size;
};

struct picture {
    uint32_t width, height;
    uint32_t channels;     /* 1, 3, or 4 for writing */
    uint32_t sample_bytes; /* 1, or 2 in big-endian order */
    uint8_t *pixels;       /* interleaved, with no padding between rows */
};

static inline void picture_clear(struct picture *picture) {
    free(picture->pixels);
    picture->pixels = NULL;
}

static inline size_t picture_row_bytes(const struct picture *picture) {
    return (size_t)picture->width * picture->channels * picture->sample_bytes;
}

static inline uint8_t *picture_pixel(const struct picture *picture, size_t x, size_t y) {
    return picture->pixels + (y * picture->width + x) * picture->channels * picture->sample_bytes;
}

/* Gives a picture whose other fields are set its pixels. */
int picture_allocate(struct picture *picture, vki_error *err);
/* Turns the picture upright as an EXIF block says. `exif` starts at the TIFF header. */
int picture_orient(struct picture *picture, struct bytes exif, vki_error *err);

/* The decoders fill in a zeroed picture, upright, which the caller clears even if they fail. */
bool picture_is_png(struct bytes file);
int picture_decode_png(struct bytes file, struct picture *picture, vki_error *err);
bool picture_is_jpeg(struct bytes file);
int picture_decode_jpeg(struct bytes file, struct picture *picture, vki_error *err);

int picture_write_png(const char *path, const struct picture *picture, vki_error *err);
