/* Every variant of the kernels that pool and resample, against plain loops in doubles. */
#include <criterion/criterion.h>
#include <math.h>

#include "kernels/pool.h"
#include "kernels/regions.h"
#include "kernels/resample.h"
#include "tests/support/device.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/run_model.h"

static void close_gpu(void) {
    cr_expect_eq(test_gpu_close(), 0);
}

TestSuite(sampling, .fini = close_gpu);

enum {
    BATCH = 2,
    CHANNELS = 11,
    HEIGHT = 7,
    WIDTH = 9,
    PLANES = BATCH * CHANNELS,
    RESULT_HEIGHT = 4,
    RESULT_WIDTH = 5,
    RESULT_PLANE = RESULT_HEIGHT * RESULT_WIDTH,
};

/* The result at one place, from one plane of picture number `picture`. */
typedef double reference_function(const float *plane, int picture, int y, int x);

/* A convolution that changes nothing leaves "x" with its channels last. */
static struct onnx_builder *start_model(void) {
    struct onnx_builder *b = onnx_builder_new(19);
    float ones[CHANNELS];

    for (int i = 0; i < CHANNELS; i++)
        ones[i] = 1;
    onnx_input(b, "pictures", DTYPE_F32, "n,c,h,w");
    onnx_initializer(b, "ones", DTYPE_F32, SHAPE(CHANNELS, 1, 1, 1), ones);
    onnx_node(b, "Conv", "pictures,ones", "x");
    onnx_int(b, "group", CHANNELS);
    return b;
}

/* Adds the pictures' corner to "result", so that the kernel runs a program. */
static void check(struct onnx_builder *b, const struct kernel *family,
                  reference_function *reference) {
    AUTO_FREE float *pictures = random_floats((size_t)PLANES * HEIGHT * WIDTH, 1);
    double expected[PLANES * RESULT_PLANE];

    ONNX_INT64S(b, "starts", 0, 0, 0, 0);
    ONNX_INT64S(b, "ends", BATCH, CHANNELS, RESULT_HEIGHT, RESULT_WIDTH);
    onnx_node(b, "Slice", "x,starts,ends", "corner");
    onnx_node(b, "Add", "result,corner", "y");
    onnx_output(b, "y", DTYPE_F32, NULL);
    for (int i = 0; i < PLANES * RESULT_PLANE; i++) {
        const float *plane = pictures + (ptrdiff_t)(i / RESULT_PLANE) * HEIGHT * WIDTH;
        int y = i % RESULT_PLANE / RESULT_WIDTH;
        int x = i % RESULT_WIDTH;
        expected[i] = reference(plane, i / RESULT_PLANE / CHANNELS, y, x) + plane[y * WIDTH + x];
    }

    AUTO(model) *model = onnx_builder_model(b);
    struct trial trial = {
        .model = model,
        .inputs = {{DTYPE_F32, SHAPE(BATCH, CHANNELS, HEIGHT, WIDTH), pictures}},
        .precision = PRECISION_FP16,
    };
    expect_every_variant(&trial, family, expected, COUNT_OF(expected), 1e-3);
    trial.precision = PRECISION_FP32;
    expect_result(&trial, expected, COUNT_OF(expected), 2e-6);
}

static double element(const float *plane, int y, int x, double outside) {
    return y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH ? plane[y * WIDTH + x] : outside;
}

static void add_pool(struct onnx_builder *b, const char *type, int size) {
    onnx_node(b, type, "x", "result");
    ONNX_INTS(b, "kernel_shape", size, size);
    ONNX_INTS(b, "strides", 2, 2);
    ONNX_INTS(b, "pads", size / 2, size / 2, size / 2, size / 2);
}

static double largest_of_3x3(const float *plane, int picture, int y, int x) {
    double largest = -INFINITY;

    for (int i = 0; i < 9; i++)
        largest = fmax(largest, element(plane, 2 * y - 1 + i / 3, 2 * x - 1 + i % 3, -INFINITY));
    return largest;
}

Test(sampling, unrolled_max_pool) {
    AUTO(onnx_builder) *b = start_model();

    add_pool(b, "MaxPool", 3);
    check(b, &pool_kernel, largest_of_3x3);
}

static double mean_of_7x7(const float *plane, int picture, int y, int x) {
    double sum = 0;
    int count = 0;

    for (int i = 0; i < 49; i++) {
        double value = element(plane, 2 * y - 3 + i / 7, 2 * x - 3 + i % 7, NAN);
        sum += isnan(value) ? 0 : value;
        count += !isnan(value);
    }
    return sum / count;
}

Test(sampling, looped_average_pool) {
    AUTO(onnx_builder) *b = start_model();

    add_pool(b, "AveragePool", 7);
    check(b, &pool_kernel, mean_of_7x7);
}

/* With zeros around the plane. */
static double bilinear(const float *plane, double y, double x) {
    double sum = 0;

    for (int row = (int)floor(y); row <= (int)floor(y) + 1; row++)
        for (int column = (int)floor(x); column <= (int)floor(x) + 1; column++)
            sum += (1 - fabs(y - row)) * (1 - fabs(x - column)) * element(plane, row, column, 0);
    return sum;
}

static double resized(const float *plane, int picture, int y, int x) {
    return bilinear(plane, (y + 0.5) * HEIGHT / RESULT_HEIGHT - 0.5,
                    (x + 0.5) * WIDTH / RESULT_WIDTH - 0.5);
}

Test(sampling, bilinear_resize) {
    AUTO(onnx_builder) *b = start_model();

    ONNX_INT64S(b, "sizes", BATCH, CHANNELS, RESULT_HEIGHT, RESULT_WIDTH);
    onnx_node(b, "Resize", "x,,,sizes", "result");
    onnx_string(b, "mode", "linear");
    check(b, &resize_kernel, resized);
}

/* Scattered over the picture and a little beyond. */
static float grid_number(int index) {
    return 1.2F * sinf((float)(index * index));
}

static double warped(const float *plane, int picture, int y, int x) {
    int point = 2 * (picture * RESULT_PLANE + y * RESULT_WIDTH + x);

    return bilinear(plane, (grid_number(point + 1) + 1.0) * HEIGHT / 2 - 0.5,
                    (grid_number(point) + 1.0) * WIDTH / 2 - 0.5);
}

Test(sampling, bilinear_warp) {
    AUTO(onnx_builder) *b = start_model();
    float grid[BATCH * RESULT_PLANE * 2];

    for (size_t i = 0; i < COUNT_OF(grid); i++)
        grid[i] = grid_number((int)i);
    onnx_initializer(b, "grid", DTYPE_F32, SHAPE(BATCH, RESULT_HEIGHT, RESULT_WIDTH, 2), grid);
    onnx_node(b, "GridSample", "x,grid", "result");
    check(b, &warp_kernel, warped);
}

/* Small enough for one sample a bin. */
static const float boxes[BATCH][4] = {{1.5F, 0.75F, 6, 4.5F}, {3, 2.25F, 7.25F, 5}};

static double aligned(const float *plane, int picture, int y, int x) {
    const float *box = boxes[picture];

    return bilinear(plane, box[1] - 0.5 + (y + 0.5) * (box[3] - box[1]) / RESULT_HEIGHT,
                    box[0] - 0.5 + (x + 0.5) * (box[2] - box[0]) / RESULT_WIDTH);
}

Test(sampling, aligned_regions) {
    AUTO(onnx_builder) *b = start_model();

    onnx_initializer(b, "boxes", DTYPE_F32, SHAPE(BATCH, 4), boxes);
    ONNX_INT64S(b, "numbers", 0, 1);
    onnx_node(b, "RoiAlign", "x,boxes,numbers", "result");
    onnx_int(b, "output_height", RESULT_HEIGHT);
    onnx_int(b, "output_width", RESULT_WIDTH);
    check(b, &regions_kernel, aligned);
}
