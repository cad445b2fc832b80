/* Frigate's three requests: a JSON header, and for two of them a payload. */
#pragma once

#include <limits.h>

#include "boxes.h"

enum request_kind {
    REQUEST_PICTURE,
    REQUEST_MODEL_QUERY,
    REQUEST_MODEL_UPLOAD,
};

struct request {
    enum request_kind kind;
    char model_name[NAME_MAX + 1]; /* safe as the name of a file */
    struct bytes model;

    const struct model_type *type;
    struct array picture;
    struct picture_size size;
};

/* The request points into the payload. Its kind is set even on failure, so that the reply can have
 * the form that the client waits for. */
int request_parse(const struct bytes *parts, size_t count, struct request *ret, vki_error *err);
/* The shape has any of Frigate's four orders of dimensions. */
int picture_size_of(const struct shape *shape, struct picture_size *ret, vki_error *err);
