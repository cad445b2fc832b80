#include "runtime/config.h"

enum {
    HARDWARE_SPIN_US = 2000,
    HARDWARE_DISPATCH_MS = 2000,
    SOFTWARE_DISPATCH_MS = 120000,
    HARDWARE_REHEARSALS = 60,
};

#define SOFTWARE_PLAN_BYTES GIB

/* A software device shares the CPU with us: spinning would slow its jobs, and tuning everything. */
void config_settle(struct engine_config *config, const struct gpu_device *device) {
    if (config->effort == ENGINE_AUTO)
        config->effort = device->software ? EFFORT_OFF : EFFORT_WIDE;
    if (config->bakes == ENGINE_AUTO)
        config->bakes = !device->software;
    if (config->rehearsals == ENGINE_AUTO)
        config->rehearsals = device->software ? 0 : HARDWARE_REHEARSALS;
    if (config->spin_us == ENGINE_AUTO)
        config->spin_us = device->software ? 0 : HARDWARE_SPIN_US;
    if (config->dispatch_ms == ENGINE_AUTO)
        config->dispatch_ms = device->software ? SOFTWARE_DISPATCH_MS : HARDWARE_DISPATCH_MS;
    if (config->plan_bytes == 0)
        config->plan_bytes = device->software ? SOFTWARE_PLAN_BYTES : device->memory_bytes / 4;
    if (config->user_limits.most[RESOURCE_DEVICE_BYTES] == 0)
        config->user_limits.most[RESOURCE_DEVICE_BYTES] = device->memory_bytes / 4 * 3;
}
