/* Loading a model from descriptors. The daemon opens no path, so a load that finds external data
 * waits for its client to open the files:
 *
 *     load_new -> load_start -> load_supply while load_needed() > 0 -> load_finish
 */
#pragma once

#include "compiler/compiler.h"
#include "engine/registry.h"

/* A client's hold on a model. Counted on the event loop; jobs keep a reference. */
struct model_handle {
    struct engine *engine;
    struct loaded_model *loaded;
    enum precision precision;
    uint32_t references;
};

struct model_handle *model_handle_ref(struct model_handle *handle);
void model_handle_free(struct model_handle *handle);

struct load;

/* Any thread. `label` is copied. */
int load_new(struct engine *engine, const struct client *client, enum precision precision,
             const char *label, struct load **ret, struct error *err);
/* Any thread. The work is left to a worker, so this never blocks. */
void load_free(struct load *load);

/* Worker. These two take `fd`, even on failure. Files are supplied in the order they are needed. */
int load_start(struct load *load, int fd, struct error *err);
int load_supply(struct load *load, const char *location, int fd, struct error *err);

/* How many files are still needed, and their locations. */
size_t load_needed(const struct load *load, const char *const **ret_locations);

/* Worker. The handle is then the event loop's. */
int load_finish(struct load *load, struct model_handle **ret, struct error *err);
