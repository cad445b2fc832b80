/* From a detector's outputs to the rows that Frigate reads. It needs no daemon. */
#pragma once

#include "client/support/array.h"

#define DETECTIONS_MAX 20
#define DETECTOR_OUTPUTS_MAX 3

/* A row of the reply. Coordinates are fractions of the picture. */
struct detection {
    float label, score, top, left, bottom, right;
};

/* By falling score; the rest are zeros. */
struct detections {
    struct detection rows[DETECTIONS_MAX];
};

struct picture_size {
    int64_t width, height;
};

/* What a model gave for one picture. */
struct prediction {
    struct picture_size picture;
    size_t output_count; /* of which the first DETECTOR_OUTPUTS_MAX are here */
    struct array outputs[DETECTOR_OUTPUTS_MAX];
};

struct model_type;

/* By Frigate's name for it. */
int model_type_find(const char *name, const struct model_type **ret, vki_error *err);
/* Fails if the outputs are not those of the type, or hold values that are not finite. */
int boxes_decode(const struct model_type *type, const struct prediction *prediction,
                 struct detections *ret, vki_error *err);
