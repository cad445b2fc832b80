/* The passes of a stable sort. They put out entries, as int32 [rows, count, words]: word 0 is an
 * element's position in its row, and the others hold its key. */
#pragma once

#include "kernels/kernel.h"
#include "shaders/sort/parameters.h"

/* Sorts runs of the rows of a matrix. `run` is a power of two up to SORT_BLOCK. */
extern const struct kernel sort_runs_kernel;
/* Makes one run of each SORT_WAYS sorted runs of entries. */
extern const struct kernel merge_runs_kernel;

/* The last run of a row may be shorter than the others, in the input and in the output. */
struct sort_attributes {
    uint32_t run;  /* in the input */
    uint32_t kept; /* of each run of the output */
    uint32_t descending;
};

static inline int64_t sort_entry_words(enum dtype dtype) {
    return dtype_size(dtype) == 8 ? 4 : 2;
}
