#pragma once

#include "kernels/kernel.h"

/* Inverts indices. Input 0 is int32, and input 1 holds int32 or int64 indices into one of its axes;
 * on the others their sizes are equal. Each index raises the element that it names to its own
 * coordinate on that axis. */
extern const struct kernel claim_kernel;

struct claim_attributes {
    int32_t axis;
};
