/* Every variant of the kernels that gather, scatter and sort. */
#include <criterion/criterion.h>

#include "kernels/claim.h"
#include "kernels/gather.h"
#include "kernels/sort.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

enum {
    ROWS = 13,
    WIDTH = 24,
    PICKS = 41,
    LENGTH = 5000,
    TOP = 700,
};

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(indexing, .fini = close_gpu);

/* Negative ones too, and each row several times. */
static void fill_indices(int64_t indices[PICKS]) {
    for (int i = 0; i < PICKS; i++)
        indices[i] = i * 7 % (2 * ROWS - 8) - ROWS;
}

static int64_t row_of(int64_t index) {
    return index < 0 ? index + ROWS : index;
}

Test(indexing, embedding_with_a_program) {
    AUTO_FREE float *table = random_floats((size_t)ROWS * WIDTH, 1);
    AUTO_FREE float *bias = random_floats(WIDTH, 2);
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    int64_t indices[PICKS];
    double expected[PICKS * WIDTH];

    fill_indices(indices);
    for (int i = 0; i < PICKS * WIDTH; i++)
        expected[i] = table[row_of(indices[i / WIDTH]) * WIDTH + i % WIDTH] + bias[i % WIDTH];
    onnx_input(b, "indices", DTYPE_I64, NULL);
    onnx_initializer(b, "table", DTYPE_F32, SHAPE(ROWS, WIDTH), table);
    onnx_initializer(b, "bias", DTYPE_F32, SHAPE(WIDTH), bias);
    onnx_node(b, "Gather", "table,indices", "rows");
    onnx_node(b, "Add", "rows,bias", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);

    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {.model = model, .inputs = {{DTYPE_I64, SHAPE(1, PICKS), indices}}};
    expect_every_variant(&trial, &gather_kernel, expected, COUNT_OF(expected), 0);
}

Test(indexing, scattered_rows) {
    AUTO_FREE float *data = random_floats((size_t)ROWS * WIDTH, 1);
    AUTO_FREE float *updates = random_floats((size_t)PICKS * WIDTH, 2);
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    int64_t indices[PICKS];
    double expected[ROWS * WIDTH];

    fill_indices(indices);
    for (int i = 0; i < ROWS * WIDTH; i++)
        expected[i] = data[i];
    for (int i = 0; i < PICKS * WIDTH; i++)
        expected[row_of(indices[i / WIDTH]) * WIDTH + i % WIDTH] = updates[i];
    onnx_input(b, "indices", DTYPE_I64, NULL);
    onnx_initializer(b, "data", DTYPE_F32, SHAPE(ROWS, WIDTH), data);
    onnx_initializer(b, "updates", DTYPE_F32, SHAPE(PICKS, WIDTH), updates);
    onnx_node(b, "ScatterND", "data,indices,updates", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);

    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {.model = model, .inputs = {{DTYPE_I64, SHAPE(PICKS, 1), indices}}};
    expect_every_variant(&trial, &claim_kernel, expected, COUNT_OF(expected), 0);
}

Test(indexing, positions_of_the_largest) {
    AUTO_FREE float *x = random_floats(LENGTH, 1);
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    double expected[TOP];

    for (int i = 0; i < LENGTH; i++) {
        int rank = 0;
        for (int j = 0; j < LENGTH; j++)
            rank += x[j] > x[i] || (x[j] == x[i] && j < i);
        if (rank < TOP)
            expected[rank] = i;
    }
    onnx_input(b, "x", DTYPE_F32, NULL);
    ONNX_INT64S(b, "k", TOP);
    onnx_node(b, "TopK", "x,k", "values,positions");
    onnx_output(b, "positions", DTYPE_I64, NULL);

    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {.model = model, .inputs = {{DTYPE_F32, SHAPE(LENGTH), x}}};
    expect_every_variant(&trial, &sort_runs_kernel, expected, TOP, 0);
    expect_every_variant(&trial, &merge_runs_kernel, expected, TOP, 0);
}
