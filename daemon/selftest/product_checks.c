/* Matrix products, convolutions and attention. The sizes leave every tile a ragged edge. */
#include <math.h>

#include "kernels/attention.h"
#include "kernels/byte_product.h"
#include "kernels/convolution.h"
#include "kernels/quantised_product.h"
#include "selftest/checks.h"

/* Adds a times b to y. The sizes are the rows, the columns and the depth. */
static void multiply(double *y, const double *a, const double *b, const int64_t *sizes) {
    for (int64_t row = 0; row < sizes[0]; row++)
        for (int64_t k = 0; k < sizes[2]; k++)
            for (int64_t column = 0; column < sizes[1]; column++)
                y[row * sizes[1] + column] += a[row * sizes[2] + k] * b[k * sizes[1] + column];
}

static void matmul(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    struct operand *a = sample_input(s, s->options.real, SHAPE(sizes[0], sizes[2]));
    struct operand *b = sample_weight(s, s->options.real, SHAPE(sizes[2], sizes[1]));
    struct operand *bias = sample_weight(s, s->options.real, SHAPE(sizes[1]));

    sample_node(s, "Gemm", OPERANDS(a, b, bias));
    double *y = sample_expect(s, SHAPE(sizes[0], sizes[1]));
    if (!y)
        return;
    for (int64_t i = 0; i < s->expected_count; i++)
        y[i] = bias->values[i % sizes[1]];
    multiply(y, a->values, b->values, sizes);
}

static void integer_matmul(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    struct operand *a = sample_input(s, DTYPE_I32, SHAPE(sizes[0], sizes[2]));
    struct operand *b = sample_input(s, DTYPE_I32, SHAPE(sizes[2], sizes[1]));

    sample_node(s, "MatMul", OPERANDS(a, b));
    multiply(sample_expect(s, SHAPE(sizes[0], sizes[1])), a->values, b->values, sizes);
}

static double *minus(struct sample *s, const struct operand *x, double zero) {
    double *centred = sample_scratch(s, x->count);

    for (int64_t i = 0; i < x->count; i++)
        centred[i] = x->values[i] - zero;
    return centred;
}

static void byte_matmul(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    struct operand *a = sample_input(s, DTYPE_U8, SHAPE(sizes[0], sizes[2]));
    struct operand *b = sample_weight(s, DTYPE_I8, SHAPE(sizes[2], sizes[1]));
    struct operand *a_zero = sample_constant(s, DTYPE_U8, SHAPE_SCALAR, (double[]){117});
    struct operand *b_zero = sample_constant(s, DTYPE_I8, SHAPE_SCALAR, (double[]){-3});

    sample_node(s, "MatMulInteger", OPERANDS(a, b, a_zero, b_zero));
    double *y = sample_expect(s, SHAPE(sizes[0], sizes[1]));
    if (y)
        multiply(y, minus(s, a, *a_zero->values), minus(s, b, *b_zero->values), sizes);
}

/* Of 4 bits, in blocks of 32, which divide the depth. */
static void quantised_matmul(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    const int64_t block = 32;
    struct operand *a = sample_input(s, s->options.real, SHAPE(sizes[0], sizes[2]));
    struct operand *bytes = sample_weight(s, DTYPE_U8, SHAPE(sizes[1], sizes[2] / 2));
    struct operand *scales = sample_weight(s, s->options.real, SHAPE(sizes[1], sizes[2] / block));

    sample_node(s, "MatMulNBits", OPERANDS(a, bytes, scales));
    sample_domain(s, "com.microsoft");
    sample_int(s, "N", sizes[1]);
    sample_int(s, "K", sizes[2]);
    sample_int(s, "block_size", block);
    double *y = sample_expect(s, SHAPE(sizes[0], sizes[1]));
    if (!y)
        return;
    double *b = sample_scratch(s, sizes[2] * sizes[1]);
    for (int64_t i = 0; i < sizes[1] * sizes[2]; i++) {
        int code = (int)bytes->values[i / 2] >> i % 2 * 4 & 15;
        b[i % sizes[2] * sizes[1] + i / sizes[2]] = (code - 8) * scales->values[i / block];
    }
    multiply(y, a->values, b, sizes);
}

/* Of the positive part of x. */
static double *normalised_rows(struct sample *s, const struct operand *x,
                               const struct operand *scale, bool centres) {
    int64_t depth = scale->count;
    double *a = sample_scratch(s, x->count);

    for (int64_t i = 0; i < x->count; i++)
        a[i] = fmax(x->values[i], 0);
    for (int64_t first = 0; first < x->count; first += depth)
        normalise_row(a + first, depth, centres, a + first);
    for (int64_t i = 0; i < x->count; i++)
        a[i] *= scale->values[i % depth];
    return a;
}

static void normalised_matmul(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    int64_t depth = sizes[2];
    struct operand *x = sample_input(s, s->options.real, SHAPE(sizes[0], depth));
    struct operand *scale = sample_weight(s, s->options.real, SHAPE(depth));
    struct operand *b = sample_weight(s, s->options.real, SHAPE(depth, sizes[1]));
    /* A product does not normalise a job's input. */
    struct operand *rows = sample_node(s, "Relu", OPERANDS(x));
    struct operand *normalised = sample_node(s, "LayerNormalization", OPERANDS(rows, scale));

    sample_node(s, "MatMul", OPERANDS(normalised, b));
    multiply(sample_expect(s, SHAPE(sizes[0], sizes[1])), normalised_rows(s, x, scale, true),
             b->values, sizes);
}

/* Both products read an RMS norm, and one dispatch does it all. */
static void gated_unit(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    int64_t depth = sizes[2];
    struct operand *x = sample_input(s, s->options.real, SHAPE(sizes[0], depth));
    struct operand *scale = sample_weight(s, s->options.real, SHAPE(depth));
    struct operand *gate = sample_weight(s, s->options.real, SHAPE(depth, sizes[1]));
    struct operand *up = sample_weight(s, s->options.real, SHAPE(depth, sizes[1]));
    struct operand *rows = sample_node(s, "Relu", OPERANDS(x));
    struct operand *left = sample_node(s, "SimplifiedLayerNormalization", OPERANDS(rows, scale));
    struct operand *gates = sample_node(s, "MatMul", OPERANDS(left, gate));
    struct operand *opened = sample_node(s, "Relu", OPERANDS(gates));
    struct operand *ups = sample_node(s, "MatMul", OPERANDS(left, up));

    sample_node(s, "Mul", OPERANDS(opened, ups));
    double *y = sample_expect(s, SHAPE(sizes[0], sizes[1]));
    double *a = normalised_rows(s, x, scale, false);
    double *sums = sample_scratch(s, s->expected_count);
    multiply(sums, a, gate->values, sizes);
    multiply(y, a, up->values, sizes);
    for (int64_t i = 0; i < s->expected_count; i++)
        y[i] *= fmax(sums[i], 0);
}

/* A product that loads its left operand through a scale and an activation. Its result is stored, as
 * such a product's must be, and the activation's input is read again. */
static void loading_matmul(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    struct operand *x = sample_input(s, s->options.real, SHAPE(sizes[0], sizes[1]));
    struct operand *scale = sample_weight(s, s->options.real, SHAPE(sizes[1]));
    struct operand *b = sample_weight(s, s->options.real, SHAPE(sizes[1], sizes[1]));
    struct operand *first = sample_node(s, "MatMul", OPERANDS(x, b));
    struct operand *scaled = sample_node(s, "Mul", OPERANDS(first, scale));
    struct operand *active = sample_node(s, "Relu", OPERANDS(scaled));
    struct operand *second = sample_node(s, "MatMul", OPERANDS(active, b));
    struct operand *sum = sample_node(s, "Add", OPERANDS(second, first));
    const int64_t square[] = {sizes[0], sizes[1], sizes[1]};
    double *a = sample_scratch(s, x->count);

    sample_node(s, "Concat", OPERANDS(sum, first));
    sample_int(s, "axis", 0);
    double *y = sample_expect(s, SHAPE(2 * sizes[0], sizes[1]));
    multiply(y, x->values, b->values, square);
    for (int64_t i = 0; i < x->count; i++)
        a[i] = fmax((y[x->count + i] = y[i]) * scale->values[i % sizes[1]], 0);
    multiply(y, a, b->values, square);
}

/* Of square pictures and windows, padded by half a window. */
struct convolution {
    int64_t side, filters, channels, window, stride, groups;
};

static double window_sum(const struct convolution *c, const double *picture, const double *filter,
                         int64_t top, int64_t left) {
    double sum = 0;

    for (int64_t channel = 0; channel < c->channels / c->groups; channel++)
        for (int64_t y = MAX(top, 0); y < MIN(top + c->window, c->side); y++)
            for (int64_t x = MAX(left, 0); x < MIN(left + c->window, c->side); x++)
                sum += picture[(channel * c->side + y) * c->side + x] *
                       filter[(channel * c->window + y - top) * c->window + x - left];
    return sum;
}

static void convolve(struct sample *s, struct convolution c) {
    int64_t pad = c.window / 2;
    int64_t side = (c.side - 1) / c.stride + 1;
    struct operand *x = sample_input(s, s->options.real, SHAPE(1, c.channels, c.side, c.side));
    struct operand *w = sample_weight(s, s->options.real,
                                      SHAPE(c.filters, c.channels / c.groups, c.window, c.window));
    struct operand *bias = sample_weight(s, s->options.real, SHAPE(c.filters));
    struct operand *sums = sample_node(s, "Conv", OPERANDS(x, w, bias));

    SAMPLE_INTS(s, "pads", pad, pad, pad, pad);
    SAMPLE_INTS(s, "strides", c.stride, c.stride);
    sample_int(s, "group", c.groups);
    sample_node(s, "Relu", OPERANDS(sums));
    double *y = sample_expect(s, SHAPE(c.filters, side, side));
    for (int64_t i = 0; y && i < s->expected_count; i++) {
        int64_t filter = i / (side * side);
        int64_t group = filter / (c.filters / c.groups);
        double sum = window_sum(&c, x->values + group * (x->count / c.groups),
                                w->values + filter * (w->count / c.filters),
                                i / side % side * c.stride - pad, i % side * c.stride - pad);
        y[i] = fmax(sum + bias->values[filter], 0);
    }
}

/* The sizes are the side, the filters and the channels. */
static void convolution(struct sample *s) {
    const int64_t *sizes = s->options.sizes;

    convolve(s, (struct convolution){sizes[0], sizes[1], sizes[2], 3, 1, 1});
}

static void strided_convolution(struct sample *s) {
    const int64_t *sizes = s->options.sizes;

    convolve(s, (struct convolution){sizes[0], sizes[1], sizes[2], 7, 2, 1});
}

static void byte_convolution(struct sample *s) {
    const int64_t *sizes = s->options.sizes;
    struct convolution c = {sizes[0], sizes[1], sizes[2], 3, 1, 1};
    int64_t side = c.side - 2;
    struct operand *x = sample_input(s, DTYPE_U8, SHAPE(1, c.channels, c.side, c.side));
    struct operand *w = sample_weight(s, DTYPE_I8, SHAPE(c.filters, c.channels, 3, 3));

    sample_node(s, "ConvInteger", OPERANDS(x, w));
    double *y = sample_expect(s, SHAPE(c.filters, side, side));
    for (int64_t i = 0; i < s->expected_count; i++)
        y[i] = window_sum(&c, x->values, w->values + i / (side * side) * (w->count / c.filters),
                          i / side % side, i % side);
}

static void depthwise(struct sample *s) {
    const int64_t *sizes = s->options.sizes;

    convolve(s, (struct convolution){sizes[0], sizes[1], sizes[1], 3, 1, sizes[1]});
}

static void soften(double *scores, int64_t count, double scale) {
    double total = 0;

    for (int64_t i = 0; i < count; i++)
        total += scores[i] = exp(scores[i] * scale);
    for (int64_t i = 0; i < count; i++)
        scores[i] /= total;
}

/* The sizes are the queries, the keys and the heads. */
static void attention(struct sample *s) {
    const int64_t size = 64;
    const double scale = 0.5;
    int64_t queries = s->options.sizes[0];
    int64_t keys = s->options.sizes[1];
    int64_t heads = s->options.sizes[2];
    struct operand *q = sample_input(s, s->options.real, SHAPE(1, heads, queries, size));
    struct operand *k = sample_input(s, s->options.real, SHAPE(1, heads, size, keys));
    struct operand *v = sample_input(s, s->options.real, SHAPE(1, heads, keys, size));
    struct operand *factor = sample_constant(s, s->options.real, SHAPE_SCALAR, &scale);
    struct operand *products = sample_node(s, "MatMul", OPERANDS(q, k));
    struct operand *scaled = sample_node(s, "Mul", OPERANDS(products, factor));
    struct operand *weights = sample_node(s, "Softmax", OPERANDS(scaled));

    sample_node(s, "MatMul", OPERANDS(weights, v));
    double *y = sample_expect(s, q->shape);
    for (int64_t row = 0; y && row < heads * queries; row++) {
        int64_t head_at = row / queries * keys * size;
        double *scores = sample_scratch(s, keys);
        multiply(scores, q->values + row * size, k->values + head_at, (int64_t[]){1, keys, size});
        soften(scores, keys, scale);
        multiply(y + row * size, scores, v->values + head_at, (int64_t[]){1, size, keys});
    }
}

/* By the angles of one position. */
static double *rotated(struct sample *s, const double *x, const double *cosines,
                       const double *sines, int64_t pairs) {
    double *y = sample_scratch(s, 2 * pairs);

    for (int64_t i = 0; i < pairs; i++) {
        y[i] = x[i] * cosines[i] - x[pairs + i] * sines[i];
        y[pairs + i] = x[pairs + i] * cosines[i] + x[i] * sines[i];
    }
    return y;
}

/* The sizes are the cache's capacity, the token's position, and the heads that share the keys. */
static void decoder_step(struct sample *s) {
    const int64_t size = 64;
    const int64_t pairs = size / 2;
    const int64_t *sizes = s->options.sizes;
    enum dtype real = s->options.real;
    struct operand *packed = sample_input(s, real, SHAPE(1, 1, (sizes[2] + 2) * size));
    struct operand *k = sample_input(s, real, SHAPE(1, 1, sizes[0], size));
    struct operand *v = sample_input(s, real, SHAPE(1, 1, sizes[0], size));
    struct operand *cosines = sample_weight(s, real, SHAPE(sizes[0], pairs));
    struct operand *sines = sample_weight(s, real, SHAPE(sizes[0], pairs));

    sample_node(s, "GroupQueryAttention",
                OPERANDS(packed, NULL, NULL, k, v, SAMPLE_LIST(s, DTYPE_I32, (double)sizes[1]),
                         SAMPLE_LIST(s, DTYPE_I32, (double)sizes[0]), cosines, sines));
    sample_domain(s, "com.microsoft");
    sample_int(s, "num_heads", sizes[2]);
    sample_int(s, "kv_num_heads", 1);
    sample_int(s, "do_rotary", 1);
    double *y = sample_expect(s, SHAPE(1, 1, sizes[2] * size));
    for (int64_t head = 0; y && head < sizes[2]; head++) {
        const double *angles[] = {cosines->values + sizes[1] * pairs,
                                  sines->values + sizes[1] * pairs};
        const double *own = packed->values + sizes[2] * size;
        double *query = rotated(s, packed->values + head * size, angles[0], angles[1], pairs);
        double *scores = sample_scratch(s, sizes[1] + 1);
        multiply(scores, k->values, query, (int64_t[]){sizes[1], 1, size});
        multiply(scores + sizes[1], rotated(s, own, angles[0], angles[1], pairs), query,
                 (int64_t[]){1, 1, size});
        soften(scores, sizes[1] + 1, 1 / sqrt((double)size));
        multiply(y + head * size, scores, v->values, (int64_t[]){1, size, sizes[1]});
        multiply(y + head * size, scores + sizes[1], own + size, (int64_t[]){1, size, 1});
    }
}

#define EVERY_WAY (CHECK_SHORT | CHECK_ALGORITHMS | CHECK_DEFAULTS)

/* clang-format off */
const struct check product_checks[] = {
    {"matmul", matmul, &matmul_kernel, CHECK_BOTH | EVERY_WAY, {141, 136, 288}},
    {"split matmul", matmul, &matmul_kernel, CHECK_BOTH, {5, 24, 4100}},
    {"matmul of few rows", matmul, &matmul_kernel, CHECK_BOTH, {3, 136, 992}},
    {"deep matmul", matmul, &matmul_kernel, CHECK_FP16, {37, 72, 1056}},
    {"4-bit matmul", quantised_matmul, &quantised_matmul_kernel, CHECK_BOTH, {41, 36, 288}},
    {"4-bit matmul of one row", quantised_matmul, &quantised_matmul_kernel, CHECK_BOTH | CHECK_SHORT,
     {1, 37, 1120}},
    {"4-bit matmul of few rows", quantised_matmul, &quantised_matmul_kernel, CHECK_FP16 | CHECK_SHORT,
     {5, 37, 1120}},
    {"matmul after a norm", normalised_matmul, &matmul_kernel, CHECK_FP16, {21, 40, 96}},
    {"matmul with a loader", loading_matmul, &matmul_kernel, CHECK_BOTH, {37, 72}},
    {"gated unit", gated_unit, &matmul_kernel, CHECK_FP16, {21, 44, 96}},
    {"gated unit of one row", gated_unit, &matmul_kernel, CHECK_BOTH, {1, 44, 1096}},
    {"gated unit of few rows", gated_unit, &matmul_kernel, CHECK_FP16, {6, 68, 1096}},
    {"int32 matmul", integer_matmul, &matmul_kernel, CHECK_FP32 | CHECK_EXACT, {19, 23, 37}},
    {"byte matmul", byte_matmul, &byte_matmul_kernel, CHECK_FP32 | CHECK_EXACT | EVERY_WAY,
     {141, 136, 288}},
    {"convolution", convolution, &conv_kernel, CHECK_BOTH | EVERY_WAY, {13, 136, 32}},
    {"byte convolution", byte_convolution, &conv_kernel, CHECK_BOTH | CHECK_EXACT, {13, 40, 24}},
    {"strided convolution", strided_convolution, &conv_kernel, CHECK_BOTH, {29, 20, 3}},
    {"depthwise convolution", depthwise, &depthwise_kernel, CHECK_BOTH, {13, 20}},
    {"attention", attention, &attention_kernel, CHECK_BOTH | EVERY_WAY, {139, 152, 2}},
    {"attention of one query", attention, &attention_kernel, CHECK_BOTH, {1, 1100, 2}},
    {"decoder's step", decoder_step, &step_attention_kernel, CHECK_BOTH, {1100, 901, 3}},
    {0},
};
/* clang-format on */
