/* A model that has met many sizes will do so again. The daemon remembers the sizes of one of its
 * jobs, across restarts too, and the next load of the model compiles and rehearses those. So not
 * even the first job waits for weights or pipelines. Texts have so few sizes that each length gets
 * its plan as well, in the background. */
#pragma once

#include "engine/job.h"

/* Any thread; never blocks. `request` has just compiled. */
void foresight_note(struct engine *engine, const struct plan_request *request);

/* Worker, before a new handle is given out. Blocks. A failure is left for the jobs to meet. */
void foresight_prepare(const struct model_handle *handle);
