/* Compiles and runs a model of one segment in the test's own process.
 *
 *     struct trial trial = {.model = model, .inputs = {{DTYPE_F32, SHAPE(2, 3), x}}};
 *     expect_every_variant(&trial, &reduce_kernel, expected, 1e-5);
 */
#pragma once

#include "compiler/compiler.h"
#include "kernels/kernel.h"
#include "tests/support/caps.h"

enum {
    TRIAL_TENSORS = 8
};

struct tensor {
    enum dtype dtype;
    struct shape shape;
    const void *data;
};

struct trial {
    const struct model *model;
    struct tensor inputs[TRIAL_TENSORS]; /* one for each required input, in order */
    enum precision precision;
    bool no_fusion;
    const struct choices *choices;
    const struct sites *wide;
    const struct caps *caps; /* for trial_run(), if not the device's own */
};

struct results {
    size_t count;
    struct tensor outputs[TRIAL_TENSORS];
    size_t misfit_count;
    site_id misfit; /* the first site that a daemon would widen */
};

void results_free(struct results *results);
DEFINE_AUTO(results)

/* Needs no GPU. */
int trial_compile(const struct trial *trial, const struct caps *caps, struct segment **ret,
                  struct error *err);
/* On test_gpu(). */
int trial_run(const struct trial *trial, struct results **ret, struct error *err);

/* Asserts that output 0 has `count` elements and is within a relative L2 error of `expected`. */
void expect_result(const struct trial *trial, const double *expected, size_t count,
                   double tolerance);
/* The same, once for each variant that `family` offers for its first dispatch in the plan. On a
 * software device variants that differ only in their workgroup size are sampled. */
void expect_every_variant(const struct trial *trial, const struct kernel *family,
                          const double *expected, size_t count, double tolerance);

/* Choices that give every problem of a family one variant, where that can run it. */
struct family_choice {
    struct choices choices;
    const struct kernel *family;
    struct variant variant;
};
struct family_choice family_choice(const struct kernel *family, struct variant variant);
/* How many of the plan's dispatches are of this family and algorithm. */
size_t trial_count_algorithm(const struct trial *trial, const struct caps *caps,
                             const struct kernel *family, uint32_t algorithm);

double tensor_element(const struct tensor *tensor, int64_t index);
/* NaN if any element is. */
double relative_error(const struct tensor *tensor, const double *expected);

/* Uniform in [-1, 1), seeded, and exact in fp16. The caller frees it. */
float *random_floats(size_t count, uint64_t seed);
