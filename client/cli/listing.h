/* The files that `vkinfer run` goes through, and the names of their results. */
#pragma once

#include <sys/stat.h>

#include "options.h"

struct listed {
    char *path;
    char *stem; /* no other has the same, whatever the case of its letters */
};

struct identity {
    dev_t device;
    ino_t inode;
};

struct listing {
    size_t count, capacity;
    struct listed *items;
    struct identity *identities; /* sorted */
};

/* A folder stands for the files in it that are not hidden, by name. Fills in a zeroed listing,
 * which the caller clears even on failure. */
int listing_make(const struct words *paths, struct listing *listing, vki_error *err);
void listing_clear(struct listing *listing);

/* Whether the file is one of them, under any name. */
bool listing_has(const struct listing *listing, const char *path);
