/* A finished job's outputs, and the files that -o asks for. */
#pragma once

#include "session.h"

struct output {
    const char *name;
    struct array array; /* its data is the job's */
    char *file;         /* where it was written, or NULL */
};

struct outputs {
    size_t count;
    struct output *items;
};

/* Fills in zeroed outputs, which the caller clears even on failure. */
int outputs_collect(const struct session *session, struct outputs *outputs, vki_error *err);
/* To a .npy file or a folder. */
int outputs_write(const char *path, struct outputs *outputs, vki_error *err);
void outputs_clear(struct outputs *outputs);
