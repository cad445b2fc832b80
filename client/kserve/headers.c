#include "headers.h"

#include <ctype.h>
#include <sodium.h>
#include <string.h>

#include "client/gateway/json.h"

#define BEARER "Bearer "

static const char *header(struct MHD_Connection *http, const char *name) {
    return MHD_lookup_connection_value(http, MHD_HEADER_KIND, name);
}

static bool has_token(const char *authorization, struct bytes token) {
    if (!authorization || strncasecmp(authorization, BEARER, strlen(BEARER)) != 0)
        return false;
    const char *given = authorization + strlen(BEARER);
    given += strspn(given, " ");
    return strlen(given) == token.size && sodium_memcmp(given, token.data, token.size) == 0;
}

static int check_access(struct MHD_Connection *http, const struct settings *settings,
                        vki_error *err) {
    if (settings->token.data &&
        !has_token(header(http, MHD_HTTP_HEADER_AUTHORIZATION), settings->token))
        return fail(err, ERROR_UNAUTHORISED, "the bearer token is missing or wrong");
    /* Any page in a browser can post to loopback. */
    if (!settings->token.data && !settings->allow_anonymous && header(http, MHD_HTTP_HEADER_ORIGIN))
        return fail(err, VKI_ERROR_DENIED,
                    "web pages are served only with --token-file or --allow-anonymous");
    return 0;
}

/* Leaves `*size` alone if the header is absent. */
static int read_size(struct MHD_Connection *http, const char *name, size_t *size, vki_error *err) {
    const char *text = header(http, name);
    char *end = NULL;

    if (!text)
        return 0;
    unsigned long long value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end)
        return fail_request(err, "%s is not a number of bytes", name);
    *size = MIN(value, PTRDIFF_MAX);
    return 0;
}

static int read_encoding(struct MHD_Connection *http, bool *ret_compressed, vki_error *err) {
    const char *name = header(http, MHD_HTTP_HEADER_CONTENT_ENCODING) ?: "identity";

    *ret_compressed = strcasecmp(name, "gzip") == 0 || strcasecmp(name, "deflate") == 0;
    if (!*ret_compressed && strcasecmp(name, "identity") != 0)
        return fail(err, ERROR_ENCODING, "the encoding '%s' is not gzip or deflate", name);
    return 0;
}

int headers_read(struct MHD_Connection *http, const char *method, const char *path,
                 struct exchange *exchange, vki_error *err) {
    const struct route *route = &exchange->route;
    bool is_routed = route_parse(method, path, &exchange->route, err) == 0;
    /* The probes of balancers and of Kubernetes carry no token, and no body is kept for them. */
    bool is_probe =
        is_routed && (route->endpoint == ENDPOINT_LIVE || route->endpoint == ENDPOINT_READY);
    size_t body_bytes = 0;

    exchange->json_bytes = SIZE_MAX;
    if ((!is_probe && check_access(http, &exchange->gateway->settings, err) != 0) || !is_routed ||
        read_size(http, MHD_HTTP_HEADER_CONTENT_LENGTH, &body_bytes, err) != 0 ||
        exchange_check_size(exchange, body_bytes, err) != 0 ||
        read_size(http, JSON_BYTES_HEADER, &exchange->json_bytes, err) != 0)
        return -1;
    return read_encoding(http, &exchange->is_compressed, err);
}
