/* Whatever holds objects of the device between jobs, outside a cached plan, is a resident: when the
 * engine replaces its device, it has each one move over. Event loop only. */
#pragma once

#include "engine/engine.h"

/* Both are called on the event loop, while no job or task runs, and may block. */
struct resident {
    /* Frees all that it holds of the old device. */
    void (*evacuate)(struct resident *resident);
    /* Optional. Makes what it can again, on engine_gpu(). After a failure it stays evacuated. */
    int (*restore)(struct resident *resident, struct error *err);
    struct resident *prev, *next;
};

void resident_add(struct engine *engine, struct resident *resident);
/* Does nothing for a zeroed one that was never added. */
void resident_remove(struct engine *engine, struct resident *resident);

void residents_evacuate(struct engine *engine);
void residents_restore(struct engine *engine);
