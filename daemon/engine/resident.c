#include "engine/resident.h"

#include <utlist.h>

#include "base/log.h"
#include "engine/state.h"

void resident_add(struct engine *engine, struct resident *resident) {
    DL_APPEND(engine->residents, resident);
}

void resident_remove(struct engine *engine, struct resident *resident) {
    if (!resident->prev)
        return;
    DL_DELETE(engine->residents, resident);
    resident->prev = NULL;
}

void residents_evacuate(struct engine *engine) {
    struct resident *resident;

    DL_FOREACH (engine->residents, resident)
        resident->evacuate(resident);
}

void residents_restore(struct engine *engine) {
    struct resident *resident;
    struct error err;

    DL_FOREACH (engine->residents, resident)
        if (resident->restore && resident->restore(resident, &err) < 0)
            log_warning("an object did not move to the new device: %s", err.text);
}
