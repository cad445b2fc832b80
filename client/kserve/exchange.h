/* One request and its response, apart from how HTTP carries them. */
#pragma once

#include "catalog.h"
#include "connections.h"
#include "settings.h"

#define HTTP_STATUS_LIMIT 600
#define JSON_BYTES_HEADER "Inference-Header-Content-Length"

/* What all requests share. */
struct gateway {
    struct settings settings;
    struct catalog catalog;
    struct connections connections;
    atomic_bool is_stopping;
    atomic_size_t memory_bytes;
    atomic_uint_fast64_t responses[HTTP_STATUS_LIMIT];
};

struct exchange {
    struct gateway *gateway;
    struct route route;
    size_t memory_bytes; /* its share of the gateway's */

    struct bytes body;
    size_t body_capacity;
    size_t json_bytes; /* SIZE_MAX: the whole body */
    bool is_compressed;

    struct bytes response;
    const char *content_type;
    size_t response_json_bytes; /* nonzero when binary tensors follow */
};

void exchange_clear(struct exchange *exchange);
/* Counts memory against --max-memory until the exchange is cleared. */
int exchange_charge(struct exchange *exchange, size_t bytes, vki_error *err);

int exchange_check_size(const struct exchange *exchange, uint64_t bytes, vki_error *err);
int exchange_append(struct exchange *exchange, const void *data, size_t size, vki_error *err);
/* Replaces a body of gzip or deflate, within the same limits. */
int exchange_inflate(struct exchange *exchange, vki_error *err);
