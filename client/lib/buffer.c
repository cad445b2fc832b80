#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "objects.h"

static vki_status share_memory(vki_buffer *buffer, vki_error *error) {
    CLEANUP(close_descriptor) int fd = memfd_create("vkinfer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    CLEANUP(free_report) vki_report *reply = NULL;
    Vkip__RegisterBuffer registration = VKIP__REGISTER_BUFFER__INIT;
    struct call call = CALL(REGISTER_BUFFER, register_buffer, &registration);
    /* The GPU can import only whole pages. */
    size_t bytes = roundup(MAX(buffer->size, 1), (size_t)getpagesize());

    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return fail(error, VKI_ERROR_IO, "cannot make %zu bytes of shared memory: %m", bytes);
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return fail(error, VKI_ERROR_NO_MEMORY, "cannot map %zu bytes of shared memory: %m", bytes);
    buffer->data = data;
    buffer->mapped_bytes = bytes;

    registration.bytes = bytes;
    call.fds = &fd;
    call.fd_count = 1;
    TRY(vki_call(buffer->client, &call, &reply, error));
    buffer->handle = (uint64_t)vki_report_integer(vki_report_get(reply, "handle"));
    return VKI_OK;
}

vki_status vki_buffer_new(vki_client *client, uint64_t bytes, const vki_buffer_options *options,
                          vki_buffer **ret, vki_error *error) {
    vki_buffer_options known = {0};

    TRY(vki_options_read(&known, sizeof known, options, error));
    if (known.kind != VKI_BUFFER_HOST || known.exportable != 0)
        return fail(error, VKI_ERROR_UNSUPPORTED,
                    "a buffer kind or option is unknown to libvkinfer");
    if (bytes > PTRDIFF_MAX)
        return fail(error, VKI_ERROR_LIMIT, "a buffer of %" PRIu64 " bytes is too large", bytes);

    vki_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return fail_no_memory(error);
    atomic_init(&buffer->references, 1);
    buffer->client = vki_client_ref(client);
    buffer->size = bytes;

    vki_status status = share_memory(buffer, error);
    if (status == VKI_OK)
        *ret = buffer;
    else
        vki_buffer_free(buffer);
    return status;
}

void vki_buffer_free(vki_buffer *buffer) {
    if (!buffer || !drop_reference(&buffer->references))
        return;
    vki_call_release(buffer->client, buffer->handle);
    vki_client_unref(buffer->client);
    if (buffer->data)
        munmap(buffer->data, buffer->mapped_bytes);
    free(buffer);
}

vki_status vki_buffer_reserve(vki_client *client, vki_buffer **buffer, uint64_t bytes,
                              vki_error *error) {
    uint64_t present = *buffer ? (*buffer)->size : 0;
    vki_buffer *grown = NULL;

    if (bytes <= present)
        return VKI_OK;
    /* Sizes that creep up must not cost a new buffer each. */
    TRY(vki_buffer_new(client, MAX(bytes, present + present / 2), NULL, &grown, error));
    vki_buffer_free(*buffer);
    *buffer = grown;
    return VKI_OK;
}

uint64_t vki_buffer_size(const vki_buffer *buffer) {
    return buffer->size;
}

void *vki_buffer_data(const vki_buffer *buffer) {
    return buffer->data;
}
