#include "engine/registry.h"

#include <pthread.h>
#include <stdio.h>
#include <utlist.h>

#include "base/clock.h"
#include "engine/weights.h"

struct registry {
    pthread_mutex_t lock;
    struct loaded_model *models;
    struct registry_stats stats;
};

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct port_name *)a)->name, ((const struct port_name *)b)->name);
}

static struct port_name *sort_names(const struct model *model, const symbol_id *ports,
                                    size_t count) {
    struct port_name *names = ARENA_NEW(model->memory, struct port_name, count + 1);

    if (!names)
        return NULL;
    for (size_t i = 0; i < count; i++)
        names[i] = (struct port_name){model->symbols.items[ports[i]].name, i};
    qsort(names, count, sizeof *names, compare_names);
    return names;
}

static int64_t find_name(const struct port_name *names, size_t count, const char *name) {
    const struct port_name *found =
        bsearch(&(struct port_name){name}, names, count, sizeof *names, compare_names);

    return found ? (int64_t)found->index : -1;
}

int64_t loaded_model_find_input(const struct loaded_model *loaded, const char *name) {
    return find_name(loaded->input_names, loaded->model->graph->input_count, name);
}

int64_t loaded_model_find_output(const struct loaded_model *loaded, const char *name) {
    return find_name(loaded->output_names, loaded->model->graph->output_count, name);
}

static bool copy_names(struct loaded_model *loaded, const char *const *locations) {
    const struct model *model = loaded->model;

    loaded->input_names = sort_names(model, model->graph->inputs, model->graph->input_count);
    loaded->output_names = sort_names(model, model->graph->outputs, model->graph->output_count);
    loaded->locations = ARENA_NEW(model->memory, const char *, loaded->location_count + 1);
    if (!loaded->input_names || !loaded->output_names || !loaded->locations)
        return false;
    for (size_t i = 0; i < loaded->location_count; i++) {
        loaded->locations[i] = arena_strdup(model->memory, locations[i]);
        if (!loaded->locations[i])
            return false;
    }
    return true;
}

int loaded_model_new(struct model *model, const struct file_set *set, const struct digest *digest,
                     const char *const *locations, const char *label, struct loaded_model **ret,
                     struct error *err) {
    AUTO(loaded_model) *loaded = calloc(1, sizeof *loaded);

    if (!loaded) {
        model_free(model);
        return error_no_memory(err);
    }
    atomic_init(&loaded->references, 1);
    loaded->model = model;
    loaded->digest = *digest;
    loaded->owner = set->identities[0].owner;
    loaded->location_count = set->count - 1;
    snprintf(loaded->label, sizeof loaded->label, "%s", label);
    snprintf(loaded->log_field, sizeof loaded->log_field, MODEL_LOG_FIELD "%s", label);

    if (!copy_names(loaded, locations))
        return error_no_memory(err);
    if (model_files_new(model->fds.items, set, digest, &loaded->files, err) < 0 ||
        weight_table_new(&loaded->weights, err) < 0)
        return -1;
    *ret = TAKE(loaded);
    return 0;
}

struct loaded_model *loaded_model_ref(struct loaded_model *loaded) {
    atomic_fetch_add(&loaded->references, 1);
    return loaded;
}

void loaded_model_free(struct loaded_model *loaded) {
    if (!loaded || atomic_fetch_sub(&loaded->references, 1) > 1)
        return;
    weight_table_free(loaded->weights);
    model_files_free(loaded->files);
    model_free(loaded->model);
    free(loaded);
}

int registry_new(struct registry **ret, struct error *err) {
    struct registry *registry = calloc(1, sizeof *registry);

    if (!registry)
        return error_no_memory(err);
    pthread_mutex_init(&registry->lock, NULL);
    *ret = registry;
    return 0;
}

void registry_free(struct registry *registry) {
    if (!registry)
        return;
    pthread_mutex_destroy(&registry->lock);
    free(registry);
}

static struct loaded_model *find_files(struct registry *registry,
                                       const struct file_identity *identities, size_t count) {
    struct loaded_model *loaded;

    DL_FOREACH (registry->models, loaded)
        if (model_files_match(loaded->files, identities, count))
            break;
    return loaded;
}

struct loaded_model *registry_find_file(struct registry *registry,
                                        const struct file_identity *identity) {
    pthread_mutex_lock(&registry->lock);
    struct loaded_model *loaded = find_files(registry, identity, 1);
    if (loaded)
        loaded_model_ref(loaded);
    pthread_mutex_unlock(&registry->lock);
    return loaded;
}

static void hold(struct registry *registry, struct loaded_model *loaded) {
    if (loaded->holds++ == 0)
        registry->stats.idle--;
}

struct loaded_model *registry_hold_files(struct registry *registry, const struct file_set *set) {
    pthread_mutex_lock(&registry->lock);
    struct loaded_model *loaded = find_files(registry, set->identities, set->count);
    if (loaded) {
        hold(registry, loaded);
        registry->stats.recognised++;
    }
    pthread_mutex_unlock(&registry->lock);
    return loaded;
}

struct loaded_model *registry_hold_content(struct registry *registry, const struct digest *digest,
                                           uint64_t owner, struct loaded_model *fresh) {
    struct loaded_model *loaded;

    pthread_mutex_lock(&registry->lock);
    DL_FOREACH (registry->models, loaded)
        if (loaded->owner == owner && memcmp(&loaded->digest, digest, sizeof *digest) == 0)
            break;
    if (loaded) {
        hold(registry, loaded);
        registry->stats.shared++;
    } else if (fresh) {
        loaded = loaded_model_ref(fresh);
        loaded->holds = 1;
        DL_PREPEND(registry->models, loaded);
        registry->stats.loaded++;
        registry->stats.imports++;
    }
    pthread_mutex_unlock(&registry->lock);
    return loaded;
}

void registry_release(struct registry *registry, struct loaded_model *loaded) {
    pthread_mutex_lock(&registry->lock);
    if (--loaded->holds == 0) {
        loaded->idle_since_ns = clock_ns();
        registry->stats.idle++;
    }
    pthread_mutex_unlock(&registry->lock);
}

struct loaded_model *registry_take_expired(struct registry *registry, uint32_t keep_count,
                                           uint64_t keep_ns, uint64_t *ret_due_ns) {
    struct loaded_model *oldest = NULL;
    struct loaded_model *loaded;

    pthread_mutex_lock(&registry->lock);
    DL_FOREACH (registry->models, loaded)
        if (loaded->holds == 0 && (!oldest || loaded->idle_since_ns < oldest->idle_since_ns))
            oldest = loaded;

    *ret_due_ns = oldest ? oldest->idle_since_ns + keep_ns : ENGINE_NO_DEADLINE;
    if (oldest && (registry->stats.idle > keep_count || *ret_due_ns <= clock_ns())) {
        DL_DELETE(registry->models, oldest);
        registry->stats.loaded--;
        registry->stats.idle--;
    } else {
        oldest = NULL;
    }
    pthread_mutex_unlock(&registry->lock);
    return oldest;
}

void registry_stats(struct registry *registry, struct registry_stats *ret) {
    pthread_mutex_lock(&registry->lock);
    *ret = registry->stats;
    pthread_mutex_unlock(&registry->lock);
}
