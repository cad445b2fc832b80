#include "tests/support/run_model.h"

#include <criterion/criterion.h>
#include <math.h>

#include "kernels/scalar.h"
#include "tests/support/device.h"

void results_free(struct results *results) {
    for (size_t i = 0; results && i < results->count; i++)
        free((void *)results->outputs[i].data);
    free(results);
}

int trial_compile(const struct trial *trial, const struct caps *caps, struct segment **ret,
                  struct error *err) {
    const struct graph *graph = trial->model->graph;
    struct segment_tensor inputs[TRIAL_TENSORS];
    struct segment_request request = {
        .model = trial->model,
        .graph = graph,
        .input_count = graph->required_input_count,
        .inputs = inputs,
    };
    struct compile_options options = {caps, trial->choices, trial->precision, trial->no_fusion,
                                      trial->wide};

    for (size_t i = 0; i < request.input_count; i++)
        inputs[i] = (struct segment_tensor){graph->inputs[i], trial->inputs[i].dtype,
                                            trial->inputs[i].shape};
    return compile(&request, &options, ret, err);
}

static int write_weight(void *segment, size_t index, weight_sink *sink, void *context,
                        struct error *err) {
    return segment_write_weight(segment, index, sink, context, err);
}

static void note_misfit(void *context, site_id site) {
    struct results *results = context;

    if (results->misfit_count++ == 0)
        results->misfit = site;
}

int trial_run(const struct trial *trial, struct results **ret, struct error *err) {
    AUTO(segment) *segment = NULL;
    AUTO(results) *results = calloc(1, sizeof *results);
    const void *inputs[TRIAL_TENSORS];
    void *outputs[TRIAL_TENSORS];

    cr_assert_not_null(results);
    if (trial_compile(trial, trial->caps ?: gpu_caps(test_gpu()), &segment, err) < 0)
        return -1;
    if (segment->end != SEGMENT_FINISHED)
        return error_set(err, ERROR_UNSUPPORTED, "the model has several segments");

    for (size_t i = 0; i < TRIAL_TENSORS; i++)
        inputs[i] = trial->inputs[i].data;
    ARRAY_FOREACH (port, &segment->plan->outputs) {
        void *data = malloc(shape_count(&port->shape) * dtype_size(port->dtype) + 1);
        cr_assert_not_null(data);
        outputs[results->count] = data;
        results->outputs[results->count++] = (struct tensor){port->dtype, port->shape, data};
    }
    struct test_run run = {segment->plan,
                           inputs,
                           outputs,
                           write_weight,
                           segment,
                           .misfit = note_misfit,
                           .misfit_context = results};
    if (test_run_plan(test_gpu(), &run, err) < 0)
        return -1;
    *ret = TAKE(results);
    return 0;
}

double tensor_element(const struct tensor *tensor, int64_t index) {
    return scalar_cast(scalar_load(tensor->dtype, tensor->data, index), tensor->dtype, DTYPE_F64).f;
}

double relative_error(const struct tensor *tensor, const double *expected) {
    double difference = 0;
    double norm = 0;

    for (int64_t i = 0; i < shape_count(&tensor->shape); i++) {
        double found = tensor_element(tensor, i);
        difference += found == expected[i] ? 0 : pow(found - expected[i], 2);
        norm += isinf(expected[i]) ? 0 : pow(expected[i], 2);
    }
    return sqrt(difference / fmax(norm, 1e-300));
}

static void expect_result_of(const struct trial *trial, const char *what, const double *expected,
                             size_t count, double tolerance) {
    AUTO(results) *results = NULL;
    struct error err;

    cr_assert_eq(trial_run(trial, &results, &err), 0, "%s: %s", what, err.text);
    cr_assert_eq((size_t)shape_count(&results->outputs[0].shape), count, "the shape is %s",
                 SHAPE_TEXT(&results->outputs[0].shape));
    double error = relative_error(&results->outputs[0], expected);
    cr_expect_leq(error, tolerance, "%s: the relative error is %g", what, error);
}

void expect_result(const struct trial *trial, const double *expected, size_t count,
                   double tolerance) {
    expect_result_of(trial, "the model", expected, count, tolerance);
}

struct forced_choice {
    struct choices choices;
    struct tuning_key key;
    struct variant variant;
    enum match match;
};

static enum match find_forced(const struct choices *choices, const struct tuning_key *key,
                              struct variant *ret) {
    const struct forced_choice *forced = CONTAINER_OF(choices, struct forced_choice, choices);

    if (strcmp(key->family, forced->key.family) != 0 ||
        strcmp(key->detail, forced->key.detail) != 0 ||
        memcmp(key->global_size, forced->key.global_size, sizeof key->global_size) != 0)
        return MATCH_NONE;
    *ret = forced->variant;
    return forced->match;
}

/* Compiling is slow in software, so there one in three such neighbours stands for the others. */
static bool is_sampled_out(const struct variants *variants, size_t i) {
    return gpu_caps(test_gpu())->vendor == VENDOR_SOFTWARE && i > 1 && i % 3 != 0 &&
           variants->items[i].algorithm == variants->items[i - 1].algorithm &&
           memcmp(variants->items[i].knobs, variants->items[i - 1].knobs,
                  sizeof variants->items[i].knobs) == 0;
}

/* There most also run as they would for a neighbouring size: unbaked, sharing pipelines. */
static enum match match_for(size_t i) {
    return gpu_caps(test_gpu())->vendor == VENDOR_SOFTWARE && i % 7 != 1 ? MATCH_NEAREST
                                                                         : MATCH_EXACT;
}

void expect_every_variant(const struct trial *trial, const struct kernel *family,
                          const double *expected, size_t count, double tolerance) {
    const struct caps *caps = gpu_caps(test_gpu());
    AUTO(segment) *segment = NULL;
    struct forced_choice forced = {.choices = {find_forced}};
    struct trial varied = *trial;
    struct variants variants = {0};
    struct error err;

    cr_assert_eq(trial_compile(trial, caps, &segment, &err), 0, "%s", err.text);
    ARRAY_FOREACH (dispatch, &segment->plan->dispatches) {
        if (dispatch->problem.kernel == family && variants.count == 0) {
            kernel_tuning_key(&dispatch->problem, &forced.key);
            kernel_variants(&dispatch->problem, caps, EFFORT_HEAVY, &variants);
        }
    }
    cr_assert_gt(variants.count, 0, "the plan does not use %s", family->name);

    varied.choices = &forced.choices;
    for (size_t i = 0; i < variants.count; i++) {
        if (is_sampled_out(&variants, i))
            continue;
        forced.variant = variants.items[i];
        forced.match = match_for(i);
        expect_result_of(&varied, VARIANT_TEXT(&forced.variant), expected, count, tolerance);
    }
}

/* An unbaked variant is given as the winner of another size. */
static enum match find_for_family(const struct choices *choices, const struct tuning_key *key,
                                  struct variant *ret) {
    const struct family_choice *choice = CONTAINER_OF(choices, struct family_choice, choices);

    if (choice->variant.workgroup[0] == 0 || strcmp(key->family, choice->family->name) != 0)
        return MATCH_NONE;
    *ret = choice->variant;
    ret->baked = 1;
    return choice->variant.baked ? MATCH_EXACT : MATCH_NEAREST;
}

struct family_choice family_choice(const struct kernel *family, struct variant variant) {
    return (struct family_choice){{find_for_family}, family, variant};
}

size_t trial_count_algorithm(const struct trial *trial, const struct caps *caps,
                             const struct kernel *family, uint32_t algorithm) {
    AUTO(segment) *segment = NULL;
    struct error err;
    size_t count = 0;

    cr_assert_eq(trial_compile(trial, caps, &segment, &err), 0, "%s", err.text);
    ARRAY_FOREACH (dispatch, &segment->plan->dispatches)
        count += dispatch->problem.kernel == family && dispatch->variant.algorithm == algorithm;
    return count;
}

float *random_floats(size_t count, uint64_t seed) {
    float *values = calloc(count + 1, sizeof *values);
    unsigned short state[3] = {seed, seed >> 16, 0x5eed};

    cr_assert_not_null(values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)floor(erand48(state) * 2048) / 1024 - 1;
    return values;
}
