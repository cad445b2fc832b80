#include <inttypes.h>

#include "drift.h"
#include "inputs.h"
#include "print.h"

typedef const vki_port *port_at(const vki_model *model, size_t index);

static void print_ports(const vki_model *model, port_at *at, const char *role) {
    const vki_port *port = NULL;

    for (size_t i = 0; (port = at(model, i)); i++) {
        printf("%s ", role);
        print_text(stdout, port->name);
        printf(": %s %s", vki_dtype_name(port->dtype), port->rank < 0 ? "of any shape" : "[");
        for (int axis = 0; axis < port->rank; axis++) {
            printf("%s", axis > 0 ? ", " : "");
            if (port->shape[axis] >= 0)
                printf("%" PRId64, port->shape[axis]);
            else
                print_text(stdout, port->dim_names[axis] ?: "?");
        }
        printf("%s%s\n", port->rank < 0 ? "" : "]", port->optional ? ", optional" : "");
    }
}

static json_t *shape_to_json(const vki_port *port) {
    json_t *list = port->rank < 0 ? json_null() : json_array();

    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names[axis];
        if (port->shape[axis] >= 0)
            list = json_with_item(list, json_integer(port->shape[axis]));
        else
            list = json_with_item(list, name ? json_from_text(name) : json_null());
    }
    return list;
}

static json_t *ports_to_json(const vki_model *model, port_at *at) {
    json_t *list = json_array();
    const vki_port *port = NULL;

    for (size_t i = 0; (port = at(model, i)); i++)
        list = json_with_item(list, json_pack("{sosssosb}", "name", json_from_text(port->name),
                                              "dtype", vki_dtype_name(port->dtype), "shape",
                                              shape_to_json(port), "optional", port->optional));
    return list;
}

static json_t *check_to_json(const vki_model *model, const vki_report *unsupported, json_t *drift) {
    json_t *root = json_from_report(vki_model_info(model));

    if (drift)
        root = json_with_field(root, "fp16", json_incref(drift));
    root = json_with_field(root, "inputs", ports_to_json(model, vki_model_input));
    root = json_with_field(root, "outputs", ports_to_json(model, vki_model_output));
    return json_with_field(root, "unsupported", json_from_report(unsupported));
}

static void print_check(const vki_model *model, const vki_report *unsupported) {
    const vki_report *info = vki_model_info(model);

    printf("opset %" PRId64 ", %" PRId64 " nodes\n", field_integer(info, "opset"),
           field_integer(info, "node_count"));
    print_ports(model, vki_model_input, "input");
    print_ports(model, vki_model_output, "output");
    for (size_t i = 0; i < vki_report_count(unsupported); i++) {
        printf("unsupported: ");
        print_text(stdout, vki_report_text(vki_report_at(unsupported, i)));
        printf("\n");
    }
}

int command_check(struct session *session, vki_error *err) {
    const struct options *options = session->options;
    AUTO(vki_report) *report = NULL;
    json_auto_t *drift = NULL;

    if (vki_model_check(session->model, &report, err) != VKI_OK)
        return -1;
    const vki_report *unsupported = vki_report_get(report, "unsupported");
    size_t count = vki_report_count(unsupported);
    if (count == 0 && options->inputs.count + options->shapes.count > 0 &&
        (inputs_describe(session, err) != 0 || vki_job_prepare(session->job, err) != VKI_OK))
        return -1;
    if (count == 0 && options->precision == VKI_PRECISION_FP16 && options->inputs.count > 0 &&
        drift_measure(session, &drift, err) != 0)
        return -1;

    session->has_answered = true;
    if (!options->json)
        print_check(session->model, unsupported);
    else if (print_json(stdout, check_to_json(session->model, unsupported, drift), err) != 0)
        return -1;
    if (count > 0)
        return fail(err, VKI_ERROR_UNSUPPORTED, "the model cannot run: %s%s",
                    vki_report_text(vki_report_at(unsupported, 0)), count > 1 ? "; and more" : "");

    if (!options->json)
        printf("everything is supported\n");
    if (!options->json && drift)
        drift_print(drift);
    return 0;
}
