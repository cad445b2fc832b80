#include "models.h"

#include <fcntl.h>
#include <string.h>
#include <syslog.h>

#include "client/gateway/service.h"

int models_init(struct models *models, const char *state_directory, vki_error *err) {
    if (shelf_open(&models->shelf, state_directory, err) != 0)
        return -1;
    shelf_current(&models->shelf, models->current);
    return 0;
}

void models_clear(struct models *models) {
    for (size_t i = 0; i < LIMIT_LOADED_MODELS; i++)
        detector_free(models->loaded[i].detector);
    vki_client_free(models->client);
    shelf_close(&models->shelf);
}

static void copy_name(char target[NAME_MAX + 1], const char *name) {
    (void)snprintf(target, NAME_MAX + 1, "%s", name);
}

static const char *label_of(const struct models *models, const char *name) {
    return name[0] ? name : models->default_path;
}

/* The entry of that name, or else the one to replace. */
static struct loaded_model *place_of_model(struct models *models, const char *name) {
    struct loaded_model *oldest = models->loaded;

    for (struct loaded_model *at = oldest; at < models->loaded + LIMIT_LOADED_MODELS; at++) {
        if (at->detector && strcmp(at->name, name) == 0)
            return at;
        if (at->used < oldest->used)
            oldest = at;
    }
    return oldest;
}

static bool is_peer(const struct peer *peer, const struct peer_id *id) {
    return peer->used > 0 && memcmp(&peer->id, id, sizeof id->size + id->size) == 0;
}

static struct peer *place_of_peer(struct models *models, const struct peer_id *id) {
    struct peer *oldest = models->peers;

    for (struct peer *at = oldest; at < models->peers + LIMIT_PEERS; at++) {
        if (is_peer(at, id))
            return at;
        if (at->used < oldest->used)
            oldest = at;
    }
    return oldest;
}

static detector *find_loaded(struct models *models, const char *name) {
    struct loaded_model *place = place_of_model(models, name);

    if (!place->detector || strcmp(place->name, name) != 0)
        return NULL;
    place->used = ++models->clock;
    return place->detector;
}

static void install(struct models *models, const char *name, detector **loaded) {
    struct loaded_model *place = place_of_model(models, name);

    detector_free(place->detector);
    *place = (struct loaded_model){.detector = *loaded, .used = ++models->clock};
    copy_name(place->name, name);
    *loaded = NULL;
    service_log(LOG_INFO, "model '%s' is loaded and warm", label_of(models, name));
}

static int load_file(struct models *models, int fd, const char *name, detector **ret,
                     vki_error *err) {
    vki_client_options options = {.size = sizeof options, .socket = models->socket};

    if (!models->client && vki_client_connect(&options, &models->client, err) != VKI_OK)
        return -1;
    if (detector_load(models->client, fd, label_of(models, name), models->precision, ret, err) != 0)
        return -1;
    return detector_warm(*ret, err);
}

static int load_saved(struct models *models, const char *name, vki_error *err) {
    AUTO_CLOSE int fd = name[0] ? -1 : open(models->default_path, O_RDONLY | O_CLOEXEC);
    AUTO(detector) *loaded = NULL;

    if (!name[0] && fd < 0)
        return fail(err, VKI_ERROR_IO, "cannot open the file: %m");
    if ((name[0] && shelf_read(&models->shelf, name, &fd, err) != 0) ||
        load_file(models, fd, name, &loaded, err) != 0)
        return -1;
    install(models, name, &loaded);
    return 0;
}

/* Even if the model then fails to load: its pictures must not go to another. */
static void assign(struct models *models, const struct peer_id *id, const char *name) {
    struct peer *peer = place_of_peer(models, id);

    *peer = (struct peer){.id = *id, .used = ++models->clock};
    copy_name(peer->model, name);
}

static void make_current(struct models *models, const char *name) {
    vki_error err;

    if (strcmp(models->current, name) != 0 && shelf_set_current(&models->shelf, name, &err) != 0)
        service_log(LOG_WARNING, "%s", err.text);
    copy_name(models->current, name);
}

int models_select(struct models *models, const struct peer_id *peer, const char *name,
                  vki_error *err) {
    detector *loaded = find_loaded(models, name);

    assign(models, peer, name);
    if ((loaded ? detector_warm(loaded, err) : load_saved(models, name, err)) != 0)
        return -1;
    make_current(models, name);
    return 0;
}

int models_upload(struct models *models, const struct peer_id *peer, const char *name,
                  struct bytes model, vki_error *err) {
    CLEANUP(upload_clear) struct upload upload = {0};
    AUTO(detector) *loaded = NULL;

    assign(models, peer, name);
    if (upload_write(&upload, &models->shelf, model, err) != 0 ||
        load_file(models, upload.fd, name, &loaded, err) != 0 ||
        upload_keep(&upload, name, err) != 0)
        return -1;
    install(models, name, &loaded);
    make_current(models, name);
    return 0;
}

int models_find(struct models *models, const struct peer_id *id, detector **ret,
                const char **ret_label, vki_error *err) {
    struct peer *peer = place_of_peer(models, id);
    const char *name = models->default_path ? "" : models->current;

    if (is_peer(peer, id)) {
        name = peer->model;
        peer->used = ++models->clock;
    }
    if (!label_of(models, name))
        return fail(err, VKI_ERROR_NOT_FOUND,
                    "no model has been sent; restart Frigate, or give --model if it is too old to "
                    "send one");
    if (!find_loaded(models, name) && load_saved(models, name, err) != 0)
        return fail_within(err, "model '%s'", label_of(models, name));
    *ret = find_loaded(models, name);
    *ret_label = label_of(models, name);
    return 0;
}
