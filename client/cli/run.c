#include "inputs.h"
#include "outputs.h"
#include "ranking.h"

enum {
    PREVIEW_ELEMENTS = 8
};

struct run {
    struct inputs inputs;
    struct outputs outputs;
    struct labels labels;
    struct ranking ranking;
    vki_report *status;
    double gpu_ms, total_ms;
};

static void run_clear(struct run *run) {
    inputs_clear(&run->inputs);
    outputs_clear(&run->outputs);
    labels_clear(&run->labels);
    ranking_clear(&run->ranking);
    vki_report_free(run->status);
}

static void print_tensor(const char *role, const char *name, const struct array *array) {
    printf("%s ", role);
    print_text(stdout, name);
    printf(": %s %s", vki_dtype_name(array->dtype), shape_format(&array->shape).text);
}

static void print_preview(const struct array *array) {
    size_t count = shape_elements(&array->shape);

    printf(" [");
    for (size_t i = 0; i < MIN(count, PREVIEW_ELEMENTS); i++)
        printf("%s%.*g", i > 0 ? ", " : "", dtype_is_float(array->dtype) ? 6 : 16,
               array_get(array, i));
    printf("%s]", count > PREVIEW_ELEMENTS ? ", ..." : "");
}

static void print_run(const struct run *run) {
    for (size_t i = 0; i < run->inputs.count; i++) {
        const struct input *input = &run->inputs.items[i];
        if (input->prepared.text[0]) {
            print_tensor("input", input->port->name, &input->array);
            printf(" (%s)\n", input->prepared.text);
        }
    }
    for (size_t i = 0; i < run->outputs.count; i++) {
        const struct output *output = &run->outputs.items[i];

        print_tensor("output", output->name, &output->array);
        if (output->file) {
            printf(" -> ");
            print_text(stdout, output->file);
        } else if (run->ranking.rows == 0) {
            print_preview(&output->array);
        }
        printf("\n");
    }
    ranking_print(&run->ranking);
    print_device(run->status);
    printf("time: %.3f ms on the device, %.3f ms for the job\n", run->gpu_ms, run->total_ms);
}

static json_t *run_to_json(const struct run *run) {
    json_t *outputs = json_array();

    for (size_t i = 0; i < run->outputs.count; i++) {
        const struct output *output = &run->outputs.items[i];
        json_t *entry = json_pack("{sossso}", "name", json_from_text(output->name), "dtype",
                                  vki_dtype_name(output->array.dtype), "shape",
                                  json_from_shape(&output->array.shape));

        if (output->file)
            entry = json_with_field(entry, "file", json_from_text(output->file));
        outputs = json_with_item(outputs, entry);
    }

    json_t *root =
        json_pack("{sosfsf}", "outputs", outputs, "gpu_ms", run->gpu_ms, "job_ms", run->total_ms);
    if (run->ranking.rows > 0)
        root = json_with_field(root, "top", ranking_to_json(&run->ranking));
    return json_with_device(root, run->status);
}

static int read_files(const struct session *session, struct run *run, vki_error *err) {
    const char *labels = session->options->labels;

    if (labels && labels_read(labels, &run->labels, err) != 0)
        return fail_within(err, "%s", labels);
    if (inputs_read(session, &run->inputs, err) != 0)
        return -1;
    for (size_t i = 0; i < run->inputs.count; i++) {
        const struct input *input = &run->inputs.items[i];
        if (!input->file && (!input->port->optional || input->has_shape))
            return fail_file(err, "input '%s' is missing; give it with -i %s=FILE",
                             input->port->name, input->port->name);
    }
    return 0;
}

int command_run(struct session *session, vki_error *err) {
    const struct options *options = session->options;
    CLEANUP(run_clear) struct run run = {0};

    if (read_files(session, &run, err) != 0 || inputs_bind(&run.inputs, session->job, err) != 0)
        return -1;
    double start = now_ms();
    if (vki_job_run(session->job, err) != VKI_OK)
        return -1;
    run.total_ms = now_ms() - start;
    run.gpu_ms = (double)vki_job_gpu_ns(session->job) * 1e-6;

    if (outputs_collect(session, &run.outputs, err) != 0 ||
        (options->output && outputs_write(options, &run.outputs, err) != 0))
        return -1;
    const struct output *first = &run.outputs.items[0];
    if (options->top > 0 &&
        ranking_make(&first->array, options->top, &run.labels, &run.ranking, err) != 0)
        return fail_within(err, "output '%s'", first->name);
    if (vki_client_status(session->client, &run.status, err) != VKI_OK)
        return -1;

    if (options->json)
        return print_json(stdout, run_to_json(&run), err);
    print_run(&run);
    return 0;
}
