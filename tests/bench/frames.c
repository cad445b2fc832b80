/* Runs a detector in fp16 on a 1080p NV12 frame and on the fp32 tensor that the frame stands for,
 * in turns, both from host memory. FOLDER holds them as the raw files "frame" and "tensor", and
 * gets the last output of each as "frame.out" and "tensor.out". Prints for each job "NAME MS", from
 * the call to the result, and "NAME_gpu MS". */
#include <string.h>

#include "client/support/file.h"

#define SECONDS 1.0
#define LETTERBOX_GREY (114.0F / 255)

enum {
    FRAME_WIDTH = 1920,
    FRAME_HEIGHT = 1080,
    TURNS_MIN = 3,
};

struct source {
    const char *name;
    vki_buffer *buffer;
    vki_job *job;
};

static void source_clear(struct source *source) {
    vki_job_free(source->job);
    vki_buffer_free(source->buffer);
}

static int source_read(struct source *source, vki_client *client, vki_model *model,
                       const char *folder, vki_error *err) {
    AUTO_FREE char *path = path_join(folder, source->name, "");
    CLEANUP(bytes_clear) struct bytes file = {0};

    if (!path)
        return fail_no_memory(err);
    if (file_read(path, &file, err) != 0 ||
        vki_buffer_new(client, file.size, NULL, &source->buffer, err) != VKI_OK ||
        vki_job_new(model, &source->job, err) != VKI_OK)
        return fail_within(err, "%s", path);
    memcpy(vki_buffer_data(source->buffer), file.data, file.size);
    return 0;
}

static int bind_inputs(const struct source *frame, const struct source *tensor, vki_error *err) {
    vki_image_layout layout = {VKI_FORMAT_NV12, FRAME_WIDTH, FRAME_HEIGHT};
    vki_picture_options options = {
        .size = sizeof options,
        .matrix = VKI_MATRIX_BT709,
        .mean = {0.485F, 0.456F, 0.406F},
        .std = {0.229F, 0.224F, 0.225F},
        .fill = {LETTERBOX_GREY, LETTERBOX_GREY, LETTERBOX_GREY},
        .fit = VKI_FIT_LETTERBOX,
    };
    vki_image *image = NULL;

    if (vki_image_wrap(frame->buffer, &layout, &image, err) != VKI_OK)
        return -1;
    vki_status status = vki_job_set_picture(frame->job, 0, image, &options, err);
    vki_image_free(image);
    if (status != VKI_OK)
        return -1;

    const vki_picture_info *info = vki_job_picture(frame->job, 0);
    vki_tensor ready = {tensor->buffer, 0, VKI_FLOAT32, info->rank, info->shape};
    return vki_job_set_input(tensor->job, 0, &ready, err) == VKI_OK ? 0 : -1;
}

static int time_job(const struct source *source, vki_error *err) {
    double start_ms = now_ms();

    if (vki_job_run(source->job, err) != VKI_OK)
        return -1;
    double taken_ms = now_ms() - start_ms;
    printf("%s %.4f\n%s_gpu %.4f\n", source->name, taken_ms, source->name,
           (double)vki_job_gpu_ns(source->job) / 1e6);
    return 0;
}

static int save_output(const struct source *source, const vki_model *model, const char *folder,
                       vki_error *err) {
    AUTO_FREE char *path = path_join(folder, source->name, ".out");
    size_t last = vki_model_output_count(model) - 1;
    const vki_tensor *output = vki_job_output(source->job, last);
    size_t count = 1;
    FILE *stream = NULL;

    if (!path)
        return fail_no_memory(err);
    if (output->dtype != VKI_FLOAT32)
        return fail_file(err, "the last output is not float32");
    if (file_create(path, &stream, err) != 0)
        return -1;
    for (uint32_t axis = 0; axis < output->rank; axis++)
        count *= output->shape[axis];
    (void)fwrite(vki_job_output_data(source->job, last), sizeof(float), count, stream);
    return file_finish(stream, err);
}

static int measure(const char *socket, const char *path, const char *folder, vki_error *err) {
    vki_client_options options = {.size = sizeof options, .socket = socket};
    vki_model_options fp16 = {.size = sizeof fp16, .precision = VKI_PRECISION_FP16};
    AUTO(vki_client) *client = NULL;
    AUTO(vki_model) *model = NULL;
    CLEANUP(source_clear) struct source frame = {"frame"};
    CLEANUP(source_clear) struct source tensor = {"tensor"};

    if (vki_client_connect(&options, &client, err) != VKI_OK ||
        vki_model_load(client, path, &fp16, &model, err) != VKI_OK ||
        source_read(&frame, client, model, folder, err) != 0 ||
        source_read(&tensor, client, model, folder, err) != 0 ||
        bind_inputs(&frame, &tensor, err) != 0 || vki_job_run(frame.job, err) != VKI_OK)
        return -1;

    double end_ms = now_ms() + 1000 * SECONDS;
    for (int turn = 0; turn < TURNS_MIN || now_ms() < end_ms; turn++)
        if (time_job(&frame, err) != 0 || time_job(&tensor, err) != 0)
            return -1;
    if (save_output(&frame, model, folder, err) != 0)
        return -1;
    return save_output(&tensor, model, folder, err);
}

int main(int argc, char **argv) {
    vki_error err = {.text = "usage: frames SOCKET MODEL FOLDER"};

    if (argc != 4 || measure(argv[1], argv[2], argv[3], &err) != 0) {
        (void)fprintf(stderr, "%s\n", err.text);
        return 1;
    }
    return 0;
}
