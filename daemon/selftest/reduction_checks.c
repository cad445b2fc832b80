/* What goes along the rows of a matrix: reductions, norms, running sums and transforms. */
#include <math.h>

#include "kernels/fourier.h"
#include "kernels/normalise.h"
#include "kernels/reduce.h"
#include "kernels/scan.h"
#include "selftest/checks.h"

#define NORM_EPSILON 1e-5

static struct operand *matrix(struct sample *s) {
    return sample_input(s, s->options.real, SHAPE(s->options.sizes[0], s->options.sizes[1]));
}

static void sum_along(struct sample *s, int axis) {
    struct operand *x = matrix(s);
    struct operand *axes = SAMPLE_LIST(s, DTYPE_I64, axis);
    int64_t columns = x->shape.dims[1];

    sample_node(s, "ReduceSum", OPERANDS(x, axes));
    double *y = sample_expect(s, SHAPE(x->shape.dims[1 - axis]));
    for (int64_t i = 0; i < x->count; i++)
        y[axis == 0 ? i % columns : i / columns] += x->values[i] = fabs(x->values[i]);
}

static void row_sums(struct sample *s) {
    sum_along(s, 1);
}

static void column_sums(struct sample *s) {
    sum_along(s, 0);
}

/* The first of equals. */
static int64_t largest_of(const double *row, int64_t count) {
    int64_t best = 0;

    for (int64_t i = 1; i < count; i++)
        best = row[i] > row[best] ? i : best;
    return best;
}

static void maxima(struct sample *s) {
    struct operand *x = matrix(s);
    struct operand *axes = SAMPLE_LIST(s, DTYPE_I64, 1);
    int64_t columns = x->shape.dims[1];

    sample_node(s, "ReduceMax", OPERANDS(x, axes));
    double *y = sample_expect(s, SHAPE(x->shape.dims[0]));
    for (const double *row = x->values; row < x->values + x->count; row += columns)
        *y++ = row[largest_of(row, columns)];
}

static void positions_of_maxima(struct sample *s) {
    struct operand *x = matrix(s);
    int64_t columns = x->shape.dims[1];

    sample_node(s, "ArgMax", OPERANDS(x));
    sample_int(s, "axis", 1);
    double *y = sample_expect(s, SHAPE(x->shape.dims[0]));
    for (const double *row = x->values; row < x->values + x->count; row += columns)
        *y++ = (double)largest_of(row, columns);
}

void normalise_row(const double *row, int64_t count, bool centres, double *y) {
    double mean = 0;
    double variance = 0;

    for (int64_t i = 0; i < count && centres; i++)
        mean += row[i] / (double)count;
    for (int64_t i = 0; i < count; i++)
        variance += pow(row[i] - mean, 2) / (double)count;
    for (int64_t i = 0; i < count; i++)
        y[i] = (row[i] - mean) / sqrt(variance + NORM_EPSILON);
}

static void layer_norm(struct sample *s) {
    struct operand *x = matrix(s);
    int64_t columns = x->shape.dims[1];
    struct operand *scale = sample_weight(s, s->options.real, SHAPE(columns));
    struct operand *shift = sample_weight(s, s->options.real, SHAPE(columns));

    sample_node(s, "LayerNormalization", OPERANDS(x, scale, shift));
    double *y = sample_expect(s, x->shape);
    for (int64_t first = 0; first < x->count; first += columns)
        normalise_row(x->values + first, columns, true, y + first);
    for (int64_t i = 0; i < x->count; i++)
        y[i] = y[i] * scale->values[i % columns] + shift->values[i % columns];
}

static void log_shares(struct sample *s, const char *op_type) {
    struct operand *x = matrix(s);
    int64_t columns = x->shape.dims[1];

    sample_node(s, op_type, OPERANDS(x));
    double *y = sample_expect(s, x->shape);
    for (const double *row = x->values; row < x->values + x->count; row += columns) {
        double total = 0;
        for (int64_t i = 0; i < columns; i++)
            total += exp(row[i]);
        for (int64_t i = 0; i < columns; i++)
            *y++ = row[i] - log(total);
    }
}

static void log_softmax(struct sample *s) {
    log_shares(s, "LogSoftmax");
}

static void softmax(struct sample *s) {
    log_shares(s, "Softmax");
    for (int64_t i = 0; i < s->expected_count; i++)
        s->expected[i] = exp(s->expected[i]);
}

static void running_sums(struct sample *s) {
    struct operand *x = matrix(s);
    struct operand *axis = sample_constant(s, DTYPE_I64, SHAPE_SCALAR, (double[]){1});

    sample_node(s, "CumSum", OPERANDS(x, axis));
    double *y = sample_expect(s, x->shape);
    for (int64_t i = 0; i < x->count; i++)
        y[i] = x->values[i] + (i % x->shape.dims[1] > 0 ? y[i - 1] : 0);
}

static void transform(struct sample *s) {
    int64_t points = s->options.sizes[1];
    struct operand *x = sample_input(s, s->options.real, SHAPE(s->options.sizes[0], points, 2));

    sample_node(s, "DFT", OPERANDS(x));
    double *y = sample_expect(s, x->shape);
    for (const double *row = x->values; row < x->values + x->count; row += 2 * points) {
        for (int64_t bin = 0; bin < points; bin++, y += 2) {
            for (int64_t i = 0; i < points; i++) {
                double angle = -2 * M_PI * (double)(bin * i % points) / (double)points;
                y[0] += row[2 * i] * cos(angle) - row[2 * i + 1] * sin(angle);
                y[1] += row[2 * i] * sin(angle) + row[2 * i + 1] * cos(angle);
            }
        }
    }
}

/* clang-format off */
const struct check reduction_checks[] = {
    {"row sums", row_sums, &reduce_total_kernel, CHECK_BOTH, {37, 301}},
    {"column sums", column_sums, &reduce_total_kernel, CHECK_FP32, {301, 72}},
    {"split sums", row_sums, &reduce_total_kernel, CHECK_FP32 | CHECK_SHORT, {2, 200000}},
    {"maxima", maxima, &reduce_kernel, CHECK_BOTH | CHECK_EXACT, {37, 301}},
    {"positions of maxima", positions_of_maxima, &reduce_scores_kernel, CHECK_FP32 | CHECK_EXACT,
     {37, 1001}},
    {"layer norm", layer_norm, &normalise_kernel, CHECK_BOTH | CHECK_SHORT, {37, 200}},
    {"layer norm of long rows", layer_norm, &moments_kernel, CHECK_FP32, {3, 5000}},
    {"softmax", softmax, &softmax_kernel, CHECK_BOTH, {37, 301}},
    {"log softmax", log_softmax, &log_softmax_kernel, CHECK_FP32, {37, 301}},
    {"running sums", running_sums, &scan_kernel, CHECK_FP32, {5, 3001}},
    /* Between them, these lengths have every kind of pass. */
    {"Fourier transform", transform, &fourier_kernel, CHECK_FP32, {2, 480}},
    {"Fourier transform by sevens", transform, &fourier_kernel, CHECK_FP32, {3, 98}},
    {0},
};
/* clang-format on */
