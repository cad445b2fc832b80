#include "engine/load.h"

#include <inttypes.h>

#include "base/log.h"
#include "engine/state.h"
#include "onnx/import.h"

struct load {
    struct task disposal;
    struct engine *engine;
    const struct client *client;
    struct handle_options options;
    const struct digest *stored; /* what the files must hold, if they are the store's */

    struct file_set files;
    size_t supplied, charged;
    /* The locations belong to a model that was loaded from the same file, or else to the import. */
    struct loaded_model *relative;
    struct onnx_import *import;
    const char **locations;
};

int load_new(struct engine *engine, const struct client *client,
             const struct handle_options *options, struct load **ret, struct error *err) {
    struct load *load = calloc(1, sizeof *load);

    if (!load)
        return error_no_memory(err);
    load->engine = engine;
    load->client = client;
    load->options = *options;
    *ret = load;
    return 0;
}

static void refund_descriptors(struct load *load) {
    user_refund(load->options.user, RESOURCE_DESCRIPTORS, load->charged);
    load->charged = 0;
}

static void load_reset(struct load *load) {
    file_set_reset(&load->files);
    refund_descriptors(load);
    loaded_model_free(load->relative);
    onnx_import_free(load->import);
    free(load->locations);
}

static void dispose(struct task *task) {
    AUTO_FREE struct load *load = CONTAINER_OF(task, struct load, disposal);

    load_reset(load);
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
    if (user_charge(load->options.user, RESOURCE_DESCRIPTORS, 1, err) < 0)
        return -1;
    load->charged++;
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

static uint64_t owner_of(const struct load *load) {
    return load->stored ? OWNER_STORE : load->files.identities[0].owner;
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

    if ((!load->import && onnx_import_begin(files->fds[0], &load->import, err) < 0) ||
        (!load->locations && list_locations(load, err) < 0))
        return -1;
    if (onnx_import_finish(load->import, files->fds + 1, files->count - 1, &model, err) < 0 ||
        check_unchanged(load, err) < 0)
        return -1;
    if (loaded_model_new(TAKE(model), files, digest, load->locations, load->options.label, ret,
                         err) < 0)
        return -1;
    (*ret)->owner = owner_of(load);
    return 0;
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
    uint64_t owner = owner_of(load);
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
    if (load->stored && memcmp(&digest, load->stored, sizeof digest) != 0)
        return error_set(err, ERROR_BAD_DATA, "its files no longer hold what was stored");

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

static int hold_model(struct load *load, struct loaded_model **ret, struct error *err) {
    *ret = registry_hold_files(load->engine->registry, &load->files, owner_of(load));
    return *ret ? 0 : hold_by_content(load, ret, err);
}

int load_finish(struct load *load, struct model_handle **ret, struct error *err) {
    struct loaded_model *loaded;

    if (hold_model(load, &loaded, err) < 0)
        return -1;
    refund_descriptors(load); /* the handle counts them from here on */
    return model_handle_new(load->engine, loaded, &load->options, NULL, ret, err);
}

int load_stored(struct engine *engine, const char *name, struct file_set *files,
                const struct digest *digest, struct loaded_model **ret, struct error *err) {
    __attribute__((cleanup(load_reset))) struct load load = {
        .engine = engine, .stored = digest, .files = *files};

    *files = (struct file_set){0};
    handle_options_label(&load.options, name);
    for (size_t i = 0; i < load.files.count; i++)
        if (file_identify(load.files.fds[i], &load.files.identities[i], err) < 0)
            return -1;
    return hold_model(&load, ret, err);
}
