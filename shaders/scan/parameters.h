#ifndef SHADERS_SCAN_PARAMETERS_H
#define SHADERS_SCAN_PARAMETERS_H

#include "shaders/include/abi.h"

struct scan_parameters {
    uint team_size; /* the threads that share one row */
    uint stretch;   /* the columns of each */
    uint identity_low, identity_high;
};

#endif
