/* Device memory that the daemon shares with this process's own Vulkan code. */
#include "tests/client/fixture.h"
#include "tests/client/vulkan_user.h"

TestSuite(sharing, .init = set_up, .fini = tear_down);

enum {
    ROWS = 5,
    X_BYTES = ROWS * DENSE_IN * sizeof(float),
    Y_BYTES = ROWS * DENSE_OUT * sizeof(float),
    Y_OFFSET = 1024,
    ROOM = 2048,
};

static const vki_buffer_options exportable = {sizeof exportable, VKI_BUFFER_DEVICE, 1};

static bool device_has(const char *feature) {
    vki_report *status = NULL;
    bool found = false;

    MUST(vki_client_status, client, &status);
    const vki_report *features = vki_report_get(vki_report_get(status, "device"), "features");
    for (size_t i = 0; i < vki_report_count(features); i++)
        found |= strcmp(vki_report_text(vki_report_at(features, i)), feature) == 0;
    vki_report_free(status);
    return found;
}

/* NULL, after seeing the refusal, on a device that shares nothing. */
static vki_buffer *export_new_buffer(vki_external_memory *ret) {
    vki_buffer *buffer = NULL;

    *ret = (vki_external_memory){.size = sizeof *ret};
    if (!device_has("external_memory")) {
        MUST_FAIL(VKI_ERROR_UNSUPPORTED, "VK_KHR_external_memory_fd", vki_buffer_new, client, ROOM,
                  &exportable, &buffer);
        return NULL;
    }
    MUST(vki_buffer_new, client, ROOM, &exportable, &buffer);
    MUST(vki_buffer_export, buffer, ret);
    return buffer;
}

/* The two are the same memory. The input is written, and the output read, by Vulkan alone. */
static void run_in_place(vki_buffer *buffer, struct vulkan_user *user, struct vulkan_buffer same) {
    vki_job *job = NULL;
    uint8_t data[X_BYTES];

    MUST(vki_job_new, model, &job);
    MUST(vki_job_set_input, job, 0, &(vki_tensor){buffer, 0, VKI_FLOAT32, 2, DENSE_X(ROWS).dims});
    MUST(vki_job_set_output, job, 0, buffer, Y_OFFSET, Y_BYTES);
    for (struct dense run = {1, 0, ROWS}; run.input < 3; run.input++) {
        fill_random(data, X_BYTES / sizeof(float), run.input);
        vulkan_write(user, same, 0, data, X_BYTES);
        MUST(vki_job_run, job);
        vulkan_read(user, same, Y_OFFSET, data, Y_BYTES);
        dense_expect_elements(data, run, false);
    }
    MUST(vki_fill, BYTES(buffer, 1, 3), "abc", 3, NULL, NULL);
    vulkan_read(user, same, 1, data, 3);
    cr_assert_arr_eq(data, "abc", 3);
    vki_job_free(job);
}

Test(sharing, another_vulkan_process_uses_exported_and_imported_memory_in_place) {
    vki_external_memory memory;
    vki_buffer *buffer = export_new_buffer(&memory);

    if (!buffer)
        return;
    expect_contents(buffer, NULL);
    struct vulkan_user user = vulkan_open(memory.device_uuid);
    struct vulkan_buffer same = vulkan_import(&user, &memory);
    run_in_place(buffer, &user, same);
    vki_buffer_free(buffer);
    vulkan_free(&user, same);

    same = vulkan_export(&user, ROOM, &memory);
    MUST(vki_buffer_import, client, &memory, &buffer);
    close(memory.fd);
    run_in_place(buffer, &user, same);
    vki_buffer_free(buffer);
    vulkan_free(&user, same);
    vulkan_close(&user);
    daemon_stop();
}

#define EXPECT_REFUSED_IMPORT(code, text, change)                        \
    do {                                                                 \
        vki_external_memory wrong = memory;                              \
        wrong.change;                                                    \
        MUST_FAIL(code, text, vki_buffer_import, client, &wrong, &copy); \
    } while (0)

Test(sharing, wrong_descriptions_and_descriptors_are_refused) {
    vki_external_memory memory;
    vki_buffer *buffer = export_new_buffer(&memory);
    vki_buffer *copy = NULL;
    int ends[2];
    char text[4];

    if (!buffer)
        return;
    cr_assert_eq(pipe(ends), 0);
    EXPECT_REFUSED_IMPORT(VKI_ERROR_INVALID_ARGUMENT, "another device", device_uuid[0]++);
    EXPECT_REFUSED_IMPORT(VKI_ERROR_INVALID_ARGUMENT, "another driver", driver_uuid[0]++);
    EXPECT_REFUSED_IMPORT(VKI_ERROR_INVALID_ARGUMENT, "memory type", memory_type = 99);
    EXPECT_REFUSED_IMPORT(VKI_ERROR_INVALID_ARGUMENT, "of an allocation", allocation_bytes = 4);
    EXPECT_REFUSED_IMPORT(VKI_ERROR_UNSUPPORTED, "usage", usage = 1);
    EXPECT_REFUSED_IMPORT(VKI_ERROR_INVALID_ARGUMENT, "not exported memory", fd = ends[0]);
    MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "made exportable", vki_buffer_export,
              new_buffer(VKI_BUFFER_DEVICE, 4), &memory);

    MUST(vki_buffer_import, client, &memory, &copy);
    MUST(vki_fill, WHOLE(buffer), "ab", 2, NULL, NULL);
    vki_buffer_free(buffer);
    MUST(vki_read, BYTES(copy, ROOM - 4, 4), text, 4, NULL, NULL);
    cr_assert_arr_eq(text, "abab", 4);
    vki_buffer_free(copy);
    daemon_stop();
}

Test(sharing, a_surface_needs_dma_bufs_and_a_driver_that_imports_them) {
    AUTO_CLOSE int fd = sealed_memfd(ROOM);
    vki_image_layout layout = {VKI_FORMAT_NV12, 16, 16, .planes = {{0, 64}, {1024, 64}}};
    vki_image *image = NULL;
    vki_error error;

    vki_status status = vki_image_import(client, &layout, (int[]){fd, fd}, 0x1234, &image, &error);
    cr_assert_eq(status, VKI_ERROR_UNSUPPORTED, "%s", error.text);
    cr_assert(strstr(error.text, device_has("dma_buf") ? "DRM format modifier 0x1234"
                                                       : "VK_EXT_external_memory_dma_buf"));
    daemon_stop();
}
