#include <criterion/criterion.h>

#include "kernels/byte_product.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(byte_matmul, .fini = close_gpu);

enum zeros {
    ZEROS_ABSENT,
    ZEROS_CENTRED, /* one constant, the middle of the type */
    ZEROS_SINGLE,
    ZEROS_OF_LINES, /* one for each row of the left operand, or each column of the right */
};

/* [outer, 1, rows, depth] by [inner, depth, columns]. */
struct product {
    enum dtype types[2];
    enum zeros zeros[2];
    int64_t outer, inner, rows, columns, depth;
    bool scaled; /* then times a scale and plus a bias for each column */
    bool every_variant;
};

static uint8_t least_byte(enum dtype dtype) {
    return dtype == DTYPE_I8 ? 0x80 : 0;
}

/* Random, but along `axis` the first line has the type's least number and the second its greatest.
 * The third mixes the two greatest magnitudes, for large sums that fp32 would round. */
static struct tensor make_bytes(enum dtype dtype, struct shape shape, int axis, uint64_t seed) {
    AUTO_FREE float *floats = random_floats(shape_count(&shape), seed);
    uint8_t *data = calloc(shape_count(&shape), 1);
    int64_t stride = shape_span(&shape, axis + 1, shape.rank);

    for (int64_t i = 0; i < shape_count(&shape); i++) {
        int64_t line = shape.dims[axis] > 1 ? i / stride % shape.dims[axis] : INT64_MAX;
        uint8_t random = (uint8_t)((floats[i] + 1) * 128);
        uint8_t extremes[] = {0, UINT8_MAX, random % 2};
        data[i] = (line < 3 ? extremes[line] : random) ^ least_byte(dtype);
    }
    return (struct tensor){dtype, shape, data};
}

static struct tensor make_zeros(const struct product *product, int side) {
    enum dtype dtype = product->types[side];
    enum zeros zeros = product->zeros[side];
    int64_t lines = side == 0 ? product->rows : product->columns;
    struct tensor tensor = make_bytes(dtype, SHAPE(zeros == ZEROS_OF_LINES ? lines : 1), 0, 3);
    uint8_t *data = (uint8_t *)tensor.data;

    /* The first lines are then as far from their zero points as can be. */
    for (int64_t i = 0; i < tensor.shape.dims[0]; i++)
        data[i] = ~data[i];
    if (zeros == ZEROS_ABSENT || zeros == ZEROS_CENTRED)
        data[0] = zeros == ZEROS_ABSENT ? 0 : least_byte(dtype) ^ 0x80;
    return tensor;
}

static double exact_sum(const struct product *product, const struct tensor *operands,
                        const struct tensor *zeros, int64_t index) {
    int64_t depth = product->depth;
    int64_t column = index % product->columns;
    int64_t row = index / product->columns % product->rows;
    int64_t matrix = index / product->columns / product->rows;
    int64_t left = (matrix / product->inner * product->rows + row) * depth;
    int64_t right = matrix % product->inner * depth * product->columns + column;
    double left_zero = tensor_element(&zeros[0], row % zeros[0].shape.dims[0]);
    double right_zero = tensor_element(&zeros[1], column % zeros[1].shape.dims[0]);
    double sum = 0;

    for (int64_t k = 0; k < depth; k++)
        sum += (tensor_element(&operands[0], left + k) - left_zero) *
               (tensor_element(&operands[1], right + k * product->columns) - right_zero);
    return sum;
}

/* Zero points other than centred ones are given at run time. */
static void add_product(struct onnx_builder *b, const struct product *product,
                        const struct tensor *zeros, struct trial *trial) {
    static const char *const names[] = {"x", "y"};
    static const char *const inputs[2][2] = {{"a,b", "a,b,,y"}, {"a,b,x", "a,b,x,y"}};
    size_t count = 2;

    onnx_input(b, "a", product->types[0], NULL);
    onnx_input(b, "b", product->types[1], NULL);
    for (int side = 0; side < 2; side++) {
        if (product->zeros[side] == ZEROS_CENTRED) {
            onnx_initializer(b, names[side], zeros[side].dtype, SHAPE_SCALAR, zeros[side].data);
        } else if (product->zeros[side] != ZEROS_ABSENT) {
            onnx_input(b, names[side], zeros[side].dtype, NULL);
            trial->inputs[count++] = zeros[side];
        }
    }
    onnx_node(b, "MatMulInteger",
              inputs[product->zeros[0] != ZEROS_ABSENT][product->zeros[1] != ZEROS_ABSENT], "sums");
}

static void add_scaling(struct onnx_builder *b, int64_t columns, double *expected, int64_t count) {
    AUTO_FREE float *scales = random_floats(columns, 4);
    AUTO_FREE float *biases = random_floats(columns, 5);

    for (int64_t i = 0; i < columns; i++)
        scales[i] *= 0x1p-20F;
    for (int64_t i = 0; i < count; i++)
        expected[i] = expected[i] * scales[i % columns] + biases[i % columns];
    onnx_initializer(b, "scales", DTYPE_F32, SHAPE(columns), scales);
    onnx_initializer(b, "biases", DTYPE_F32, SHAPE(columns), biases);
    onnx_node(b, "Cast", "sums", "floats");
    onnx_int(b, "to", DTYPE_F32);
    onnx_node(b, "Mul", "floats,scales", "scaled");
    onnx_node(b, "Add", "scaled,biases", "result");
}

static void expect_fused(const struct trial *trial) {
    AUTO(segment) *segment = NULL;
    struct error err;
    size_t products = 0;

    cr_assert_eq(trial_compile(trial, &large_nvidia_caps, &segment, &err), 0, "%s", err.text);
    ARRAY_FOREACH (dispatch, &segment->plan->dispatches) {
        bool product = dispatch->problem.kernel == &byte_matmul_kernel;
        cr_expect_eq(dispatch->problem.program.step_count, product ? 3 : 0, "%s", dispatch->label);
        products += product;
    }
    cr_expect_eq(products, 1);
}

static void check(struct product product) {
    int64_t count = product.outer * product.inner * product.rows * product.columns;
    struct trial trial = {
        .inputs = {
            make_bytes(product.types[0], SHAPE(product.outer, 1, product.rows, product.depth), 2,
                       1),
            make_bytes(product.types[1], SHAPE(product.inner, product.depth, product.columns), 2,
                       2),
        }};
    struct tensor zeros[] = {make_zeros(&product, 0), make_zeros(&product, 1)};
    AUTO_FREE double *expected = calloc(count, sizeof(double));
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    double tolerance = product.scaled ? 2e-7 : 0;

    for (int64_t i = 0; i < count; i++)
        expected[i] = exact_sum(&product, trial.inputs, zeros, i);
    add_product(b, &product, zeros, &trial);
    if (product.scaled)
        add_scaling(b, product.columns, expected, count);
    onnx_output(b, product.scaled ? "result" : "sums", product.scaled ? DTYPE_F32 : DTYPE_I32,
                NULL);
    AUTO(model) *model = onnx_builder_model(b);
    trial.model = model;

    if (product.scaled)
        expect_fused(&trial);
    if (product.every_variant)
        expect_every_variant(&trial, &byte_matmul_kernel, expected, count, tolerance);
    else
        expect_result(&trial, expected, count, tolerance);
    for (int side = 0; side < 2; side++) {
        free((void *)trial.inputs[side].data);
        free((void *)zeros[side].data);
    }
}

/* clang-format off */
Test(byte_matmul, every_variant_on_odd_sizes) {
    check((struct product){{DTYPE_U8, DTYPE_I8}, {ZEROS_OF_LINES, ZEROS_OF_LINES},
                           2, 3, 35, 19, 101, .every_variant = true});
}

/* Its rows start at whole vectors, and end within one. */
Test(byte_matmul, every_variant_on_sums_past_the_precision_of_floats) {
    check((struct product){{DTYPE_I8, DTYPE_U8}, {ZEROS_SINGLE, ZEROS_OF_LINES},
                           1, 1, 37, 41, 2603, .every_variant = true});
}

Test(byte_matmul, every_variant_with_scales_and_biases) {
    check((struct product){{DTYPE_U8, DTYPE_I8}, {ZEROS_SINGLE, ZEROS_CENTRED},
                           2, 1, 70, 136, 128, .scaled = true, .every_variant = true});
}

Test(byte_matmul, operands_of_one_kind) {
    check((struct product){{DTYPE_I8, DTYPE_I8}, {ZEROS_ABSENT, ZEROS_ABSENT}, 1, 2, 5, 7, 1024});
    check((struct product){{DTYPE_I8, DTYPE_I8}, {ZEROS_ABSENT, ZEROS_SINGLE}, 1, 1, 5, 7, 1025});
    check((struct product){{DTYPE_U8, DTYPE_U8}, {ZEROS_ABSENT, ZEROS_ABSENT}, 3, 1, 1, 70, 3});
    check((struct product){{DTYPE_U8, DTYPE_U8}, {ZEROS_CENTRED, ZEROS_SINGLE}, 1, 1, 1, 1, 1});
}

Test(byte_matmul, sums_next_to_the_ends_of_int32) {
    check((struct product){{DTYPE_U8, DTYPE_U8}, {ZEROS_OF_LINES, ZEROS_OF_LINES},
                           1, 1, 4, 4, INT32_MAX / (UINT8_MAX * UINT8_MAX)});
}
/* clang-format on */
