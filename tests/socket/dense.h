/* The model that most of these tests run, and its float64 reference:
 *
 *     x [batch, DENSE_IN] -> y = x W [batch, DENSE_OUT], z = Relu(y)
 *
 * W and x are random, and follow from a seed. */
#pragma once

#include "tests/socket/peer.h"

enum {
    DENSE_IN = 32,
    DENSE_OUT = 24
};

#define DENSE_X(rows) SHAPE(rows, DENSE_IN)
#define DENSE_Y(rows) SHAPE(rows, DENSE_OUT)

void fill_random(void *floats, size_t count, unsigned seed);
void expect_close(const void *floats, const double *expected, size_t count);

struct onnx_builder *dense_model(unsigned weights);
uint64_t dense_load(struct peer *peer, unsigned weights);
void dense_save(const char *path, unsigned weights);

/* One run of it. */
struct dense {
    unsigned weights, input; /* the seeds */
    int64_t rows;
};

/* With the input inline, and all outputs in the reply. */
Vkip__Request *dense_request(struct peer *peer, uint64_t model, struct dense run);
void dense_expect_elements(const void *floats, struct dense run, bool is_z);
void dense_expect_reply(struct peer *peer, const Vkip__Reply *reply, struct dense run);
/* All three. */
void dense_check(struct peer *peer, uint64_t model, struct dense run);

/* A new client loads a model and gets the right result. */
void expect_daemon_to_serve(void);
