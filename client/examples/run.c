/* Runs a model that has one float32 input on a tensor of ones, and prints the start of each
 * float32 output.
 *
 *     cc run.c $(pkg-config --cflags --libs vkinfer) -o run && ./run model.onnx */
#include <stdio.h>

#include <vkinfer.h>

enum {
    RANK_MAX = 8,
    SHOWN_MAX = 8,
};

static size_t count_elements(const vki_tensor *tensor) {
    size_t count = 1;

    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->shape[axis];
    return count;
}

static vki_status set_ones(vki_client *client, vki_job *job, const vki_port *port,
                           vki_error *error) {
    int64_t shape[RANK_MAX];
    vki_tensor tensor = {.dtype = VKI_FLOAT32, .shape = shape};

    for (int axis = 0; port && axis < port->rank && axis < RANK_MAX; axis++)
        shape[tensor.rank++] = port->shape[axis] < 0 ? 1 : port->shape[axis];

    size_t count = count_elements(&tensor);
    vki_status status = vki_buffer_new(client, count * sizeof(float), NULL, &tensor.buffer, error);
    if (status != VKI_OK)
        return status;
    float *elements = vki_buffer_data(tensor.buffer);
    for (size_t i = 0; i < count; i++)
        elements[i] = 1;

    status = vki_job_set_input(job, 0, &tensor, error);
    vki_buffer_free(tensor.buffer); /* the job keeps it */
    return status;
}

static void print_outputs(const vki_model *model, const vki_job *job) {
    for (size_t index = 0; index < vki_model_output_count(model); index++) {
        const vki_tensor *tensor = vki_job_output(job, index);
        const float *elements = vki_job_output_data(job, index);

        if (tensor->dtype != VKI_FLOAT32)
            continue;
        printf("output %zu:", index);
        for (size_t i = 0; i < count_elements(tensor) && i < SHOWN_MAX; i++)
            printf(" %g", elements[i]);
        printf("\n");
    }
}

int main(int argc, char **argv) {
    vki_client *client = NULL;
    vki_model *model = NULL;
    vki_job *job = NULL;
    vki_error error;

    if (argc != 2) {
        fprintf(stderr, "usage: run MODEL\n");
        return 2;
    }
    bool failed =
        vki_client_connect(NULL, &client, &error) ||
        vki_model_load(client, argv[1], NULL, &model, &error) || vki_job_new(model, &job, &error) ||
        set_ones(client, job, vki_model_input(model, 0), &error) || vki_job_run(job, &error);
    if (failed)
        fprintf(stderr, "%s: %s\n", vki_status_name(error.code), error.text);
    else
        print_outputs(model, job);

    vki_job_free(job);
    vki_model_free(model);
    vki_client_free(client);
    return failed;
}
