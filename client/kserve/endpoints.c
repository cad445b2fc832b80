/* Health and metadata. */
#include "endpoints.h"

#include <string.h>

#include "client/support/to_json.h"
#include "tensors.h"

#define PLATFORM "onnx_onnxv1"

int respond_with_json(struct exchange *exchange, json_t *value, vki_error *err) {
    char *text = json_dumps(value, JSON_COMPACT);

    json_decref(value);
    if (!text)
        return fail_no_memory(err);
    exchange->response = (struct bytes){(uint8_t *)text, strlen(text)};
    exchange->content_type = "application/json";
    return 0;
}

static int answer_live(struct exchange *exchange, vki_error *err) {
    return respond_with_json(exchange, json_pack("{s:b}", "live", true), err);
}

static int answer_ready(struct exchange *exchange, vki_error *err) {
    AUTO(vki_report) *status = NULL;
    vki_client *client = NULL;

    if (exchange->gateway->is_stopping)
        return fail(err, VKI_ERROR_BUSY, "the gateway is stopping");
    if (catalog_client(&exchange->gateway->catalog, &client, err) != 0 ||
        vki_client_status(client, &status, err) != VKI_OK)
        return -1;
    if (!vki_report_get(status, "device"))
        return fail(err, VKI_ERROR_NO_DEVICE, "the daemon has no device");
    return respond_with_json(exchange, json_pack("{s:b}", "ready", true), err);
}

static int answer_server(struct exchange *exchange, vki_error *err) {
    json_t *server = json_pack("{s:s, s:s, s:[s, s]}", "name", "vkinfer", "version", vki_version(),
                               "extensions", "binary_tensor_data", "model_configuration");

    return respond_with_json(exchange, server, err);
}

static int answer_index(struct exchange *exchange, vki_error *err) {
    AUTO(vki_report) *report = NULL;
    vki_client *client = NULL;

    if (catalog_client(&exchange->gateway->catalog, &client, err) != 0 ||
        vki_store_list(client, &report, err) != VKI_OK)
        return -1;

    const vki_report *models = vki_report_get(report, "models");
    json_t *list = json_array();
    for (size_t i = 0; i < vki_report_count(models); i++) {
        json_t *name = json_from_text(field_text(vki_report_at(models, i), "name"));
        list = json_with_item(list, json_pack("{s:o, s:s, s:s}", "name", name, "version",
                                              MODEL_VERSION, "state", "READY"));
    }
    return respond_with_json(exchange, list, err);
}

/* The protocol cannot say that a rank is unknown. */
static json_t *describe_shape(const vki_port *port) {
    json_t *sizes = port->rank < 0 ? json_pack("[i]", -1) : json_array();

    for (int32_t axis = 0; axis < port->rank; axis++)
        sizes = json_with_item(sizes, json_integer(port->shape[axis]));
    return sizes;
}

static json_t *describe_for_metadata(const vki_port *port) {
    return json_pack("{s:o, s:s, s:o}", "name", json_from_text(port->name), "datatype",
                     datatype_name(port->dtype), "shape", describe_shape(port));
}

static json_t *describe_for_config(const vki_port *port) {
    return json_pack("{s:o, s:s+, s:o}", "name", json_from_text(port->name), "data_type", "TYPE_",
                     datatype_name(port->dtype), "dims", describe_shape(port));
}

/* Inputs with default values are left out, since clients fill in all that they are told of. */
static json_t *describe_ports(const vki_model *model,
                              const vki_port *(*port_at)(const vki_model *, size_t),
                              json_t *(*describe)(const vki_port *)) {
    json_t *list = json_array();

    for (size_t i = 0; port_at(model, i) && !port_at(model, i)->optional; i++)
        list = json_with_item(list, describe(port_at(model, i)));
    return list;
}

static json_t *describe_model(enum endpoint endpoint, json_t *name, const vki_model *model) {
    if (endpoint == ENDPOINT_MODEL_READY)
        return json_pack("{s:o, s:b}", "name", name, "ready", true);
    if (endpoint == ENDPOINT_MODEL)
        return json_pack("{s:o, s:[s], s:s, s:o, s:o}", "name", name, "versions", MODEL_VERSION,
                         "platform", PLATFORM, "inputs",
                         describe_ports(model, vki_model_input, describe_for_metadata), "outputs",
                         describe_ports(model, vki_model_output, describe_for_metadata));
    /* A batch size of 0 tells Triton's clients that the shapes are whole. */
    return json_pack("{s:o, s:s, s:s, s:i, s:o, s:o}", "name", name, "platform", PLATFORM,
                     "backend", "vkinfer", "max_batch_size", 0, "input",
                     describe_ports(model, vki_model_input, describe_for_config), "output",
                     describe_ports(model, vki_model_output, describe_for_config));
}

static int answer_model(struct exchange *exchange, vki_error *err) {
    const struct route *route = &exchange->route;
    CLEANUP(lease_end) struct lease lease = {0};

    if (lease_begin(&lease, &exchange->gateway->catalog, route->model, true, err) != 0)
        return -1;
    return respond_with_json(
        exchange, describe_model(route->endpoint, json_from_text(route->model), lease.model), err);
}

int endpoint_answer(struct exchange *exchange, vki_error *err) {
    static int (*const answers[])(struct exchange *, vki_error *) = {
        [ENDPOINT_LIVE] = answer_live,         [ENDPOINT_READY] = answer_ready,
        [ENDPOINT_SERVER] = answer_server,     [ENDPOINT_METRICS] = endpoint_metrics,
        [ENDPOINT_INDEX] = answer_index,       [ENDPOINT_MODEL] = answer_model,
        [ENDPOINT_MODEL_READY] = answer_model, [ENDPOINT_MODEL_CONFIG] = answer_model,
        [ENDPOINT_INFER] = endpoint_infer,
    };

    return answers[exchange->route.endpoint](exchange, err);
}
