/* Video decoders' surfaces, through the layer that stands in for a driver with dma-bufs. */
#include <stdio.h>

#include "tests/client/dma_buf_layer.h"
#include "tests/client/fixture.h"

#define LAYER "VK_LAYER_VKINFER_dma_buf"

enum {
    WIDTH = 21,
    HEIGHT = 7,
    LUMA_BYTES = WIDTH * HEIGHT,
    CHROMA_ROW_BYTES = WIDTH + 1,
    CHROMA_ROWS = (HEIGHT + 1) / 2,
    PIXEL_BYTES = LUMA_BYTES + CHROMA_ROWS * CHROMA_ROW_BYTES,
    PITCH = 3 * PITCH_ALIGNMENT,
    ROOM = 65536,
};

static void write_manifest(void) {
    static const char *const extensions[] = {DMA_BUF_EXTENSIONS};
    AUTO_FREE char *build = realpath(getenv("top_builddir") ?: ".", NULL);
    FILE *file = fopen(temporary("layer.json"), "we");

    cr_assert(build && file);
    fprintf(file,
            "{\"file_format_version\": \"1.1.2\", \"layer\": {\"name\": \"" LAYER "\", "
            "\"type\": \"GLOBAL\", \"library_path\": \"%s/tests/client/.libs/dma_buf_layer.so\", "
            "\"api_version\": \"1.3.0\", \"implementation_version\": \"1\", "
            "\"description\": \"\", \"device_extensions\": [",
            build);
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        fprintf(file, "%s{\"name\": \"%s\", \"spec_version\": \"1\"}", i ? "," : "", extensions[i]);
    fputs("]}}", file);
    cr_assert_eq(fclose(file), 0);
}

/* The validation layer comes first, so that it judges the calls as it would on such a driver. */
static void set_up_layer(void) {
    const char *path = getenv("VK_LAYER_PATH");
    bool validates = strcmp(getenv("VKINFER_TEST_VALIDATE") ?: "", "1") == 0;
    AUTO_FREE char *longer = NULL;

    if (strcmp(getenv("VKINFER_TEST_FLOOR") ?: "", "1") == 0)
        cr_skip_test("the least device imports no dma-bufs");
    write_manifest();
    cr_assert_gt(asprintf(&longer, "%s%s%s", path ?: "", path ? ":" : "", temporary("")), 0);
    setenv(path ? "VK_LAYER_PATH" : "VK_ADD_LAYER_PATH", longer, true);
    setenv("VK_INSTANCE_LAYERS", validates ? "VK_LAYER_KHRONOS_validation:" LAYER : LAYER, true);
    set_up();
}

TestSuite(surfaces, .init = set_up_layer, .fini = tear_down);

/* Puts noise in the surface, and gives it without padding. */
static void decode(const vki_image_layout *layout, const int *fds, unsigned frame, uint8_t *ret) {
    for (size_t i = 0; i < PIXEL_BYTES; i++)
        ret[i] = (uint8_t)(rand_r(&frame) >> 4);
    for (size_t plane = 0; plane < 2; plane++) {
        size_t bytes = plane == 0 ? WIDTH : CHROMA_ROW_BYTES;
        for (size_t row = 0; row < (plane == 0 ? HEIGHT : CHROMA_ROWS); row++, ret += bytes) {
            uint64_t offset = layout->planes[plane].offset + row * layout->planes[plane].pitch;
            cr_assert_eq(pwrite(fds[plane], ret, bytes, (off_t)offset), (ssize_t)bytes);
        }
    }
}

/* Of a model that passes on one channel, which is the luma. */
static vki_job *job_on(vki_image *surface) {
    AUTO(onnx_builder) *b = onnx_builder_new(17);
    vki_picture_options options = {.size = sizeof options, .full_range = 1, .range = 255};
    vki_model *relu = NULL;
    vki_job *job = NULL;

    onnx_input(b, "x", DTYPE_F32, "1,1,7,21");
    onnx_node(b, "Relu", "x", "y");
    onnx_output(b, "y", DTYPE_F32, "1,1,7,21");
    onnx_builder_save(b, temporary("relu.onnx"));
    MUST(vki_model_load, client, temporary("relu.onnx"), NULL, &relu);
    MUST(vki_job_new, relu, &job);
    MUST(vki_job_set_picture, job, 0, surface, &options);
    vki_model_free(relu);
    return job;
}

Test(surfaces, work_reads_what_the_decoder_has_last_written) {
    AUTO_CLOSE int first = sealed_memfd(ROOM);
    AUTO_CLOSE int second = sealed_memfd(ROOM);
    vki_image_layout layout = {VKI_FORMAT_NV12, WIDTH, HEIGHT,
                               .planes = {{128, PITCH}, {4096, PITCH + PITCH_ALIGNMENT}}};
    int fds[] = {first, first};
    uint8_t expected[PIXEL_BYTES];
    uint8_t found[PIXEL_BYTES];

    for (unsigned frame = 1; frame <= 2; frame++) {
        vki_image *surface = NULL;
        MUST(vki_image_import, client, &layout, fds, MODIFIER_LINEAR, &surface);
        decode(&layout, fds, frame, expected);
        MUST(vki_read, PIXELS(surface), found, sizeof found, NULL, NULL);
        cr_assert_arr_eq(found, expected, sizeof found);
        MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "cannot be written", vki_fill, PIXELS(surface), "x",
                  1, NULL, NULL);

        /* Grey, since a colour beyond RGB's range would change the luma. */
        memset(found, 128, CHROMA_ROW_BYTES);
        decode(&layout, fds, frame + 100, expected);
        for (uint64_t row = 0; row < CHROMA_ROWS; row++)
            cr_assert_eq(pwrite(fds[1], found, CHROMA_ROW_BYTES,
                                (off_t)(layout.planes[1].offset + row * layout.planes[1].pitch)),
                         CHROMA_ROW_BYTES);
        vki_job *job = job_on(surface);
        vki_image_free(surface);
        MUST(vki_job_run, job);
        for (size_t i = 0; i < LUMA_BYTES; i++)
            cr_assert_float_eq(((const float *)vki_job_output_data(job, 0))[i], expected[i], 1e-2);
        vki_job_free(job);

        fds[1] = second;
        layout.planes[1].offset = 0;
    }
    daemon_stop();
}

#define EXPECT_REFUSED(code, text, descriptor, modifier, ...)                         \
    MUST_FAIL(code, text, vki_image_import, client, &(vki_image_layout){__VA_ARGS__}, \
              (int[]){fd, descriptor}, modifier, &surface)

Test(surfaces, what_the_driver_cannot_read_is_refused_by_name) {
    AUTO_CLOSE int fd = sealed_memfd(ROOM);
    vki_image *surface = NULL;
    int ends[2];

    cr_assert_eq(pipe(ends), 0);
    EXPECT_REFUSED(VKI_ERROR_UNSUPPORTED, "modifier 0x1234", fd, 0x1234, VKI_FORMAT_R8, 16, 16);
    EXPECT_REFUSED(VKI_ERROR_UNSUPPORTED, "in this format", fd, 0, VKI_FORMAT_RGB8, 16, 16);
    EXPECT_REFUSED(VKI_ERROR_UNSUPPORTED, "compression", fd, MODIFIER_COMPRESSED, VKI_FORMAT_R8, 16,
                   16);
    EXPECT_REFUSED(VKI_ERROR_INVALID_ARGUMENT, "does not suit", fd, 0, VKI_FORMAT_R8, 17, 16);
    EXPECT_REFUSED(VKI_ERROR_INVALID_ARGUMENT, "do not fit", fd, 0, VKI_FORMAT_R8, 256, 257);
    EXPECT_REFUSED(VKI_ERROR_INVALID_ARGUMENT, "plane 1 of the NV12 surface", ends[0], 0,
                   VKI_FORMAT_NV12, 16, 16);
    while (counter("memory", "clients_bytes") > 0)
        wait_a_little("the refused surfaces to go");
    daemon_stop();
}
