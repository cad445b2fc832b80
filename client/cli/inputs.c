#include "inputs.h"

#include <string.h>

/* Splits "NAME=VALUE". Both may hold "=", so the longest name that the model has wins. */
static struct input *find_named(struct inputs *inputs, const char *word, const char **ret_value) {
    struct input *found = NULL;

    *ret_value = word;
    for (size_t i = 0; i < inputs->count; i++) {
        const char *name = inputs->items[i].port->name;
        size_t length = strlen(name);

        if (strncmp(word, name, length) == 0 && word[length] == '=' &&
            word + length >= *ret_value) {
            found = &inputs->items[i];
            *ret_value = word + length + 1;
        }
    }
    return found;
}

static int refuse_name(const vki_model *model, const char *word, vki_error *err) {
    AUTO_FREE char *name = strndup(word, strcspn(word, "="));
    size_t index = 0;

    if (!name)
        return fail_no_memory(err);
    vki_model_find_input(model, name, &index, err);
    return -1;
}

static int assign_named_files(const struct session *session, struct inputs *inputs,
                              vki_error *err) {
    const struct words *words = &session->options->inputs;

    for (size_t i = 0; i < words->count; i++) {
        const char *file = NULL;
        struct input *input = find_named(inputs, words->items[i], &file);

        if (!input && strchr(file, '=') && access(file, F_OK) != 0)
            return refuse_name(session->model, file, err);
        if (input && input->file)
            return fail_usage(err, "input '%s' is given twice", input->port->name);
        if (input)
            input->file = file;
    }
    return 0;
}

static int assign_other_files(const struct words *words, struct inputs *inputs, vki_error *err) {
    size_t next = 0;

    for (size_t i = 0; i < words->count; i++) {
        const char *file = NULL;

        if (find_named(inputs, words->items[i], &file))
            continue;
        while (next < inputs->count && inputs->items[next].file)
            next++;
        if (next == inputs->count)
            return fail_file(err, "%zu files are given, but the model takes %zu", words->count,
                             inputs->count);
        inputs->items[next].file = file;
    }
    return 0;
}

/* A shape without a name is for the input at its own position. */
static int assign_shapes(const struct session *session, struct inputs *inputs, vki_error *err) {
    const struct words *words = &session->options->shapes;

    for (size_t i = 0; i < words->count; i++) {
        const char *text = NULL;
        struct input *input = find_named(inputs, words->items[i], &text);

        if (!input && (strchr(text, '=') || i >= inputs->count))
            return refuse_name(session->model, text, err);
        input = input ?: &inputs->items[i];
        if (input->has_shape)
            return fail_usage(err, "the shape of input '%s' is given twice", input->port->name);
        if (parse_shape(text, &input->array.shape, err) != 0)
            return fail_within(err, "--shape");
        input->has_shape = true;
    }
    return 0;
}

static bool declared_shape(const vki_port *port, struct shape *ret) {
    if (port->rank < 0 || port->rank > LIMIT_RANK)
        return false;
    ret->rank = (uint32_t)port->rank;
    memcpy(ret->dims, port->shape, ret->rank * sizeof *ret->dims);
    return true;
}

/* A classifier's first output is one vector a picture: [N, K], [K] or [N, K, 1, 1]. */
static bool is_classifier(const struct session *session) {
    const vki_port *output = vki_model_output(session->model, 0);

    if (!output || output->rank < 0)
        return session->options->top > 0;
    for (int axis = 2; axis < output->rank; axis++)
        if (output->shape[axis] != 1)
            return false;
    return output->rank > 0;
}

static int read_picture(const struct session *session, struct bytes file, struct input *input,
                        vki_error *err) {
    CLEANUP(picture_clear) struct picture picture = {0};

    if (picture_is_png(file) ? picture_decode_png(file, &picture, err) != 0
                             : picture_decode_jpeg(file, &picture, err) != 0)
        return -1;
    if (!input->has_shape && !declared_shape(input->port, &input->array.shape))
        input->array.shape = (struct shape){4, {-1, -1, -1, -1}};
    return picture_to_array(&picture, session->options->preparation, is_classifier(session),
                            &input->array, &input->prepared, err);
}

static int read_file(const struct session *session, struct input *input, vki_error *err) {
    CLEANUP(bytes_clear) struct bytes file = {0};
    struct shape_text asked = shape_format(&input->array.shape);

    if (file_read(input->file, &file, err) != 0)
        return -1;
    if (picture_is_png(file) || picture_is_jpeg(file))
        return read_picture(session, file, input, err);
    if (!npy_detect(file) && !tensor_proto_detect(file))
        return fail_file(err, file.size == 0
                                  ? "the file is empty"
                                  : "not a .npy, PNG or JPEG file, nor a whole ONNX TensorProto");
    if (npy_detect(file) ? npy_decode(file, &input->array, err) != 0
                         : tensor_proto_decode(file, &input->array, err) != 0)
        return -1;
    if (input->has_shape && strcmp(asked.text, shape_format(&input->array.shape).text) != 0)
        return fail_file(err, "its shape is %s, but --shape says %s",
                         shape_format(&input->array.shape).text, asked.text);
    return 0;
}

int inputs_read(const struct session *session, struct inputs *inputs, vki_error *err) {
    size_t count = vki_model_input_count(session->model);

    inputs->items = calloc(count + 1, sizeof *inputs->items);
    if (!inputs->items)
        return fail_no_memory(err);
    inputs->count = count;
    for (size_t i = 0; i < count; i++) {
        inputs->items[i].port = vki_model_input(session->model, i);
        inputs->items[i].array.dtype = inputs->items[i].port->dtype ?: VKI_FLOAT32;
    }
    if (assign_named_files(session, inputs, err) != 0 ||
        assign_other_files(&session->options->inputs, inputs, err) != 0 ||
        assign_shapes(session, inputs, err) != 0)
        return -1;

    for (size_t i = 0; i < count; i++) {
        struct input *input = &inputs->items[i];
        if (input->file && read_file(session, input, err) != 0)
            return fail_within(err, "%s, for input '%s'", input->file, input->port->name);
        input->has_shape |= input->file != NULL;
    }
    return 0;
}

void inputs_clear(struct inputs *inputs) {
    for (size_t i = 0; i < inputs->count; i++)
        array_clear(&inputs->items[i].array);
    free(inputs->items);
}

static int assume_shape(struct input *input, vki_error *err) {
    struct shape *shape = &input->array.shape;
    const char *name = input->port->name;
    bool known = declared_shape(input->port, shape);

    if (known && shape->rank > 0 && shape->dims[0] < 0)
        shape->dims[0] = 1;
    if (!known || shape_elements(shape) == SIZE_MAX)
        return fail_file(err, "input '%s' has no fixed shape; give it with --shape %s=1x2x3 or -i",
                         name, name);
    input->has_shape = true;
    return 0;
}

int inputs_assume_shapes(struct inputs *inputs, vki_error *err) {
    for (size_t i = 0; i < inputs->count; i++) {
        struct input *input = &inputs->items[i];
        if (!input->has_shape && !input->port->optional && assume_shape(input, err) != 0)
            return -1;
    }
    return 0;
}

int inputs_bind(const struct inputs *inputs, vki_job *job, vki_error *err) {
    for (size_t i = 0; i < inputs->count; i++) {
        const struct array *array = &inputs->items[i].array;
        vki_tensor tensor = {
            .dtype = array->dtype, .rank = array->shape.rank, .shape = array->shape.dims};
        vki_status status = VKI_OK;

        if (array->data)
            status = vki_job_copy_input(job, i, tensor.dtype, tensor.rank, tensor.shape,
                                        array->data, err);
        else if (inputs->items[i].has_shape)
            status = vki_job_set_input(job, i, &tensor, err);
        if (status != VKI_OK)
            return -1;
    }
    return 0;
}

int inputs_describe(struct session *session, vki_error *err) {
    CLEANUP(inputs_clear) struct inputs inputs = {0};

    if (inputs_read(session, &inputs, err) != 0 || inputs_assume_shapes(&inputs, err) != 0)
        return -1;
    return inputs_bind(&inputs, session->job, err);
}
