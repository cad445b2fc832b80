#include "engine/load.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "engine/state.h"
#include "onnx/import.h"

struct load {
    struct task disposal;
    struct engine *engine;
    const struct client *client;
    enum precision precision;
    char label[LIMIT_LABEL_BYTES];

    struct file_set files;
    size_t supplied;
    /* The locations belong to a model that was loaded from the same file, or else to the import. */
    struct loaded_model *relative;
    struct onnx_import *import;
    const char **locations;
};

struct model_handle *model_handle_ref(struct model_handle *handle) {
    handle->references++;
    return handle;
}

void model_handle_free(struct model_handle *handle) {
    if (!handle || --handle->references > 0)
        return;
    registry_release(handle->engine->registry, handle->loaded);
    handle->engine->expiry.requested = true;
    free(handle);
}

int load_new(struct engine *engine, const struct client *client, enum precision precision,
             const char *label, struct load **ret, struct error *err) {
    struct load *load = calloc(1, sizeof *load);

    if (!load)
        return error_no_memory(err);
    load->engine = engine;
    load->client = client;
    load->precision = precision;
    snprintf(load->label, sizeof load->label, "%s", label);
    *ret = load;
    return 0;
}

static void dispose(struct task *task) {
    struct load *load = CONTAINER_OF(task, struct load, disposal);

    file_set_reset(&load->files);
    loaded_model_free(load->relative);
    onnx_import_free(load->import);
    free(load->locations);
    free(load);
}

void load_free(struct load *load) {
    if (!load)
        return;
    load->disposal.run = dispose;
    engine_offload(load->engine, LANE_MEMORY, &load->disposal);
}

static int add_file(struct load *load, int fd, struct error *err) {
    size_t index = load->supplied++;

    load->files.fds[index] = fd;
    return file_identify(fd, &load->files.identities[index], err);
}

static int list_locations(struct load *load, struct error *err) {
    const struct loaded_model *relative = load->relative;
    size_t count = relative ? relative->location_count : onnx_import_location_count(load->import);

    load->locations = calloc(count + 1, sizeof *load->locations);
    if (!load->locations)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        load->locations[i] =
            relative ? relative->locations[i] : onnx_import_location(load->import, i);
    return file_set_resize(&load->files, 1 + count, err);
}

int load_start(struct load *load, int fd, struct error *err) {
    if (file_set_resize(&load->files, 1, err) < 0) {
        close(fd);
        return -1;
    }
    if (add_file(load, fd, err) < 0)
        return error_wrap(err, "the model's file");

    load->relative = registry_find_file(load->engine->registry, &load->files.identities[0]);
    if (!load->relative && onnx_import_begin(fd, &load->import, err) < 0)
        return -1;
    return list_locations(load, err);
}

size_t load_needed(const struct load *load, const char *const **ret_locations) {
    *ret_locations = load->locations + load->supplied - 1;
    return load->files.count - load->supplied;
}

int load_supply(struct load *load, const char *location, int fd, struct error *err) {
    const char *const *needed;

    if (load_needed(load, &needed) == 0 || strcmp(location, needed[0]) != 0) {
        close(fd);
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "the external data '%s' is not the next that the model needs", location);
    }
    if (add_file(load, fd, err) < 0)
        return error_wrap(err, "the external data '%s'", location);
    return 0;
}

static int check_unchanged(const struct load *load, struct error *err) {
    if (!file_set_is_unchanged(&load->files))
        return error_set(err, ERROR_IO, "the model's file changed while it was being loaded");
    return 0;
}

static int import_model(struct load *load, const struct digest *digest, struct loaded_model **ret,
                        struct error *err) {
    const struct file_set *files = &load->files;
    AUTO(model) *model = NULL;

    if (!load->import && onnx_import_begin(files->fds[0], &load->import, err) < 0)
        return -1;
    if (onnx_import_finish(load->import, files->fds + 1, files->count - 1, &model, err) < 0 ||
        check_unchanged(load, err) < 0)
        return -1;
    return loaded_model_new(TAKE(model), files, digest, load->locations, load->label, ret, err);
}

static void log_load(const struct loaded_model *loaded, uint64_t bytes) {
    log_write(LOG_INFO, (const char *[]){loaded->log_field, NULL},
              "loaded '%s': %zu nodes, %" PRIu64 " bytes", loaded->label,
              loaded->model->graph->node_count, bytes);
}

static int hold_by_content(struct load *load, struct loaded_model **ret, struct error *err) {
    struct registry *registry = load->engine->registry;
    uint64_t bytes = file_set_bytes(&load->files);
    uint64_t limit = load->engine->config.model_bytes;
    uint64_t owner = load->files.identities[0].owner;
    AUTO(loaded_model) *fresh = NULL;
    struct digest digest;

    if (bytes > limit)
        return error_set(err, ERROR_LIMIT,
                         "the model's files hold %" PRIu64 " bytes, past the limit of %" PRIu64
                         " (model_bytes)",
                         bytes, limit);
    if (file_set_digest(&load->files, load->client, &digest, err) < 0 ||
        check_unchanged(load, err) < 0)
        return -1;

    struct loaded_model *loaded = registry_hold_content(registry, &digest, owner, NULL);
    if (!loaded) {
        if (import_model(load, &digest, &fresh, err) < 0)
            return -1;
        loaded = registry_hold_content(registry, &digest, owner, fresh);
    }
    if (loaded == fresh)
        log_load(loaded, bytes);
    else
        model_files_add_copy(loaded->files, &load->files);
    *ret = loaded;
    return 0;
}

int load_finish(struct load *load, struct model_handle **ret, struct error *err) {
    AUTO_FREE struct model_handle *handle = malloc(sizeof *handle);

    if (!handle)
        return error_no_memory(err);
    struct loaded_model *loaded = registry_hold_files(load->engine->registry, &load->files);
    if (!loaded && hold_by_content(load, &loaded, err) < 0)
        return -1;
    *handle = (struct model_handle){load->engine, loaded, load->precision, .references = 1};
    *ret = TAKE(handle);
    return 0;
}
