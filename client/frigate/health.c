#include "health.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

#include "client/gateway/service.h"

#define REPEAT_MS 10000.0

void health_flush(struct health *health) {
    if (health->unlogged == 0)
        return;
    service_log(LOG_ERR, "%" PRIu64 " more times: %s", health->unlogged, health->last.text);
    health->unlogged = 0;
    health->logged_ms = now_ms();
}

int health_flush_in_ms(const struct health *health) {
    return health->unlogged > 0 ? (int)MAX(health->logged_ms + REPEAT_MS - now_ms(), 0) : -1;
}

void health_failed(struct health *health, const vki_error *err) {
    if (health->failures++ > 0 && strcmp(health->last.text, err->text) == 0 &&
        now_ms() < health->logged_ms + REPEAT_MS) {
        health->unlogged++;
    } else {
        health_flush(health);
        service_log(LOG_ERR, "%s", err->text);
        health->logged_ms = now_ms();
        health->last = *err;
    }
    health->serving[0] = '\0';
    service_status("Failing, so Frigate sees nothing (failures: %" PRIu64 "): %s", health->failures,
                   err->text);
}

void health_served(struct health *health, const char *model) {
    if (strncmp(health->serving, model, NAME_MAX) == 0)
        return;
    (void)snprintf(health->serving, sizeof health->serving, "%s", model);
    if (health->failures == 0)
        service_status("Serving %s", model);
    else
        service_status("Serving %s (failures: %" PRIu64 "; the last: %s)", model, health->failures,
                       health->last.text);
}
