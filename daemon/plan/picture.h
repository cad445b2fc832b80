/* How an image and a job's tensor are made from each other, as plain data. It is no part of a plan:
 * the plan reads or writes the dense tensor, whatever the image's format and size and the crops. */
#pragma once

#include "base/image.h"
#include "plan/plan.h"

/* Of one input: its pictures, and the pixels that their crops cover together. */
#define LIMIT_PICTURE_BATCH 1024
#define LIMIT_CROPPED_PIXELS (UINT64_C(1) << 31)
/* A crop may reach beyond its image, this far from the corner. */
#define LIMIT_CROP_REACH (4 * LIMIT_IMAGE_SIDE)

/* The numbers of these are those of the wire protocol. */
enum picture_layout {
    PICTURE_ANY_LAYOUT,
    PICTURE_CHANNELS_FIRST,
    PICTURE_CHANNELS_LAST,
};

enum picture_matrix {
    PICTURE_BT601,
    PICTURE_BT709,
};

enum picture_filter {
    PICTURE_LINEAR,
    PICTURE_NEAREST,
};

enum picture_clamp {
    PICTURE_CLAMP_TO_EDGE,
    PICTURE_CLAMP_TO_BORDER,
};

struct rectangle {
    uint32_t left, top, width, height;
};

/* A part of the image, and the pixels of the tensor that it is resized to. */
struct crop {
    float x, y, width, height;
    struct rectangle target; /* with no width: all of them */
};

struct picture {
    struct image image;
    uint32_t layout, matrix, filter, clamp;
    bool bgr, full_range;
    /* An element is (sample * range - mean) / std. A range of 0 is the default for the type. */
    float range, mean[3], std[3];
    float fill[3]; /* a sample, for the border and around a crop's target */

    /* Set by picture_fit(). */
    enum dtype dtype;
    uint32_t batch, channels, height, width;
    struct rectangle used; /* of the image; its corner has even coordinates */

    uint32_t crop_count; /* an input has at least one, and an output none */
    struct crop crops[];
};

/* Zeroed, padding included, so that pictures are compared with memcmp. The caller frees it. */
int picture_new(const struct image *image, size_t crop_count, struct picture **ret,
                struct error *err);
int picture_copy(const struct picture *picture, struct picture **ret, struct error *err);

static inline size_t picture_bytes(const struct picture *picture) {
    return sizeof *picture + picture->crop_count * sizeof *picture->crops;
}

static inline bool picture_is_input(const struct picture *picture) {
    return picture->crop_count > 0;
}

/* Checks the picture against its tensor, and fills in what was left to defaults. */
int picture_fit(struct picture *picture, const struct port *tensor, struct error *err);
