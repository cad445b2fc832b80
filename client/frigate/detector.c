#include "detector.h"

#include <string.h>

#include "client/support/job.h"

/* D-FINE scales its boxes by this second input. */
#define SIZES_INPUT "orig_target_sizes"
#define NO_INPUT SIZE_MAX

enum {
    FRIGATE_DEFAULT_SIDE = 320
};

struct detector {
    vki_model *model;
    vki_job *job;
    size_t picture_input, sizes_input;
};

static int find_inputs(detector *self, vki_error *err) {
    self->picture_input = self->sizes_input = NO_INPUT;
    for (size_t i = 0; i < vki_model_input_count(self->model); i++) {
        const vki_port *port = vki_model_input(self->model, i);
        if (strcmp(port->name, SIZES_INPUT) == 0)
            self->sizes_input = i;
        else if (self->picture_input == NO_INPUT)
            self->picture_input = i;
        else if (!port->optional)
            return fail(err, VKI_ERROR_UNSUPPORTED, "Frigate has no value for the input '%s'",
                        port->name);
    }
    if (self->picture_input == NO_INPUT)
        return fail(err, VKI_ERROR_UNSUPPORTED, "the model has no input for a picture");
    return 0;
}

int detector_load(vki_client *client, int fd, const char *name, vki_precision precision,
                  detector **ret, vki_error *err) {
    vki_model_options options = {
        .size = sizeof options, .label = name, .precision = precision, .flags = VKI_MODEL_PINNED};
    vki_job_options schedule = {.size = sizeof schedule, .priority = VKI_PRIORITY_URGENT};
    AUTO(detector) *self = calloc(1, sizeof *self);

    if (!self)
        return fail_no_memory(err);
    if (vki_model_load_fd(client, fd, &options, &self->model, err) != VKI_OK ||
        find_inputs(self, err) != 0 || vki_job_new(self->model, &self->job, err) != VKI_OK ||
        vki_job_set_options(self->job, &schedule, err) != VKI_OK)
        return -1;
    *ret = self;
    self = NULL;
    return 0;
}

void detector_free(detector *self) {
    if (!self)
        return;
    vki_job_free(self->job);
    vki_model_free(self->model);
    free(self);
}

static int run_picture(detector *self, const struct array *picture, struct picture_size size,
                       vki_error *err) {
    if (self->sizes_input != NO_INPUT) {
        int64_t room[2];
        struct array sizes = {
            vki_model_input(self->model, self->sizes_input)->dtype, {2, {1, 2}}, room};
        array_set(&sizes, 0, (double)size.width);
        array_set(&sizes, 1, (double)size.height);
        if (job_copy_array(self->job, self->sizes_input, &sizes, err) != 0)
            return -1;
    }
    if (job_copy_array(self->job, self->picture_input, picture, err) != 0)
        return -1;
    return vki_job_run(self->job, err) == VKI_OK ? 0 : -1;
}

/* Frigate names a model before it says what size its pictures have, so open sizes are a guess. */
static struct shape likely_shape(const vki_port *port) {
    struct shape shape = {4, {1, 3, FRIGATE_DEFAULT_SIDE, FRIGATE_DEFAULT_SIDE}};

    if (port->rank != (int32_t)shape.rank)
        return shape;
    if (port->shape[3] == 3)
        shape = (struct shape){4, {1, FRIGATE_DEFAULT_SIDE, FRIGATE_DEFAULT_SIDE, 3}};
    for (uint32_t axis = 0; axis < shape.rank; axis++)
        if (port->shape[axis] >= 0)
            shape.dims[axis] = port->shape[axis];
    return shape;
}

int detector_warm(detector *self, vki_error *err) {
    const vki_port *port = vki_model_input(self->model, self->picture_input);
    CLEANUP(array_clear) struct array black = {port->dtype, likely_shape(port)};
    struct picture_size size;

    if (picture_size_of(&black.shape, &size, err) != 0 || array_allocate(&black, err) != 0)
        return fail_within(err, "input '%s'", port->name);
    return run_picture(self, &black, size, err);
}

int detector_run(detector *self, const struct request *request, struct detections *ret,
                 vki_error *err) {
    struct prediction prediction = {request->size, vki_model_output_count(self->model)};

    if (run_picture(self, &request->picture, request->size, err) != 0)
        return err->code != VKI_ERROR_INVALID_ARGUMENT
                   ? -1
                   : fail_within(err, "check width, height, input_tensor and input_dtype in "
                                      "Frigate's configuration");
    for (size_t i = 0; i < MIN(prediction.output_count, DETECTOR_OUTPUTS_MAX); i++)
        prediction.outputs[i] = job_output_array(self->job, i);
    return boxes_decode(request->type, &prediction, ret, err);
}
