/* Memory levels off under thousands of different sizes. */
#include <criterion/criterion.h>

#include "tests/socket/dense.h"

TestSuite(shapes, .fini = daemon_clean_up);

enum {
    SIDE = 46,
    SIZES = SIDE * SIDE,
    STRIDE = 1013, /* prime to SIZES, so that large and small pictures alternate throughout */
};

static void run_sizes(struct peer *peer, uint64_t model, int first, int end) {
    static float x[SIZES];
    static double expected[SIZES];

    for (int i = first; i < end; i++) {
        int size = i * STRIDE % SIZES;
        struct shape shape = SHAPE(1, 1, 1 + size / SIDE, 1 + size % SIDE);
        size_t count = (size_t)shape_count(&shape);
        fill_random(x, count, (unsigned)i);
        for (size_t at = 0; at < count; at++)
            expected[at] = -2.5 * x[at];

        Vkip__Tensor *input = inline_tensor(peer, NULL, DTYPE_F32, shape, x);
        const Vkip__Reply *reply =
            peer_call(peer, run_request(peer, model, INPUTS(input), NULL), -1);
        expect_close(output_elements(peer, reply, 0, DTYPE_F32, shape), expected, count);
    }
}

Test(shapes, thousands_of_picture_sizes) {
    static const char *const counters[][2] = {
        {"plans", "cached"},           {"plans", "cached_bytes"},
        {"memory", "allocated_bytes"}, {"pools", "pipelines_in_use"},
        {"pools", "commands_in_use"},  {"pools", "descriptors_in_use"},
    };
    uint64_t early[COUNT_OF(counters)];
    AUTO(onnx_builder) *b = onnx_builder_new(17);

    onnx_input(b, "x", DTYPE_F32, "1,1,height,width");
    onnx_initializer(b, "w", DTYPE_F32, SHAPE(1, 1, 1, 1), (float[]){-2.5F});
    onnx_node(b, "Conv", "x,w", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);
    daemon_start("[pools]\nplans = 32\n[tuning]\neffort = off\nrehearsals = 0\n");
    AUTO(peer) *peer = peer_connect();
    uint64_t model = peer_load(peer, b);

    run_sizes(peer, model, 0, SIZES / 4);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        early[i] = peer_counter(peer, counters[i][0], counters[i][1]);
    run_sizes(peer, model, SIZES / 4, SIZES);
    cr_assert_eq(peer_counter(peer, "plans", "builds"), SIZES);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        cr_expect_leq(peer_counter(peer, counters[i][0], counters[i][1]), early[i] * 3 / 2 + 8,
                      "%s %s was %ju", counters[i][0], counters[i][1], (uintmax_t)early[i]);
    daemon_stop();
}
