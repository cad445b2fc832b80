/* The checks. Each is a row of a table and a function that builds its sample. The expected values
 * are computed there in float64, from ONNX's definitions, by code that no kernel shares.
 *
 * A new kernel family needs a row; a new algorithm of a family is found by itself. */
#pragma once

#include "kernels/kernel.h"
#include "selftest/sample.h"

enum check_flag {
    CHECK_FP32 = 1 << 0,
    CHECK_FP16 = 1 << 1,
    CHECK_BOTH = CHECK_FP32 | CHECK_FP16,
    /* In the short form, at the lowest of its precisions. Each fast path needs such a row. */
    CHECK_SHORT = 1 << 2,
    /* Also runs the tuner's first candidate of each other algorithm of the family. */
    CHECK_ALGORITHMS = 1 << 3,
    /* Also runs the variants that are defaults at other sizes. It must be able to sketch. */
    CHECK_DEFAULTS = 1 << 4,
    CHECK_EXACT = 1 << 5,
};

struct check {
    const char *name;
    sample_builder *build;
    const struct kernel *family; /* that it is about; NULL for a picture */
    uint32_t flags;
    int64_t sizes[SAMPLE_SIZES]; /* for `build` */
    /* Of an element's error, over the largest expected one. 0: the precision's own. */
    double tolerance;
    uint32_t needs; /* enum feature; without them the model is refused, and the row left out */
};

/* Each ends with a row that has no name. */
extern const struct check element_checks[], product_checks[], reduction_checks[], index_checks[],
    sampling_checks[], repeat_checks[], picture_checks[];

/* What a layer norm or an RMS norm gives before its scale. `y` may be `row`. */
void normalise_row(const double *row, int64_t count, bool centres, double *y);
