#pragma once

#include "kernels/kernel.h"

/* Reads input 0, which is not empty, along one axis at the int32 or int64 indices of input 1. In
 * the output any number of axes, or none, stand for that axis. The indices have the output's rank.
 * Axes of size one repeat, in both inputs. */
extern const struct kernel gather_kernel;

struct gather_attributes {
    int32_t axis;
    /* The indices count `size` positions, and input 0 holds those from `first` on. An index that
     * names one of the others reads anything. */
    int32_t size, first;
};
