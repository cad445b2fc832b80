/* Plans whose large input crosses the bus in chunks. */
#include <criterion/criterion.h>
#include <math.h>

#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

enum {
    ROWS = 7,
    TOKENS = 3,
    WIDTH = 8,
    ROW = TOKENS * WIDTH,
    COUNT = ROWS * ROW,
    LAYERS = 4,
};

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(overlap, .fini = close_gpu);

/* The first layer is x * w + shift, and the others are x * w + x. */
static struct model *layers(const float *weights, const char *ending) {
    AUTO(onnx_builder) *b = onnx_builder_new(17);

    onnx_input(b, "x0", DTYPE_F32, NULL);
    onnx_input(b, "shift", DTYPE_F32, NULL);
    onnx_initializer(b, "w", DTYPE_F32, SHAPE(WIDTH, WIDTH), weights);
    onnx_node(b, "MatMul", "x0,w", "p0");
    onnx_node(b, "Add", "p0,shift", "x1");
    onnx_node(b, "MatMul", "x1,w", "p1");
    onnx_node(b, "Add", "p1,x1", "x2");
    onnx_node(b, "MatMul", "x2,w", "p2");
    onnx_node(b, "Add", "p2,x2", "x3");
    onnx_node(b, "MatMul", "x3,w", "p3");
    onnx_node(b, "Add", "p3,x3", "x4");
    onnx_node(b, ending, "x4", "y");
    if (strcmp(ending, "Softmax") == 0)
        onnx_int(b, "axis", 0);
    onnx_output(b, "y", DTYPE_F32, NULL);
    return onnx_builder_model(b);
}

static void compute(const float *input, const float *shift, const float *weights, double *y) {
    double x[COUNT];

    for (int i = 0; i < COUNT; i++)
        y[i] = input[i];
    for (int layer = 0; layer < LAYERS; layer++) {
        memcpy(x, y, sizeof x);
        for (int i = 0; i < COUNT; i++) {
            y[i] = layer == 0 ? shift[i / ROW] : x[i];
            for (int k = 0; k < WIDTH; k++)
                y[i] += x[i - i % WIDTH + k] * weights[k * WIDTH + i % WIDTH];
        }
    }
}

static void soften_columns(double *y) {
    for (int column = 0; column < ROW; column++) {
        double total = 0;
        for (int i = column; i < COUNT; i += ROW)
            total += exp(y[i]);
        for (int i = column; i < COUNT; i += ROW)
            y[i] = exp(y[i]) / total;
    }
}

/* The levels in which a dispatch reads the first input beside another dispatch. */
static int count_overlaps(const struct plan *plan) {
    const struct dispatch *end = plan->dispatches.items + plan->dispatches.count;
    int count = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches) {
        bool has_company = (dispatch > plan->dispatches.items && !dispatch->barrier) ||
                           (dispatch + 1 < end && !dispatch[1].barrier);
        for (int slot = 0; slot < SLOTS && has_company; slot++)
            if (dispatch->slots[slot] != NO_STORAGE)
                count += plan->storages.items[dispatch->slots[slot]].space == SPACE_INPUT &&
                         plan->storages.items[dispatch->slots[slot]].index == 0;
    }
    return count;
}

/* The device is so slow that a transfer takes 0.2 ms, and a layer a quarter of that. */
static void check(const char *ending) {
    AUTO_FREE float *x = random_floats(COUNT, 1);
    AUTO_FREE float *shift = random_floats(ROWS, 2);
    AUTO_FREE float *weights = random_floats((size_t)WIDTH * WIDTH, 3);
    AUTO(model) *model = layers(weights, ending);
    AUTO(segment) *segment = NULL;
    struct caps caps = *gpu_caps(test_gpu());
    struct trial trial = {
        model,
        {{DTYPE_F32, SHAPE(ROWS, TOKENS, WIDTH), x}, {DTYPE_F32, SHAPE(ROWS, 1, 1), shift}},
        .caps = &caps};
    double expected[COUNT];
    struct error err;

    caps.bus_bytes_per_second = COUNT * sizeof(float) / 0.2e-3;
    caps.flops = 2.0 * COUNT * WIDTH / 25e-6;
    cr_assert_eq(trial_compile(&trial, &caps, &segment, &err), 0, "%s", err.text);
    cr_expect_geq(count_overlaps(segment->plan), 3);
    compute(x, shift, weights, expected);
    if (strcmp(ending, "Softmax") == 0)
        soften_columns(expected);
    expect_result(&trial, expected, COUNT, 1e-5);
}

Test(overlap, an_input_goes_in_chunks_of_which_the_last_is_shorter) {
    check("Identity");
}

Test(overlap, what_mixes_the_rows_stays_whole) {
    check("Softmax");
}
