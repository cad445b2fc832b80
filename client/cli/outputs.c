#include "outputs.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "client/support/job.h"
#include "tensor_file.h"

enum {
    FILE_STEM_MAX = 100
};

int outputs_collect(const struct session *session, struct outputs *outputs, vki_error *err) {
    size_t count = vki_model_output_count(session->model);

    outputs->items = calloc(count + 1, sizeof *outputs->items);
    if (!outputs->items)
        return fail_no_memory(err);
    outputs->count = count;
    for (size_t i = 0; i < count; i++) {
        outputs->items[i].name = vki_model_output(session->model, i)->name;
        outputs->items[i].array = job_output_array(session->job, i);
    }
    return 0;
}

void outputs_clear(struct outputs *outputs) {
    for (size_t i = 0; i < outputs->count; i++)
        free(outputs->items[i].file);
    free(outputs->items);
}

/* Letters, digits and "_-.", starting with neither of the last two. */
static void make_stem(const char *name, char stem[FILE_STEM_MAX + 1]) {
    size_t length = strnlen(name, FILE_STEM_MAX);

    for (size_t i = 0; i < length; i++) {
        bool safe = isalnum((unsigned char)name[i]) || (i > 0 && strchr("-.", name[i]));
        stem[i] = (char)(safe ? name[i] : '_');
    }
    if (length == 0)
        stem[length++] = '_';
    stem[length] = '\0';
}

/* Names that differ only in case would collide on some file systems. */
static bool is_taken(const struct outputs *outputs, size_t index, const char *path) {
    for (size_t i = 0; i < index; i++)
        if (strcasecmp(outputs->items[i].file, path) == 0)
            return true;
    return false;
}

static int name_file(struct outputs *outputs, size_t index, const char *folder, vki_error *err) {
    char stem[FILE_STEM_MAX + 1];
    char suffix[sizeof "+18446744073709551615.npy"];

    make_stem(outputs->items[index].name, stem);
    char *path = path_join(folder, stem, ".npy");
    if (path && is_taken(outputs, index, path)) {
        free(path);
        /* No stem has a "+", so this one is free. */
        (void)snprintf(suffix, sizeof suffix, "+%zu.npy", index);
        path = path_join(folder, stem, suffix);
    }
    outputs->items[index].file = path;
    return path ? 0 : fail_no_memory(err);
}

static int write_folder(struct outputs *outputs, const char *folder, vki_error *err) {
    if (make_directories(folder, ACCESSPERMS, err) != 0)
        return -1;
    for (size_t i = 0; i < outputs->count; i++)
        if (name_file(outputs, i, folder, err) != 0 ||
            npy_write(outputs->items[i].file, &outputs->items[i].array, err) != 0)
            return fail_within(err, "output '%s'", outputs->items[i].name);
    return 0;
}

static int write_files(const char *path, struct outputs *outputs, vki_error *err) {
    struct output *first = &outputs->items[0];

    if (!has_extension(path, ".npy"))
        return write_folder(outputs, path, err);
    if (outputs->count != 1)
        return fail_file(err, "the model has %zu outputs; give -o a folder", outputs->count);
    first->file = strdup(path);
    return first->file ? npy_write(path, &first->array, err) : fail_no_memory(err);
}

int outputs_write(const char *path, struct outputs *outputs, vki_error *err) {
    return write_files(path, outputs, err) == 0 ? 0 : fail_within(err, "%s", path);
}
