/* Tuned choices, as the compiler sees them. */
#pragma once

#include "plan/plan.h"

enum effort {
    EFFORT_OFF,
    EFFORT_WIDE,
    EFFORT_HEAVY
};

enum {
    TUNING_DETAIL_MAX = 160
};

/* With the device and its driver, what a measurement is filed under. */
struct tuning_key {
    const char *family;
    uint64_t family_hash;           /* of the SPIR-V of all the family's shaders */
    uint32_t global_size[3];        /* the problem's extent, the same for every variant */
    char detail[TUNING_DETAIL_MAX]; /* its other parameters: depth of the sum, types, program */
};

enum match {
    MATCH_NONE,
    MATCH_NEAREST,
    MATCH_EXACT
};

struct choices {
    /* Finds the entry for `key`, or failing that the one of the same family and detail with the
     * nearest global size, if that is near. The variant need not be valid: the compiler checks it.
     * Any thread. */
    enum match (*find)(const struct choices *choices, const struct tuning_key *key,
                       struct variant *ret);
};
