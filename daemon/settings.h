/* The daemon's settings: defaults, then the INI file, then the command line. vkinferd.conf(5)
 * lists the keys. */
#pragma once

#include "base/arena.h"
#include "server/server.h"

struct settings {
    struct arena *memory; /* of the strings */
    const char *socket;   /* NULL: the default; so is the engine's state directory */
    uint32_t socket_mode;
    uint32_t log_level;
    uint32_t exit_idle_seconds;
    struct server_limits limits;
    struct engine_config engine;
};

/* With the defaults. */
int settings_new(struct settings **ret, struct error *err);
void settings_free(struct settings *settings);
DEFINE_AUTO(settings)

/* An error says what was expected, but not for which key. */
int settings_set(struct settings *settings, const char *section, const char *name,
                 const char *value, struct error *err);

/* An error names the file and the line. A missing file is ERROR_NOT_FOUND. */
int settings_read(struct settings *settings, const char *path, struct error *err);

/* Takes over the values that can change while the daemon runs, and logs the others that differ. */
void settings_update(struct settings *settings, const struct settings *fresh);
/* Copies those values to the configuration of a running engine. */
void settings_publish(const struct engine_config *source, struct engine_config *target);
