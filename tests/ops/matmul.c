#include <criterion/criterion.h>
#include <math.h>

#include "kernels/convolution.h"
#include "kernels/product.h"
#include "kernels/scalar.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"
#include "tune/probe.h"

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(matmul, .fini = close_gpu);

/* Integers are spread over [-128, 128). */
static struct tensor random_tensor(enum dtype dtype, struct shape shape, uint64_t seed) {
    AUTO_FREE float *floats = random_floats(shape_count(&shape), seed);
    void *data = calloc(shape_count(&shape), dtype_size(dtype));

    for (int64_t i = 0; i < shape_count(&shape); i++) {
        union scalar value = {.f = floats[i] * (dtype_is_float(dtype) ? 1.0 : 128.0)};
        scalar_store(dtype, data, i, scalar_cast(value, DTYPE_F64, dtype));
    }
    return (struct tensor){dtype, shape, data};
}

static struct model *product_of_inputs(enum dtype dtype) {
    AUTO(onnx_builder) *b = onnx_builder_new(17);

    onnx_input(b, "a", dtype, NULL);
    onnx_input(b, "b", dtype, NULL);
    onnx_node(b, "MatMul", "a,b", "y");
    onnx_output(b, "y", dtype, NULL);
    return onnx_builder_model(b);
}

/* [outer, 1, rows, depth] by [inner, depth, columns], both given at run time. */
static void check(enum dtype dtype, enum precision precision, struct shape sizes,
                  bool every_variant, double tolerance) {
    int64_t inner = sizes.dims[1];
    int64_t rows = sizes.dims[2];
    int64_t columns = sizes.dims[3];
    int64_t depth = sizes.dims[4];
    int64_t count = shape_span(&sizes, 0, 4);
    struct tensor left = random_tensor(dtype, SHAPE(sizes.dims[0], 1, rows, depth), 1);
    struct tensor right = random_tensor(dtype, SHAPE(inner, depth, columns), 2);
    AUTO_FREE double *expected = calloc(count, sizeof(double));

    for (int64_t i = 0; i < count; i++) {
        int64_t matrix = i / (rows * columns);
        int64_t row = matrix / inner * rows + i / columns % rows;
        for (int64_t k = 0; k < depth; k++)
            expected[i] +=
                tensor_element(&left, row * depth + k) *
                tensor_element(&right, (matrix % inner * depth + k) * columns + i % columns);
    }

    AUTO(model) *model = product_of_inputs(dtype);
    struct trial trial = {model, {left, right}, precision};
    if (every_variant)
        expect_every_variant(&trial, &matmul_kernel, expected, count, tolerance);
    else
        expect_result(&trial, expected, count, tolerance);
    free((void *)left.data);
    free((void *)right.data);
}

Test(matmul, every_variant_in_fp32) {
    check(DTYPE_F32, PRECISION_MODEL, SHAPE(2, 3, 35, 19, 101), true, 1e-6);
}

Test(matmul, every_variant_in_fp16) {
    check(DTYPE_F16, PRECISION_MODEL, SHAPE(2, 3, 35, 19, 581), true, 5e-4);
}

Test(matmul, vectors_and_single_elements) {
    check(DTYPE_F32, PRECISION_FP16, SHAPE(3, 1, 1, 70, 3), false, 5e-4);
    check(DTYPE_F32, PRECISION_MODEL, SHAPE(1, 1, 1, 1, 1), false, 1e-6);
}

Test(matmul, a_sum_longer_than_some_drivers_loop) {
    check(DTYPE_F32, PRECISION_MODEL, SHAPE(1, 1, 2, 3, 300000), false, 1e-5);
}

Test(matmul, integers_are_exact) {
    check(DTYPE_I32, PRECISION_FP16, SHAPE(2, 2, 5, 7, 33), true, 0);
    check(DTYPE_I64, PRECISION_MODEL, SHAPE(1, 2, 5, 7, 33), false, 0);
}

Test(matmul, doubles) {
    if (caps_have(gpu_caps(test_gpu()), FEATURE_F64))
        check(DTYPE_F64, PRECISION_MODEL, SHAPE(2, 2, 5, 7, 33), true, 1e-15);
}

enum {
    SIDE = 64
};

/* Probes the first of a chain of products with weights of their own, and gives its result. */
static void *probe_first_of(uint32_t layers) {
    AUTO_FREE float *numbers = random_floats((size_t)layers * SIDE * SIDE, 1);
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    static const char *const names[][3] = {{"u", "x,u", "a"}, {"v", "a,v", "b"}, {"w", "b,w", "c"}};

    onnx_input(b, "x", DTYPE_F32, NULL);
    for (uint32_t i = 0; i < layers; i++) {
        onnx_initializer(b, names[i][0], DTYPE_F32, SHAPE(SIDE, SIDE), numbers + i * SIDE * SIDE);
        onnx_node(b, "MatMul", names[i][1], names[i][2]);
    }
    onnx_node(b, "Softmax", names[layers - 1][2], "y");
    onnx_output(b, "y", DTYPE_F32, NULL);

    AUTO(model) *model = onnx_builder_model(b);
    AUTO(segment) *segment = NULL;
    AUTO(rig) *rig = NULL;
    struct trial trial = {model, {{DTYPE_F32, SHAPE(1, SIDE), numbers}}};
    struct probe probe = {0};
    struct error err;
    void *result = NULL;
    cr_assert_eq(trial_compile(&trial, gpu_caps(test_gpu()), &segment, &err), 0, "%s", err.text);

    const struct dispatch *first = &segment->plan->dispatches.items[segment->plan->head_count];
    cr_assert(rig_new(test_gpu(), segment->plan, &first->problem, &rig, &err) == 0 &&
                  probe_compile(&probe, rig, &first->variant, &err) == 0 &&
                  probe_output(&probe, rig, &result, &err) == 0,
              "%s", err.text);
    cr_expect_eq(probe.plan->dispatches.count, layers);
    probe_clear(&probe);
    return result;
}

Test(matmul, is_timed_on_as_many_weights_as_its_plan_has) {
    AUTO_FREE float *alone = probe_first_of(1);
    AUTO_FREE float *in_turn = probe_first_of(3);

    cr_expect(isnormal(alone[0]));
    cr_expect_arr_eq(in_turn, alone, SIDE * sizeof(float));
}

Test(matmul, every_variant_on_weights_in_blocks) {
    enum {
        ROWS = 21,
        COLUMNS = 24,
        DEPTH = 64
    };
    AUTO_FREE float *left = random_floats((size_t)ROWS * DEPTH, 1);
    AUTO_FREE float *weights = random_floats((size_t)DEPTH * COLUMNS, 2);
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    double expected[ROWS * COLUMNS] = {0};

    for (int i = 0; i < ROWS * COLUMNS; i++)
        for (int k = 0; k < DEPTH; k++)
            expected[i] +=
                (double)left[i / COLUMNS * DEPTH + k] * weights[k * COLUMNS + i % COLUMNS];
    onnx_input(b, "x", DTYPE_F32, NULL);
    onnx_initializer(b, "w", DTYPE_F32, SHAPE(DEPTH, COLUMNS), weights);
    onnx_node(b, "MatMul", "x,w", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);
    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {model, {{DTYPE_F32, SHAPE(3, ROWS / 3, DEPTH), left}}, PRECISION_FP16};
    expect_every_variant(&trial, &matmul_kernel, expected, COUNT_OF(expected), 5e-4);
}

/* Sixteen times its weights would be more elements than a tensor may have. */
Test(matmul, a_vocabulary_for_many_sequences) {
    AUTO(model) *model = product_of_inputs(DTYPE_F16);
    struct trial trial = {model, {{DTYPE_F16, SHAPE(16, 1, 896)}, {DTYPE_F16, SHAPE(896, 151936)}}};
    cr_expect_eq(
        trial_count_algorithm(&trial, &large_nvidia_caps, &matmul_kernel, PRODUCT_FEW_ROWS_MATRIX),
        1);
}
