#include "route.h"

#include <microhttpd.h>
#include <string.h>

#include "tensors.h"

enum {
    ESCAPE_BYTES = 3
};

static const struct path {
    bool of_model; /* the text follows a model's name and version */
    const char *text, *method;
} paths[] = {
    [ENDPOINT_LIVE] = {false, "/v2/health/live", "GET"},
    [ENDPOINT_READY] = {false, "/v2/health/ready", "GET"},
    [ENDPOINT_SERVER] = {false, "/v2", "GET"},
    [ENDPOINT_METRICS] = {false, "/metrics", "GET"},
    [ENDPOINT_INDEX] = {false, "/v2/repository/index", "POST"},
    [ENDPOINT_MODEL] = {true, "", "GET"},
    [ENDPOINT_MODEL_READY] = {true, "/ready", "GET"},
    [ENDPOINT_MODEL_CONFIG] = {true, "/config", "GET"},
    [ENDPOINT_INFER] = {true, "/infer", "POST"},
};

static bool skip(const char **text, const char *prefix) {
    if (strncmp(*text, prefix, strlen(prefix)) != 0)
        return false;
    *text += strlen(prefix);
    return true;
}

static int parse_model(const char **rest, struct route *route, vki_error *err) {
    char name[ESCAPE_BYTES * MODEL_NAME_MAX + 1] = {0};
    size_t length = strcspn(*rest, "/");

    if (length < sizeof name)
        memcpy(name, *rest, length);
    *rest += length;
    length = MHD_http_unescape(name);
    if (length == 0 || length > MODEL_NAME_MAX || strlen(name) != length)
        return fail(err, VKI_ERROR_NOT_FOUND, "a model's name is 1 to %d bytes of text",
                    MODEL_NAME_MAX);
    memcpy(route->model, name, length + 1);
    if (skip(rest, "/versions/") && !(skip(rest, MODEL_VERSION) && strcspn(*rest, "/") == 0))
        return fail(err, VKI_ERROR_NOT_FOUND, "a model has only the version " MODEL_VERSION);
    return 0;
}

int route_parse(const char *method, const char *path, struct route *ret, vki_error *err) {
    const char *rest = path;
    bool of_model = skip(&rest, "/v2/models/");

    *ret = (struct route){0};
    if (of_model && parse_model(&rest, ret, err) != 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const char *end = rest;
        if (paths[i].of_model != of_model || !skip(&end, paths[i].text) ||
            (*end && strcmp(end, "/") != 0))
            continue;
        ret->endpoint = (enum endpoint)i;
        ret->method = paths[i].method;
        if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, ret->method) != 0)
            return fail(err, ERROR_METHOD, "%s takes %s, not %s", path, ret->method, method);
        return 0;
    }
    return fail(err, VKI_ERROR_NOT_FOUND, "there is no route %s", path);
}
