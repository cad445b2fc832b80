#include "http.h"

#include <math.h>
#include <poll.h>
#include <string.h>
#include <syslog.h>

#include "client/gateway/service.h"
#include "client/support/to_json.h"
#include "endpoints.h"
#include "headers.h"
#include "listener.h"

#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"
/* The daemon's own answer to a deadline should come before the connection is cut. */
#define JOB_GRACE_MS 5000.0

enum {
    CONNECTION_BYTES = 128 << 10, /* holds the headers, and each piece of a body */
    STOP_POLL_MS = 10,
};

struct request {
    struct exchange exchange;
    bool has_failed;
    vki_error error;
};

static unsigned status_of(int code) {
    switch (code) {
    case ERROR_UNAUTHORISED:
    case ERROR_METHOD:
    case ERROR_TOO_LARGE:
    case ERROR_ENCODING:
        return (unsigned)-code;
    case VKI_ERROR_INVALID_ARGUMENT:
    case VKI_ERROR_INVALID_MODEL:
    case VKI_ERROR_UNSUPPORTED:
    case VKI_ERROR_LIMIT:
    case VKI_ERROR_BAD_DATA:
        return MHD_HTTP_BAD_REQUEST;
    case VKI_ERROR_DENIED:
        return MHD_HTTP_FORBIDDEN;
    case VKI_ERROR_NOT_FOUND:
        return MHD_HTTP_NOT_FOUND;
    case VKI_ERROR_DEADLINE:
        return MHD_HTTP_GATEWAY_TIMEOUT;
    case VKI_ERROR_INTERNAL:
    case VKI_ERROR_IO:
    case VKI_ERROR_PROTOCOL:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    default:
        /* Later, or on another machine, it may well succeed. */
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
}

static double one_timeout_on(const struct gateway *gateway) {
    return now_ms() + (double)gateway->settings.timeout_s * 1e3;
}

static void begin_stage(struct MHD_Connection *http, double deadline_ms, bool busy) {
    struct connection *connection =
        MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

    if (connection) {
        connection->deadline_ms = deadline_ms;
        connection->busy = busy;
    }
}

static void add_headers(struct MHD_Response *response, const struct exchange *exchange,
                        unsigned status) {
    char number[sizeof "18446744073709551615"];

    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, exchange->content_type);
    if (exchange->response_json_bytes > 0) {
        (void)snprintf(number, sizeof number, "%zu", exchange->response_json_bytes);
        MHD_add_response_header(response, JSON_BYTES_HEADER, number);
    }
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, exchange->route.method);
    if (exchange->gateway->is_stopping)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
}

static enum MHD_Result respond(struct MHD_Connection *http, struct request *request) {
    struct exchange *exchange = &request->exchange;
    vki_error *err = &request->error;
    const unsigned status = request->has_failed ? status_of(err->code) : MHD_HTTP_OK;

    if (status == MHD_HTTP_INTERNAL_SERVER_ERROR)
        service_log(LOG_ERR, "%s", err->text);
    if (request->has_failed) {
        exchange_clear(exchange);
        if (respond_with_json(exchange, json_pack("{s:o}", "error", json_from_text(err->text)),
                              err) != 0)
            return MHD_NO;
    }

    struct MHD_Response *response = MHD_create_response_from_buffer(
        exchange->response.size, exchange->response.data, MHD_RESPMEM_MUST_FREE);
    if (!response)
        return MHD_NO;
    exchange->response = (struct bytes){0};
    add_headers(response, exchange, status);
    exchange->gateway->responses[status]++;
    begin_stage(http, one_timeout_on(exchange->gateway), true);
    enum MHD_Result result = MHD_queue_response(http, status, response);
    MHD_destroy_response(response);
    return result;
}

/* A client that is already sending its body would see a reset in the place of an early refusal. */
static bool waits_to_send(struct MHD_Connection *http) {
    return MHD_lookup_connection_value(http, MHD_HEADER_KIND, MHD_HTTP_HEADER_EXPECT) != NULL;
}

/* Called with the headers, with each piece of the body, and once more at its end. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *piece_bytes, void **state) {
    struct gateway *gateway = context;
    struct request *request = *state;

    if (!request) {
        *state = request = calloc(1, sizeof *request);
        if (!request)
            return MHD_NO;
        begin_stage(http, one_timeout_on(gateway), true);
        request->exchange.gateway = gateway;
        request->has_failed = headers_read(http, method, path, &request->exchange, &request->error);
        return request->has_failed && waits_to_send(http) ? respond(http, request) : MHD_YES;
    }
    if (*piece_bytes > 0) {
        if (!request->has_failed && request->exchange.route.endpoint == ENDPOINT_INFER &&
            exchange_append(&request->exchange, piece, *piece_bytes, &request->error) != 0) {
            request->has_failed = true;
            exchange_clear(&request->exchange);
        }
        *piece_bytes = 0;
        return MHD_YES;
    }
    begin_stage(http, one_timeout_on(gateway) + JOB_GRACE_MS, true);
    request->has_failed =
        request->has_failed || endpoint_answer(&request->exchange, &request->error) != 0;
    return respond(http, request);
}

static void on_completed(void *context, struct MHD_Connection *http, void **state,
                         enum MHD_RequestTerminationCode reason) {
    struct request *request = *state;

    begin_stage(http, one_timeout_on(context), false);
    if (request)
        exchange_clear(&request->exchange);
    free(request);
    *state = NULL;
}

static void on_connection(void *context, struct MHD_Connection *http, void **state,
                          enum MHD_ConnectionNotificationCode change) {
    struct gateway *gateway = context;

    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *state = connections_add(&gateway->connections, fd, one_timeout_on(gateway));
        if (!*state)
            (void)shutdown(fd, SHUT_RDWR);
    } else if (*state) {
        connections_remove(&gateway->connections, *state);
    }
}

static size_t keep_escapes(void *context, struct MHD_Connection *http, char *text) {
    return strlen(text);
}

static struct MHD_Daemon *start(struct gateway *gateway, int listen_fd) {
    const struct settings *settings = &gateway->settings;
    const bool has_tls = settings->key.data;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, settings->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, settings->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_VERSIONS},
        {MHD_OPTION_END, 0, NULL},
    };
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listen_fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)settings->max_connections, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, gateway},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, gateway},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)keep_escapes, NULL},
        {has_tls ? MHD_OPTION_ARRAY : MHD_OPTION_END, 0, tls},
        {MHD_OPTION_END, 0, NULL},
    };
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_ITC | (has_tls ? MHD_USE_TLS : 0);

    return MHD_start_daemon(flags, 0, NULL, NULL, on_request, gateway, MHD_OPTION_ARRAY, options,
                            MHD_OPTION_END);
}

/* No deadline that is set meanwhile can come sooner than one timeout from now. */
static int ms_until_next_cut(struct gateway *gateway) {
    double next_ms = fmin(one_timeout_on(gateway), connections_cut_overdue(&gateway->connections));

    return (int)fmax(ceil(next_ms - now_ms()), 0);
}

int http_serve(struct gateway *gateway, int listen_fd, int stop_fd, vki_error *err) {
    struct pollfd stop = {.fd = stop_fd, .events = POLLIN};
    struct MHD_Daemon *server = start(gateway, listen_fd);

    if (!server)
        return fail(err, VKI_ERROR_IO, "%s",
                    gateway->settings.key.data
                        ? "--tls-cert and --tls-key are not a PEM certificate and its unlocked key"
                        : "cannot start the HTTP server");
    listener_announce(&gateway->settings, listen_fd);
    service_ready();
    while (poll(&stop, 1, ms_until_next_cut(gateway)) <= 0)
        continue;

    gateway->is_stopping = true;
    (void)MHD_quiesce_daemon(server);
    (void)shutdown(listen_fd, SHUT_RDWR);
    while (connections_count(&gateway->connections, true) > 0) {
        (void)connections_cut_overdue(&gateway->connections);
        (void)poll(NULL, 0, STOP_POLL_MS);
    }
    MHD_stop_daemon(server);
    return 0;
}
