/* What plans are made with and kept in. Any thread. */
#pragma once

#include "memory/arenas.h"
#include "models/models.h"
#include "plans/plan_key.h"

struct planner {
    struct runtime *runtime;
    struct budget *budget;
    struct models *models;
    struct tuner *tuner;

    struct arena_pool *arenas;
    struct widenings *widenings;
    struct plan_cache *cache;
    struct prefetcher *prefetcher;
    struct residency *residency;
};

/* Borrows the first four, and becomes the budget's reclaimer and the models' hooks. Blocks. */
int planner_new(struct runtime *runtime, struct budget *budget, struct models *models,
                struct tuner *tuner, struct planner **ret, struct error *err);
/* Once the workers have ended, and no model is held. It unloads them. Blocks. */
void planner_free(struct planner *planner);

/* For the start of a model, with the values wide that the payer's jobs have needed so. */
struct plan_request planner_request(const struct planner *planner, struct loaded_model *loaded,
                                    enum precision precision, struct user *payer,
                                    const struct segment_tensor *inputs, size_t input_count);

/* With the tuner's latest choices. `ret_widening`, which may be NULL, gets the hash of the sites
 * that were kept wide. Blocks. */
int planner_compile(const struct planner *planner, const struct plan_request *request, bool bakes,
                    uint64_t *ret_widening, struct segment **ret, struct error *err);
