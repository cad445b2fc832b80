/* The loaded models, each known by its content and shared by all clients that passed it. Any
 * thread. */
#pragma once

#include "compiler/compiler.h"
#include "engine/model_files.h"
#include "graph/model.h"

#define LIMIT_LABEL_BYTES 128
#define MODEL_LOG_FIELD "VKINFER_MODEL="

enum {
    BATCH_CLASSES = 8 /* 1, 2 to 3, 4 to 7, ... */
};

/* An input or output of the main graph. */
struct port_name {
    const char *name;
    size_t index;
};

/* A reference keeps it in memory; a hold also keeps it in the registry, and its plans cached. */
struct loaded_model {
    struct model *model;
    struct model_files *files;
    struct weight_table *weights;
    struct digest digest;
    uint64_t owner; /* of its file */
    char label[LIMIT_LABEL_BYTES];
    char log_field[sizeof MODEL_LOG_FIELD + LIMIT_LABEL_BYTES]; /* the label, for the journal */
    size_t location_count;
    const char **locations;
    struct port_name *input_names, *output_names; /* sorted */
    atomic_uint references;
    atomic_uint plans_built;
    atomic_uint first_plans[PRECISION_FP16 + 1]; /* compiled for a job's inputs, by precision */

    /* Whoever sets `rehearsing` may use `rehearsed`: without and with fp16, and by batch, the
     * generation of the tuned choices at the last rehearsal, plus one. */
    atomic_bool rehearsing;
    uint64_t rehearsed[2][BATCH_CLASSES];

    /* The registry's. */
    uint32_t holds;
    uint64_t idle_since_ns;
    struct loaded_model *prev, *next;
};

/* Takes `model`, even on failure. It was imported from `set`; `locations` are copied. */
int loaded_model_new(struct model *model, const struct file_set *set, const struct digest *digest,
                     const char *const *locations, const char *label, struct loaded_model **ret,
                     struct error *err);
struct loaded_model *loaded_model_ref(struct loaded_model *loaded);
/* Drops a reference. The last one blocks. */
void loaded_model_free(struct loaded_model *loaded);
DEFINE_AUTO(loaded_model)

/* The port's index, or -1. */
int64_t loaded_model_find_input(const struct loaded_model *loaded, const char *name);
int64_t loaded_model_find_output(const struct loaded_model *loaded, const char *name);

struct registry;

int registry_new(struct registry **ret, struct error *err);
/* It must be empty. */
void registry_free(struct registry *registry);

/* A reference to a model whose own file is this one, or NULL. */
struct loaded_model *registry_find_file(struct registry *registry,
                                        const struct file_identity *identity);
/* A hold on the model that was loaded from exactly these files, or NULL. */
struct loaded_model *registry_hold_files(struct registry *registry, const struct file_set *set);
/* A hold on the model with this content, or else on `fresh`, which is added; NULL if that is NULL.
 * Files of different owners are kept apart, since an owner can rewrite a file under its readers. */
struct loaded_model *registry_hold_content(struct registry *registry, const struct digest *digest,
                                           uint64_t owner, struct loaded_model *fresh);
/* Drops a hold. Never blocks. */
void registry_release(struct registry *registry, struct loaded_model *loaded);

/* Removes the model that has been idle longest, if more than `keep_count` are idle or it has been
 * so for `keep_ns`, and returns the registry's reference. Otherwise returns NULL, and sets when to
 * ask again. */
struct loaded_model *registry_take_expired(struct registry *registry, uint32_t keep_count,
                                           uint64_t keep_ns, uint64_t *ret_due_ns);

struct registry_stats {
    uint64_t loaded, idle;
    uint64_t imports, recognised, shared; /* loads: read anew; known by file; known by content */
};
void registry_stats(struct registry *registry, struct registry_stats *ret);
