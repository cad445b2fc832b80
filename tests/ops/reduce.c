/* Every variant of the reduce, normalise and scan kernels, against plain loops in doubles. */
#include "kernels/reduce.h"

#include <criterion/criterion.h>
#include <math.h>

#include "kernels/normalise.h"
#include "kernels/scan.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(reduce, .fini = close_gpu);

/* A tensor [outer, length, inner], worked on along its middle axis. */
struct rows {
    int64_t outer, length, inner;
    enum dtype dtype;
    float *values;
    void *stored;
    double *expected;
};

static void rows_free(struct rows *rows) {
    free(rows->values);
    free(rows->stored);
    free(rows->expected);
    free(rows);
}
DEFINE_AUTO(rows)

static int64_t element_count(const struct rows *rows) {
    return rows->outer * rows->length * rows->inner;
}

static int64_t place(const struct rows *rows, int64_t row, int64_t column) {
    return (row / rows->inner * rows->length + column) * rows->inner + row % rows->inner;
}

static struct rows *random_rows(enum dtype dtype, int64_t outer, int64_t length, int64_t inner) {
    struct rows *rows = malloc(sizeof *rows);

    cr_assert_not_null(rows);
    *rows = (struct rows){outer, length, inner, dtype};
    rows->values = random_floats(element_count(rows), length);
    rows->stored = calloc(element_count(rows), dtype_size(dtype));
    rows->expected = calloc(element_count(rows), sizeof(double));
    cr_assert(rows->stored && rows->expected);
    for (int64_t i = 0; i < element_count(rows); i++)
        scalar_store(dtype, rows->stored, i, (union scalar){.f = rows->values[i]});
    return rows;
}

static struct onnx_builder *start_model(const struct rows *rows) {
    struct onnx_builder *b = onnx_builder_new(23);

    onnx_input(b, "x", rows->dtype, "a,b,c");
    ONNX_INT64S(b, "middle", 1);
    return b;
}

static void check(struct onnx_builder *b, const struct rows *rows, const struct kernel *family,
                  int64_t count) {
    onnx_output(b, "y", DTYPE_NONE, NULL);
    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {
        .model = model,
        .inputs = {{rows->dtype, SHAPE(rows->outer, rows->length, rows->inner), rows->stored}},
    };

    expect_every_variant(&trial, family, rows->expected, count,
                         rows->dtype == DTYPE_F16 ? 1e-3 : 2e-6);
}

static double mean_of(const struct rows *rows, int64_t row, double centre, int power) {
    double total = 0;

    for (int64_t i = 0; i < rows->length; i++)
        total += pow(rows->values[place(rows, row, i)] - centre, power);
    return total / (double)rows->length;
}

static void check_mean(enum dtype dtype, int64_t outer, int64_t length, int64_t inner) {
    AUTO(rows) *rows = random_rows(dtype, outer, length, inner);
    AUTO(onnx_builder) *b = start_model(rows);

    onnx_node(b, "ReduceMean", "x,middle", "mean");
    onnx_node(b, "Neg", "mean", "y");
    for (int64_t row = 0; row < outer * inner; row++)
        rows->expected[row] = -mean_of(rows, row, 0, 1);
    check(b, rows, &reduce_kernel, outer * inner);
}

Test(reduce, mean_across_channels_of_halves) {
    check_mean(DTYPE_F16, 3, 11, 24);
}

Test(reduce, mean_of_odd_rows) {
    check_mean(DTYPE_F32, 7, 13, 1);
}

Test(reduce, mean_of_few_long_columns) {
    check_mean(DTYPE_F32, 1, 9001, 4);
}

Test(reduce, first_position_among_ties) {
    AUTO(rows) *rows = random_rows(DTYPE_F32, 1, 20000, 1);
    AUTO(onnx_builder) *b = start_model(rows);
    int64_t best = 0;

    onnx_node(b, "ArgMax", "x", "y");
    onnx_int(b, "axis", 1);
    for (int64_t i = 0; i < rows->length; i++)
        best = rows->values[i] > rows->values[best] ? i : best;
    rows->expected[0] = (double)best;
    check(b, rows, &reduce_scores_kernel, 1);
}

Test(reduce, layer_norm_of_halves) {
    AUTO(rows) *rows = random_rows(DTYPE_F16, 5, 72, 1);
    AUTO(onnx_builder) *b = start_model(rows);

    onnx_initializer(b, "first_row", DTYPE_F16, SHAPE(72, 1), rows->stored);
    onnx_node(b, "LayerNormalization", "x,first_row,x", "y");
    onnx_int(b, "axis", 1);
    for (int64_t i = 0; i < element_count(rows); i++) {
        double x = rows->values[i];
        double mean = mean_of(rows, i / 72, 0, 1);
        double normal = (x - mean) / sqrt(mean_of(rows, i / 72, mean, 2) + 1e-5);
        rows->expected[i] = normal * rows->values[i % 72] + x;
    }
    check(b, rows, &normalise_kernel, element_count(rows));
}

Test(reduce, softmax_of_ragged_rows) {
    AUTO(rows) *rows = random_rows(DTYPE_F32, 2, 197, 3);
    AUTO(onnx_builder) *b = start_model(rows);

    onnx_node(b, "Softmax", "x", "y");
    onnx_int(b, "axis", 1);
    for (int64_t row = 0; row < rows->outer * rows->inner; row++) {
        double total = 0;
        for (int64_t i = 0; i < rows->length; i++)
            total += exp((double)rows->values[place(rows, row, i)]);
        for (int64_t i = 0; i < rows->length; i++)
            rows->expected[place(rows, row, i)] =
                exp((double)rows->values[place(rows, row, i)]) / total;
    }
    check(b, rows, &softmax_kernel, element_count(rows));
}

Test(reduce, running_sums) {
    AUTO(rows) *rows = random_rows(DTYPE_F32, 2, 1031, 3);
    AUTO(onnx_builder) *b = start_model(rows);

    onnx_node(b, "CumSum", "x,middle", "y");
    for (int64_t row = 0; row < rows->outer * rows->inner; row++) {
        double total = 0;
        for (int64_t i = 0; i < rows->length; i++) {
            total += rows->values[place(rows, row, i)];
            rows->expected[place(rows, row, i)] = total;
        }
    }
    check(b, rows, &scan_kernel, element_count(rows));
}
