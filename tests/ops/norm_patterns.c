/* Normalisations as exporters spell them out become one kernel, and look-alikes do not. */
#include <criterion/criterion.h>
#include <math.h>

#include "base/half.h"
#include "kernels/normalise.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

enum {
    SIDE = 12,
    COUNT = SIDE * SIDE
};

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(norm_patterns, .fini = close_gpu);

/* The node's type, inputs and output, and for a reduction its axis or for a cast its type. */
struct line {
    const char *op, *inputs, *output;
    int64_t attribute;
};

#define LINES(...) ((const struct line[]){__VA_ARGS__, {NULL}})
#define CENTRING                       \
    {"ReduceMean", "x", "mean", -1}, { \
        "Sub", "x,mean", "d"           \
    }
#define PADDED_ROOT                        \
    {"Add", "spread,epsilon", "padded"}, { \
        "Sqrt", "padded", "root"           \
    }
#define SHIFTING                      \
    {"ReduceMax", "x", "peak", -1}, { \
        "Sub", "x,peak", "d"          \
    }
#define EXPONENTIALS                  \
    {"Exp", "d", "e"}, {              \
        "ReduceSum", "e", "total", -1 \
    }

static struct model *spell(enum dtype dtype, const struct line *lines) {
    AUTO(onnx_builder) *b = onnx_builder_new(12);

    onnx_input(b, "x", dtype, "rows,columns");
    ONNX_SCALAR(b, "epsilon", 0.125F);
    ONNX_SCALAR(b, "two", 2);
    ONNX_SCALAR(b, "minus_half", -0.5F);
    for (const struct line *line = lines; line->op; line++) {
        onnx_node(b, line->op, line->inputs, line->output);
        if (strcmp(line->op, "Cast") == 0)
            onnx_int(b, "to", line->attribute);
        else if (strncmp(line->op, "Reduce", strlen("Reduce")) == 0)
            ONNX_INTS(b, "axes", line->attribute);
    }
    onnx_output(b, "y", DTYPE_NONE, NULL);
    return onnx_builder_model(b);
}

/* The kind of the plan's only kernel, copies aside, or -1 if that is not a normalisation. */
static int fused_kind(const struct trial *trial) {
    AUTO(segment) *segment = NULL;
    struct error err;
    int kernels = 0;
    int kind = -1;

    cr_assert_eq(trial_compile(trial, &large_nvidia_caps, &segment, &err), 0, "%s", err.text);
    ARRAY_FOREACH (dispatch, &segment->plan->dispatches) {
        kernels += dispatch->problem.input_count > 0;
        if (dispatch->shader == normalise_kernel.shaders[0])
            kind = (int)((const struct normalise_attributes *)dispatch->problem.attributes)->kind;
    }
    return kernels == 1 ? kind : -1;
}

static void normalise_row(int kind, const float *row, double *expected) {
    double mean = 0;
    double squares = 0;
    double exponentials = 0;

    for (int i = 0; i < SIDE && kind == NORMALISE_STANDARD; i++)
        mean += (double)row[i] / SIDE;
    for (int i = 0; i < SIDE; i++) {
        squares += pow(row[i] - mean, 2);
        exponentials += exp((double)row[i]);
    }
    for (int i = 0; i < SIDE; i++) {
        if (kind >= NORMALISE_STANDARD)
            expected[i] = (row[i] - mean) / sqrt(squares / SIDE + 0.125);
        else if (kind == NORMALISE_SOFTMAX)
            expected[i] = exp((double)row[i]) / exponentials;
        else
            expected[i] = row[i] - log(exponentials);
    }
}

static void expect_fused(int kind, enum dtype dtype, const struct line *lines) {
    AUTO(model) *model = spell(dtype, lines);
    AUTO_FREE float *x = random_floats(COUNT, 1);
    uint16_t halves[COUNT];
    double expected[COUNT];
    struct trial trial = {
        .model = model,
        .inputs = {{dtype, SHAPE(SIDE, SIDE), dtype == DTYPE_F16 ? (void *)halves : x}},
    };

    for (int i = 0; i < COUNT; i++)
        halves[i] = half_from_float(x[i]);
    for (int start = 0; start < COUNT; start += SIDE)
        normalise_row(kind, x + start, expected + start);
    cr_expect_eq(fused_kind(&trial), kind);
    expect_result(&trial, expected, COUNT, dtype == DTYPE_F16 ? 1e-3 : 2e-6);
}

Test(norm_patterns, layer_norms) {
    expect_fused(NORMALISE_STANDARD, DTYPE_F32,
                 LINES(CENTRING, {"Pow", "d,two", "square"}, {"ReduceMean", "square", "spread", -1},
                       PADDED_ROOT, {"Div", "d,root", "y"}));
    expect_fused(NORMALISE_STANDARD, DTYPE_F32,
                 LINES(CENTRING, {"Mul", "x,x", "square"}, {"ReduceMean", "square", "moment", 1},
                       {"Mul", "mean,mean", "offset"}, {"Sub", "moment,offset", "spread"},
                       PADDED_ROOT, {"Reciprocal", "root", "scale"}, {"Mul", "scale,d", "y"}));
    expect_fused(NORMALISE_STANDARD, DTYPE_F16,
                 LINES(CENTRING, {"Cast", "d", "wide", DTYPE_F32}, {"Pow", "wide,two", "square"},
                       {"ReduceMean", "square", "spread", -1}, PADDED_ROOT,
                       {"Cast", "root", "narrow", DTYPE_F16}, {"Div", "d,narrow", "y"}));
}

Test(norm_patterns, layer_norm_of_halves_by_way_of_doubles) {
    expect_fused(NORMALISE_STANDARD, DTYPE_F16,
                 LINES(CENTRING, {"Cast", "d", "wide", DTYPE_F64}, {"Pow", "wide,two", "square"},
                       {"ReduceMean", "square", "spread", -1},
                       {"Cast", "epsilon", "small", DTYPE_F64}, {"Add", "spread,small", "padded"},
                       {"Sqrt", "padded", "root"}, {"Div", "wide,root", "normal"},
                       {"Cast", "normal", "y", DTYPE_F16}));
}

Test(norm_patterns, rms_norms) {
    expect_fused(NORMALISE_RMS, DTYPE_F16,
                 LINES({"Cast", "x", "wide", DTYPE_F32}, {"Pow", "wide,two", "square"},
                       {"ReduceMean", "square", "spread", -1}, PADDED_ROOT,
                       {"Reciprocal", "root", "scale"}, {"Mul", "wide,scale", "normal"},
                       {"Cast", "normal", "y", DTYPE_F16}));
    expect_fused(NORMALISE_RMS, DTYPE_F32,
                 LINES({"Mul", "x,x", "square"}, {"ReduceMean", "square", "spread", -1},
                       {"Add", "epsilon,spread", "padded"}, {"Pow", "padded,minus_half", "scale"},
                       {"Mul", "x,scale", "y"}));
}

Test(norm_patterns, softmaxes) {
    expect_fused(NORMALISE_SOFTMAX, DTYPE_F32,
                 LINES(SHIFTING, EXPONENTIALS, {"Div", "e,total", "y"}));
    expect_fused(NORMALISE_SOFTMAX, DTYPE_F32,
                 LINES({"Identity", "x", "d"}, EXPONENTIALS, {"Div", "e,total", "y"}));
    expect_fused(NORMALISE_LOG_SOFTMAX, DTYPE_F32,
                 LINES(SHIFTING, EXPONENTIALS, {"Log", "total", "log"}, {"Sub", "d,log", "y"}));
}

Test(norm_patterns, statistics_of_different_axes_are_no_layer_norm) {
    AUTO(model) *model = spell(DTYPE_F32, LINES(CENTRING, {"Pow", "d,two", "square"},
                                                {"ReduceMean", "square", "spread", 0}, PADDED_ROOT,
                                                {"Div", "d,root", "y"}));
    struct trial trial = {.model = model, .inputs = {{DTYPE_F32, SHAPE(SIDE, SIDE)}}};

    cr_expect_eq(fused_kind(&trial), -1);
}

/* The variance, 640,000, is ten times the largest half. */
Test(norm_patterns, variance_past_the_range_of_halves) {
    enum {
        LONG_ROW = 2 * NORMALISE_ROW_MAX
    };
    static float floats[LONG_ROW];
    static uint16_t halves[LONG_ROW];
    static double expected[LONG_ROW];

    for (int i = 0; i < LONG_ROW; i++) {
        expected[i] = i % 2 ? -1 : 1;
        floats[i] = (float)(800 * expected[i]);
        halves[i] = half_from_float(floats[i]);
    }
    for (int i = 0; i < 4; i++) {
        enum dtype dtype = i % 2 ? DTYPE_F16 : DTYPE_F32;
        int length = i / 2 ? LONG_ROW : 2;
        AUTO(model) *model = spell(
            dtype,
            LINES(CENTRING, {"Pow", "d,two", "square"}, {"ReduceMean", "square", "spread", -1},
                  {"Cast", "epsilon", "small", dtype}, {"Add", "spread,small", "padded"},
                  {"Sqrt", "padded", "root"}, {"Div", "d,root", "y"}));
        struct trial trial = {
            .model = model,
            .inputs = {{dtype, SHAPE(1, length), dtype == DTYPE_F16 ? (void *)halves : floats}},
            .precision = PRECISION_FP16,
        };
        expect_result(&trial, expected, length, 1e-3);
    }
}
