#include "exchange.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "client/gateway/json.h"

enum {
    MIB_SHIFT = 20,
    INFLATE_BYTES = 16 << 10,
    GZIP_OR_ZLIB = MAX_WBITS + 32,
};

void exchange_clear(struct exchange *exchange) {
    bytes_clear(&exchange->body);
    bytes_clear(&exchange->response);
    exchange->gateway->memory_bytes -= exchange->memory_bytes;
    exchange->memory_bytes = exchange->body_capacity = exchange->response_json_bytes = 0;
}

int exchange_charge(struct exchange *exchange, size_t bytes, vki_error *err) {
    struct gateway *gateway = exchange->gateway;
    const uint64_t most = gateway->settings.max_memory_bytes;

    if (bytes > most - exchange->memory_bytes)
        return fail(err, ERROR_TOO_LARGE,
                    "the request needs more than the %" PRIu64
                    " MiB of --max-memory; binary tensors need less than JSON",
                    most >> MIB_SHIFT);
    if (atomic_fetch_add(&gateway->memory_bytes, bytes) + bytes > most) {
        gateway->memory_bytes -= bytes;
        return fail(err, VKI_ERROR_BUSY, "other requests hold the %" PRIu64 " MiB of --max-memory",
                    most >> MIB_SHIFT);
    }
    exchange->memory_bytes += bytes;
    return 0;
}

int exchange_check_size(const struct exchange *exchange, uint64_t bytes, vki_error *err) {
    const uint64_t most = exchange->gateway->settings.max_body_bytes;

    if (bytes > most)
        return fail(err, ERROR_TOO_LARGE, "the body is over the %" PRIu64 " MiB of --max-body",
                    most >> MIB_SHIFT);
    return 0;
}

/* Only what has arrived is charged, so that announcing a body takes nothing from others. */
int exchange_append(struct exchange *exchange, const void *data, size_t size, vki_error *err) {
    struct bytes *body = &exchange->body;

    if (exchange_check_size(exchange, body->size + size, err) != 0 ||
        exchange_charge(exchange, size, err) != 0)
        return -1;
    if (body->size + size >= exchange->body_capacity) {
        size_t capacity = 2 * (body->size + size) + 1;
        uint8_t *grown = realloc(body->data, capacity);
        if (!grown)
            return fail_no_memory(err);
        body->data = grown;
        exchange->body_capacity = capacity;
    }
    memcpy(body->data + body->size, data, size);
    body->size += size;
    return 0;
}

int exchange_inflate(struct exchange *exchange, vki_error *err) {
    CLEANUP(bytes_clear) struct bytes packed = exchange->body;
    CLEANUP(inflateEnd) z_stream stream = {.next_in = packed.data, .avail_in = (uInt)packed.size};
    int status = inflateInit2(&stream, GZIP_OR_ZLIB);

    exchange->body = (struct bytes){0};
    exchange->body_capacity = 0;
    while (status == Z_OK) {
        uint8_t piece[INFLATE_BYTES];
        stream.next_out = piece;
        stream.avail_out = sizeof piece;
        status = inflate(&stream, Z_NO_FLUSH);
        if (exchange_append(exchange, piece, sizeof piece - stream.avail_out, err) != 0)
            return -1;
    }
    if (status != Z_STREAM_END || stream.total_in != packed.size)
        return fail_request(err, "the body is not one whole stream of gzip or deflate");
    return 0;
}
