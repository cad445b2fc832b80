/* The command line, and the files that it names. */
#pragma once

#include "client/support/file.h"

struct settings {
    const char *socket, *listen;
    bool allow_anonymous;
    struct bytes token, certificate, key; /* texts; their data is NULL when not given */
    uint64_t max_body_bytes, max_memory_bytes, max_connections, timeout_s;
};

/* `settings` starts zeroed. Clear it whether this succeeds or not. */
int settings_parse(int argc, char **argv, struct settings *settings, vki_error *err);
void settings_clear(struct settings *settings);
