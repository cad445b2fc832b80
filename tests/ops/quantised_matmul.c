/* Products that unpack their weights, and the shader for few rows that they share with matmuls. */
#include <criterion/criterion.h>

#include "kernels/product.h"
#include "kernels/quantised_product.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(quantised_matmul, .fini = close_gpu);

enum zeros {
    ZEROS_ABSENT,
    ZEROS_PACKED,
    ZEROS_FLOATS
};

struct product {
    int64_t rows, columns, depth;
    int bits; /* 0 for a plain matmul */
    int64_t block;
    enum zeros zeros;
    enum precision precision;
    bool every_variant;
};

static bool is_full(void) {
    return getenv("VKINFER_TEST_FULL");
}

static uint8_t *random_bytes(int64_t count, uint64_t seed) {
    AUTO_FREE float *floats = random_floats(count, seed);
    uint8_t *bytes = calloc(count, 1);

    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)((floats[i] + 1) * 128);
    return bytes;
}

static int field(const uint8_t *bytes, int64_t index, int bits) {
    return bytes[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
}

/* Fills in `weights`, which are [columns, depth]. */
static void add_quantised(struct onnx_builder *b, const struct product *p, double *weights) {
    int64_t blocks = (int64_t)ceil_div(p->depth, p->block);
    int64_t row_bytes = blocks * p->block * p->bits / 8;
    int64_t zero_bytes = (int64_t)ceil_div(blocks * p->bits, 8);
    AUTO_FREE uint8_t *codes = random_bytes(p->columns * row_bytes, 2);
    AUTO_FREE uint8_t *packed_zeros = random_bytes(p->columns * zero_bytes, 3);
    AUTO_FREE float *float_zeros = random_floats(p->columns * blocks, 4);
    AUTO_FREE float *scales = random_floats(p->columns * blocks, 5);

    for (int64_t i = 0; i < p->columns * p->depth; i++) {
        int64_t column = i / p->depth;
        int64_t block = i % p->depth / p->block;
        double zeros[] = {1 << (p->bits - 1),
                          field(packed_zeros + column * zero_bytes, block, p->bits),
                          float_zeros[column * blocks + block]};
        weights[i] = (field(codes + column * row_bytes, i % p->depth, p->bits) - zeros[p->zeros]) *
                     scales[column * blocks + block];
    }
    onnx_initializer(b, "codes", DTYPE_U8, SHAPE(p->columns, row_bytes), codes);
    onnx_initializer(b, "scales", DTYPE_F32, SHAPE(p->columns, blocks), scales);
    if (p->zeros == ZEROS_PACKED)
        onnx_initializer(b, "zeros", DTYPE_U8, SHAPE(p->columns, zero_bytes), packed_zeros);
    if (p->zeros == ZEROS_FLOATS)
        onnx_initializer(b, "zeros", DTYPE_F32, SHAPE(p->columns, blocks), float_zeros);
    onnx_opset(b, "com.microsoft", 1);
    onnx_node(b, "com.microsoft:MatMulNBits", p->zeros ? "x,codes,scales,zeros" : "x,codes,scales",
              "sums");
    onnx_int(b, "K", p->depth);
    onnx_int(b, "N", p->columns);
    onnx_int(b, "bits", p->bits);
    onnx_int(b, "block_size", p->block);
}

static void add_plain(struct onnx_builder *b, const struct product *p, double *weights) {
    AUTO_FREE float *floats = random_floats(p->columns * p->depth, 2);

    for (int64_t i = 0; i < p->columns * p->depth; i++)
        weights[i] = floats[i];
    onnx_initializer(b, "weights", DTYPE_F32, SHAPE(p->columns, p->depth), floats);
    onnx_node(b, "Gemm", "x,weights", "sums");
    onnx_int(b, "transB", 1);
}

static void expect_few_rows(const struct trial *trial, const struct kernel *family, bool wanted) {
    AUTO(segment) *segment = NULL;
    struct error err;
    size_t products = 0;

    cr_assert_eq(trial_compile(trial, &large_nvidia_caps, &segment, &err), 0, "%s", err.text);
    ARRAY_FOREACH (dispatch, &segment->plan->dispatches) {
        if (dispatch->problem.kernel != family)
            continue;
        cr_expect_eq(product_reads_weights_once(dispatch->variant.algorithm), wanted);
        cr_expect_eq(dispatch->problem.program.step_count, 1);
        products++;
    }
    cr_expect_eq(products, 1);
}

static void check(struct product p) {
    const struct kernel *family = p.bits ? &quantised_matmul_kernel : &matmul_kernel;
    int64_t count = p.rows * p.columns;
    AUTO_FREE float *x = random_floats(p.rows * p.depth, 1);
    AUTO_FREE float *biases = random_floats(p.columns, 6);
    AUTO_FREE double *weights = calloc(p.columns * p.depth, sizeof(double));
    AUTO_FREE double *expected = calloc(count, sizeof(double));
    AUTO(onnx_builder) *b = onnx_builder_new(21);

    onnx_input(b, "x", DTYPE_F32, NULL);
    (p.bits ? add_quantised : add_plain)(b, &p, weights);
    onnx_initializer(b, "biases", DTYPE_F32, SHAPE(p.columns), biases);
    onnx_node(b, "Add", "sums,biases", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);
    for (int64_t i = 0; i < count; i++) {
        expected[i] = biases[i % p.columns];
        for (int64_t k = 0; k < p.depth; k++)
            expected[i] += x[i / p.columns * p.depth + k] * weights[i % p.columns * p.depth + k];
    }

    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {model, {{DTYPE_F32, SHAPE(p.rows, p.depth), x}}, p.precision};
    double tolerance = p.precision == PRECISION_FP16 ? 5e-4 : 2e-6;
    expect_few_rows(&trial, family, p.rows <= 8);
    if (p.every_variant && is_full())
        expect_every_variant(&trial, family, expected, count, tolerance);
    else
        expect_result(&trial, expected, count, tolerance);
}

Test(quantised_matmul, few_rows_of_each_width) {
    check((struct product){1, 37, 1067, 4, 32, ZEROS_ABSENT, PRECISION_FP16, true});
    if (!is_full())
        return;
    check((struct product){3, 21, 400, 2, 16, ZEROS_PACKED});
    check((struct product){8, 70, 130, 8, 64, ZEROS_FLOATS});
}

/* Whole loads, in halves. The depths leave some threads, and some subgroups, with nothing to do. */
Test(quantised_matmul, few_rows_on_the_matrix_units) {
    if (!is_full())
        cr_skip_test("only in the full suite");
    check((struct product){1, 37, 1056, 4, 32, ZEROS_ABSENT, PRECISION_FP16, true});
    check((struct product){3, 21, 416, 2, 32, ZEROS_PACKED, PRECISION_FP16, true});
    check((struct product){8, 70, 192, 8, 64, ZEROS_PACKED, PRECISION_FP16, true});
    check((struct product){5, 16, 4112, 4, 16, ZEROS_PACKED, PRECISION_FP16, true});
    check((struct product){7, 131, 1032, .precision = PRECISION_FP16, .every_variant = true});
}

Test(quantised_matmul, tiles_of_each_width) {
    check((struct product){19, 37, 203, 4, 16, ZEROS_PACKED, PRECISION_FP16, true});
    if (!is_full())
        return;
    check((struct product){40, 21, 128, 8, 32, ZEROS_FLOATS, PRECISION_FP16});
    check((struct product){33, 70, 100, 2, 64, ZEROS_ABSENT});
}

Test(quantised_matmul, a_thread_has_several_columns_of_large_weights) {
    struct caps caps = large_nvidia_caps;
    struct view inputs[] = {view_dense(0, DTYPE_F16, &SHAPE(1, 4096)),
                            view_dense(1, DTYPE_F16, &SHAPE(14336, 4096))};
    struct problem problem = {&matmul_kernel, .input_count = 2, .inputs = inputs,
                              .output = view_dense(2, DTYPE_F16, &SHAPE(1, 14336))};
    struct variant variant;

    /* Where no register is counted, and where there are many. */
    for (caps.registers = 0; caps.registers <= 256; caps.registers += 256) {
        kernel_choose(&problem, &caps, NULL, &variant);
        cr_expect_eq(variant.algorithm, PRODUCT_FEW_ROWS);
        cr_expect_eq(variant.knobs[KNOB_PART_COLUMNS], 4);
    }
}

/* In turn: floats with a ragged end, halves that may lie in blocks, and halves in chunks of four.
 */
Test(quantised_matmul, few_rows_of_plain_weights) {
    check((struct product){2, 131, 1003, .every_variant = true});
    if (!is_full())
        return;
    check((struct product){1, 136, 1024, .precision = PRECISION_FP16, .every_variant = true});
    check((struct product){5, 135, 1020, .precision = PRECISION_FP16});
}
