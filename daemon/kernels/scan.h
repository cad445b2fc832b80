#pragma once

#include "kernels/kernel.h"

/* What one workgroup goes through in good time. */
enum {
    SCAN_ROW_MAX = 8192
};

/* Running sums or products along the last axis of input 0. */
extern const struct kernel scan_kernel;

struct scan_attributes {
    uint32_t opcode;    /* OP_ADD or OP_MUL */
    uint32_t exclusive; /* each result leaves out its own element */
};
