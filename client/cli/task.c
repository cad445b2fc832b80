#include "task.h"

#include <string.h>

#include "tiles.h"

enum {
    PREVIEW_ELEMENTS = 8
};

int task_init(struct task *task, const struct session *session, struct inputs *inputs,
              const struct labels *labels, vki_error *err) {
    task->session = *session;
    task->session.job = NULL;
    task->labels = labels;
    if (session_new_job(&task->session, err) != 0)
        return -1;
    return inputs_bind(&task->session, inputs, err);
}

static void forget_results(struct task *task) {
    outputs_clear(&task->outputs);
    ranking_clear(&task->ranking);
    task->outputs = (struct outputs){0};
    task->ranking = (struct ranking){0};
    task->gpu_ms = task->job_ms = 0;
}

void task_clear(struct task *task) {
    forget_results(task);
    vki_job_free(task->session.job);
    canvas_clear(&task->source);
    canvas_clear(&task->target);
}

int task_run_job(struct task *task, vki_error *err) {
    double start = now_ms();

    if (vki_job_run(task->session.job, err) != VKI_OK)
        return -1;
    task->job_ms += now_ms() - start;
    task->gpu_ms += (double)vki_job_gpu_ns(task->session.job) * 1e-6;
    return 0;
}

int task_aim(struct task *task, vki_format format, vki_error *err) {
    const struct session *session = &task->session;
    vki_job *job = session->job;
    struct picture_output output;

    /* Only a run tells a shape that depends on the elements. */
    if (vki_job_set_output_picture(job, 0, NULL, NULL, err) != VKI_OK ||
        vki_job_prepare(job, err) != VKI_OK ||
        (!vki_job_output(job, 0) && vki_job_run(job, err) != VKI_OK))
        return -1;
    if (find_picture(vki_job_output(job, 0), &output, err) != 0)
        return fail_within(err, "output '%s'", vki_model_output(session->model, 0)->name);
    if (canvas_reshape(&task->target, session->client, format ?: channel_format(output.channels),
                       output.size, err) != 0)
        return -1;
    return prepare_output(job, &output, &task->target, session->options->preparation, err);
}

static int save_picture(struct task *task, const struct picture *picture, const char *path,
                        vki_error *err) {
    if (outputs_collect(&task->session, &task->outputs, err) != 0)
        return -1;
    task->outputs.items[0].file = strdup(path);
    if (!task->outputs.items[0].file)
        return fail_no_memory(err);
    return picture_write_png(path, picture, err) == 0 ? 0 : fail_within(err, "%s", path);
}

static int draw_whole(struct task *task, const char *path, vki_error *err) {
    if (task_aim(task, 0, err) != 0 || task_run_job(task, err) != 0)
        return -1;

    struct picture picture = canvas_picture(&task->target);
    return save_picture(task, &picture, path, err);
}

/* What is reported is the whole picture, and none of the last tile's other outputs. */
static int draw_tiles(struct task *task, struct input *input, const char *path, vki_error *err) {
    CLEANUP(picture_clear) struct picture picture = {0};

    if (tiles_run(task, input, &picture, err) != 0 || save_picture(task, &picture, path, err) != 0)
        return -1;
    task->outputs.count = 1;
    task->outputs.items[0].array =
        (struct array){VKI_UINT8, {3, {picture.height, picture.width, picture.channels}}};
    return 0;
}

int task_run(struct task *task, struct input *input, const char *path, vki_error *err) {
    const struct options *options = task->session.options;

    forget_results(task);
    if (options->tile > 0)
        return draw_tiles(task, input, path, err);
    if (path && has_extension(path, ".png"))
        return draw_whole(task, path, err);

    if (vki_job_set_output_picture(task->session.job, 0, NULL, NULL, err) != VKI_OK ||
        task_run_job(task, err) != 0 || outputs_collect(&task->session, &task->outputs, err) != 0 ||
        (path && outputs_write(path, &task->outputs, err) != 0))
        return -1;
    if (options->top > 0 && ranking_make(&task->outputs.items[0].array, options->top, task->labels,
                                         &task->ranking, err) != 0)
        return fail_within(err, "output '%s'", vki_model_output(task->session.model, 0)->name);
    return 0;
}

static void print_preview(const struct array *array) {
    size_t count = shape_elements(&array->shape);

    printf(" [");
    for (size_t i = 0; i < MIN(count, PREVIEW_ELEMENTS); i++)
        printf("%s%.*g", i > 0 ? ", " : "", dtype_is_float(array->dtype) ? 6 : 16,
               array_get(array, i));
    printf("%s]", count > PREVIEW_ELEMENTS ? ", ..." : "");
}

void task_print(const struct task *task, const char *label) {
    bool is_ranked = task->ranking.rows > 0;

    for (size_t i = 0; i < task->outputs.count; i++) {
        const struct output *output = &task->outputs.items[i];

        if (label && is_ranked && !output->file)
            continue;
        print_label(label);
        print_tensor("output", output->name, output->array.dtype, &output->array.shape);
        if (output->file) {
            printf(" -> ");
            print_text(stdout, output->file);
        } else if (!is_ranked) {
            print_preview(&output->array);
        }
        printf("\n");
    }
    ranking_print(&task->ranking, label);
}

json_t *task_to_json(const struct task *task) {
    json_t *outputs = json_array();

    for (size_t i = 0; i < task->outputs.count; i++) {
        const struct output *output = &task->outputs.items[i];
        json_t *entry = json_pack("{sossso}", "name", json_from_text(output->name), "dtype",
                                  vki_dtype_name(output->array.dtype), "shape",
                                  json_from_shape(&output->array.shape));

        if (output->file)
            entry = json_with_field(entry, "file", json_from_text(output->file));
        outputs = json_with_item(outputs, entry);
    }

    json_t *root =
        json_pack("{sosfsf}", "outputs", outputs, "gpu_ms", task->gpu_ms, "job_ms", task->job_ms);
    if (task->ranking.rows > 0)
        root = json_with_field(root, "top", ranking_to_json(&task->ranking));
    return root;
}
