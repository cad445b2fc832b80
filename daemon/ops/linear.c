/* Convolution and matrix products. */
#include "ops/core/dequantised.h"
#include "ops/core/product.h"
#include "ops/core/transposed.h"

static struct value *conv(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *weights = input(b, 1);
    struct value *bias = optional_input(b, 2);

    expect_rank(b, x, "the input", 3, 2 + WINDOW_AXES);
    expect_rank(b, weights, "the weight tensor", x->shape.rank, x->shape.rank);
    struct window window = window_over(b, &x->shape, weights->shape.dims + 2);
    int64_t groups = int_attribute(b, "group", 1);
    struct value *y = groups == 1 ? convolve_doubled(b, x, weights, bias, &window) : NULL;
    if (y)
        return y;
    y = convolve_by_weights(b, x, weights, &window, groups);
    return bias ? add(b, y, broadcast(b, along_axis(b, bias, 1, y->shape.rank), y->shape)) : y;
}

static struct value *plain_matmul(struct builder *b) {
    return matmul_by_weights(b, input(b, 0), input(b, 1));
}

static struct value *gemm_operand(struct builder *b, size_t index, const char *transposed) {
    struct value *x = input(b, index);

    expect_rank(b, x, index == 0 ? "A" : "B", 2, 2);
    return int_attribute(b, transposed, 0) ? move_axis(b, x, 0, 1) : x;
}

static struct value *scaled(struct builder *b, struct value *x, const char *name) {
    double factor = float_attribute(b, name, 1);

    if (dtype_is_float(x->dtype) || factor == 1)
        return with_number(b, OP_MUL, x, factor);
    return cast(b, with_number(b, OP_MUL, cast(b, x, DTYPE_F64), factor), x->dtype);
}

static struct value *gemm(struct builder *b) {
    struct value *left = gemm_operand(b, 0, "transA");
    struct value *y = scaled(b, matmul_by_weights(b, left, gemm_operand(b, 1, "transB")), "alpha");
    struct value *bias = optional_input(b, 2);

    if (!bias || float_attribute(b, "beta", 1) == 0)
        return y;
    return add(b, y, broadcast(b, scaled(b, bias, "beta"), y->shape));
}

/* clang-format off */
OP_FAMILY(linear,
    {"Conv", 1, 2, 3, conv, .note = "1 to 3 spatial dimensions"},
    {"Gemm", 1, 2, 3, gemm},
    {"MatMul", 1, 2, 2, plain_matmul},
);
/* clang-format on */
