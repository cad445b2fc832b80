/* The daemon's metrics, then the gateway's own. */
#include <inttypes.h>

#include "endpoints.h"

#define PREFIX "vkinfer_kserve_"

static void print_head(FILE *stream, const char *name, const char *type, const char *help) {
    fprintf(stream, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

static void print_gauge(FILE *stream, const char *name, const char *help, size_t value) {
    print_head(stream, name, "gauge", help);
    fprintf(stream, PREFIX "%s %zu\n", name, value);
}

int endpoint_metrics(struct exchange *exchange, vki_error *err) {
    struct gateway *gateway = exchange->gateway;
    AUTO(vki_report) *daemon = NULL;
    vki_client *client = NULL;
    FILE *stream = open_memstream((char **)&exchange->response.data, &exchange->response.size);

    if (!stream)
        return fail_no_memory(err);
    if (catalog_client(&gateway->catalog, &client, err) == 0 &&
        vki_client_metrics(client, &daemon, err) == VKI_OK)
        fputs(field_text(daemon, "text"), stream);

    print_gauge(stream, "daemon_up", "Whether the daemon gave its metrics.", daemon != NULL);
    print_gauge(stream, "connections", "Open HTTP connections.",
                connections_count(&gateway->connections, false));
    print_gauge(stream, "memory_bytes", "Memory counted against --max-memory.",
                gateway->memory_bytes);
    print_head(stream, "responses_total", "counter", "Responses by HTTP status.");
    for (unsigned status = 0; status < HTTP_STATUS_LIMIT; status++)
        if (gateway->responses[status] > 0)
            fprintf(stream, PREFIX "responses_total{code=\"%u\"} %" PRIuFAST64 "\n", status,
                    atomic_load(&gateway->responses[status]));
    exchange->content_type = "text/plain; version=0.0.4; charset=utf-8";
    return file_finish(stream, err);
}
