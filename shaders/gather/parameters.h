#ifndef SHADERS_GATHER_PARAMETERS_H
#define SHADERS_GATHER_PARAMETERS_H

#include "shaders/include/abi.h"

#define GATHER_STATUS_SLOT 3

/* The indexed axis has `size` positions, of which the bound table holds `count` from `first` on. */
struct gather_parameters {
    uint size;
    uint first;
    uint count;
    uint stride;
};

#endif
