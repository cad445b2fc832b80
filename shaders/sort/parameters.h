#ifndef SHADERS_SORT_PARAMETERS_H
#define SHADERS_SORT_PARAMETERS_H

#include "shaders/include/abi.h"

/* The entries that one workgroup sorts. */
#define SORT_BLOCK 1024
/* The runs that one pass merges. */
#define SORT_WAYS 4

/* Each of `rows` rows has `count` elements or entries, in runs of `run`. A pass leaves the first
 * `kept` of each longer run that it makes, `result_count` entries a row. */
struct sort_parameters {
    uint rows;
    uint count;
    uint run;
    uint kept;
    uint result_count;
    /* Where the elements are, for the first pass. */
    uint offset;
    uint row_stride;
    uint stride;
};

#endif
