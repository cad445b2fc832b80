/* The loaded models, and which of them each connection has asked for: a picture does not say. */
#pragma once

#include "detector.h"
#include "shelf.h"

#define LIMIT_LOADED_MODELS 4
#define LIMIT_PEERS 64

/* ZeroMQ's name for a connection. */
struct peer_id {
    uint8_t size, bytes[UINT8_MAX];
};

struct models {
    const char *socket;
    vki_precision precision;
    /* --model: the file for connections that name none, in the place of `current`. */
    const char *default_path;

    struct shelf shelf;
    vki_client *client;
    char current[NAME_MAX + 1];
    /* In both lists, the entry that has gone unused longest makes room. */
    uint64_t clock;
    struct loaded_model {
        char name[NAME_MAX + 1]; /* empty for `default_path` */
        detector *detector;
        uint64_t used;
    } loaded[LIMIT_LOADED_MODELS];
    struct peer {
        struct peer_id id;
        char model[NAME_MAX + 1];
        uint64_t used;
    } peers[LIMIT_PEERS];
};

/* Set the first three fields before. Clear it whether this succeeds or not. */
int models_init(struct models *models, const char *state_directory, vki_error *err);
void models_clear(struct models *models);

/* These two leave the model warm, and make it the peer's. The first fails with VKI_ERROR_NOT_FOUND
 * if no file has the name. An upload that cannot run replaces nothing. */
int models_select(struct models *models, const struct peer_id *peer, const char *name,
                  vki_error *err);
int models_upload(struct models *models, const struct peer_id *peer, const char *name,
                  struct bytes model, vki_error *err);

/* The model for the peer's pictures, which is loaded if it has to be, and what to call it. A peer
 * that has named none gets the last that any has, even before a restart: Frigate's socket connects
 * again by itself. Fails with VKI_ERROR_NOT_FOUND if there is none. */
int models_find(struct models *models, const struct peer_id *id, detector **ret,
                const char **ret_label, vki_error *err);
