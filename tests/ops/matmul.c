#include <criterion/criterion.h>

#include "kernels/convolution.h"
#include "kernels/scalar.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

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

    AUTO(onnx_builder) *b = onnx_builder_new(17);
    onnx_input(b, "a", dtype, NULL);
    onnx_input(b, "b", dtype, NULL);
    onnx_node(b, "MatMul", "a,b", "y");
    onnx_output(b, "y", dtype, NULL);
    AUTO(model) *model = onnx_builder_model(b);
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
    check(DTYPE_F16, PRECISION_MODEL, SHAPE(2, 3, 35, 19, 101), true, 5e-4);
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
