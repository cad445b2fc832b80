#include "tests/socket/dense.h"

#include <criterion/criterion.h>
#include <math.h>

/* Of fp32 sums of a few dozen terms of about 1. */
#define TOLERANCE 1e-4

void fill_random(void *floats, size_t count, unsigned seed) {
    unsigned short state[3] = {0x330e, (unsigned short)seed, (unsigned short)(seed >> 16)};

    for (size_t i = 0; i < count; i++) {
        float value = (float)(2 * erand48(state) - 1);
        memcpy((char *)floats + i * sizeof value, &value, sizeof value);
    }
}

void expect_close(const void *floats, const double *expected, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, (const char *)floats + i * sizeof value, sizeof value);
        if (!(fabs(value - expected[i]) <= TOLERANCE))
            cr_assert_fail("element %zu: expected %g, found %g", i, expected[i], value);
    }
}

static float *random_floats(int64_t count, unsigned seed) {
    float *values = calloc((size_t)count + 1, sizeof *values);

    cr_assert_not_null(values);
    fill_random(values, (size_t)count, seed);
    return values;
}

struct onnx_builder *dense_model(unsigned weights) {
    struct onnx_builder *b = onnx_builder_new(17);
    AUTO_FREE float *w = random_floats((int64_t)DENSE_IN * DENSE_OUT, weights);

    onnx_metadata(b, "purpose", "tests");
    onnx_input(b, "x", DTYPE_F32, "batch,32");
    onnx_initializer(b, "w", DTYPE_F32, SHAPE(DENSE_IN, DENSE_OUT), w);
    onnx_node(b, "MatMul", "x,w", "y");
    onnx_node(b, "Relu", "y", "z");
    onnx_output(b, "y", DTYPE_F32, "batch,24");
    onnx_output(b, "z", DTYPE_F32, "batch,24");
    return b;
}

uint64_t dense_load(struct peer *peer, unsigned weights) {
    AUTO(onnx_builder) *b = dense_model(weights);

    return peer_load(peer, b);
}

void dense_save(const char *path, unsigned weights) {
    AUTO(onnx_builder) *b = dense_model(weights);
    size_t size;
    const void *bytes = onnx_builder_bytes(b, &size);

    write_file(path, bytes, size);
}

Vkip__Request *dense_request(struct peer *peer, uint64_t model, struct dense run) {
    AUTO_FREE float *x = random_floats(run.rows * DENSE_IN, run.input);

    return run_request(peer, model,
                       INPUTS(inline_tensor(peer, "x", DTYPE_F32, DENSE_X(run.rows), x)), NULL);
}

void dense_expect_elements(const void *floats, struct dense run, bool is_z) {
    AUTO_FREE float *x = random_floats(run.rows * DENSE_IN, run.input);
    AUTO_FREE float *w = random_floats((int64_t)DENSE_IN * DENSE_OUT, run.weights);

    for (int64_t row = 0; row < run.rows; row++) {
        double expected[DENSE_OUT] = {0};
        for (int column = 0; column < DENSE_OUT; column++) {
            for (int k = 0; k < DENSE_IN; k++)
                expected[column] += (double)x[row * DENSE_IN + k] * w[k * DENSE_OUT + column];
            if (is_z)
                expected[column] = fmax(expected[column], 0);
        }
        expect_close((const char *)floats + row * DENSE_OUT * sizeof(float), expected, DENSE_OUT);
    }
}

void dense_expect_reply(struct peer *peer, const Vkip__Reply *reply, struct dense run) {
    for (size_t i = 0; i < 2; i++)
        dense_expect_elements(output_elements(peer, reply, i, DTYPE_F32, DENSE_Y(run.rows)), run,
                              i == 1);
}

void dense_check(struct peer *peer, uint64_t model, struct dense run) {
    dense_expect_reply(peer, peer_call(peer, dense_request(peer, model, run), -1), run);
}

void expect_daemon_to_serve(void) {
    AUTO(peer) *peer = peer_connect();

    dense_check(peer, dense_load(peer, 1), (struct dense){1, 77, 2});
}
