/* When models leave the device: after a time without jobs, past the budget, or on request. A model
 * that a client holds loses only its plans; one that no one holds is forgotten. */
#pragma once

#include "engine/registry.h"

/* Event loop. Starts a review if one is due, and returns when the next will be. */
uint64_t residency_step(struct engine *engine);

/* Any thread. Has the models reviewed soon. */
void residency_review(struct engine *engine);
/* Any thread. Drops a hold. */
void residency_release(struct engine *engine, struct loaded_model *loaded);

/* Any thread. As registry_view(). */
int residency_view(struct engine *engine, const struct viewer *viewer,
                   const struct file_identity *file, struct model_views *views, struct error *err);
/* Any thread. How long the model stays if it gets no job, or false if that is for ever. */
bool residency_time_left(struct engine *engine, const struct model_view *view, uint64_t *ret_ns);

/* The rest is for LANE_MEMORY. */

/* Forgets every model that no one holds. */
void residency_unload_idle(struct engine *engine);

/* Takes the model off the device, even if it is pinned. Running jobs keep what they use. Returns
 * the device memory freed. */
uint64_t residency_unload(struct engine *engine, struct loaded_model *loaded);

/* Gives back cached memory; from a level of 34 also the older half of the cold plans, from 67 all
 * of them, and at 100 the idle models. Returns the device memory freed. */
uint64_t residency_collect(struct engine *engine, uint32_t level);
