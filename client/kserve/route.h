/* From a request's method and path to what it asks for. */
#pragma once

#include "client/support/common.h"

#define MODEL_NAME_MAX 127

/* Beside the library's codes, for failures that have an HTTP status of their own. */
enum {
    ERROR_UNAUTHORISED = -401,
    ERROR_METHOD = -405,
    ERROR_TOO_LARGE = -413,
    ERROR_ENCODING = -415,
};

enum endpoint {
    ENDPOINT_LIVE,
    ENDPOINT_READY,
    ENDPOINT_SERVER,
    ENDPOINT_METRICS,
    ENDPOINT_INDEX,
    ENDPOINT_MODEL,
    ENDPOINT_MODEL_READY,
    ENDPOINT_MODEL_CONFIG,
    ENDPOINT_INFER,
};

struct route {
    enum endpoint endpoint;
    const char *method; /* the one that the path takes; also set with ERROR_METHOD */
    char model[MODEL_NAME_MAX + 1];
};

/* `path` still has its percent escapes, so that a name cannot pass for more of the path. */
int route_parse(const char *method, const char *path, struct route *ret, vki_error *err);
