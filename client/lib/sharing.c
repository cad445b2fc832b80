/* Device memory that other GPU code uses too. */
#include "objects.h"

static vki_status read_export(const Vkip__Reply *reply, void *context, vki_error *error) {
    const Vkip__ExternalMemory *given = reply->export_buffer;
    vki_external_memory *memory = context;

    if (reply->body_case != VKIP__REPLY__BODY_EXPORT_BUFFER ||
        given->device_uuid.len != sizeof memory->device_uuid ||
        given->driver_uuid.len != sizeof memory->driver_uuid)
        return fail(error, VKI_ERROR_PROTOCOL, "the reply to an export is malformed");
    memory->bytes = given->bytes;
    memory->allocation_bytes = given->allocation_bytes;
    memory->memory_type = given->memory_type;
    memory->dedicated = given->dedicated != 0;
    memory->usage = given->usage;
    memcpy(memory->device_uuid, given->device_uuid.data, sizeof memory->device_uuid);
    memcpy(memory->driver_uuid, given->driver_uuid.data, sizeof memory->driver_uuid);
    return VKI_OK;
}

vki_status vki_buffer_export(vki_buffer *buffer, vki_external_memory *ret, vki_error *error) {
    vki_external_memory memory = {.size = sizeof memory, .fd = -1};
    Vkip__Handle handle = VKIP__HANDLE__INIT;
    struct call call = CALL(EXPORT_BUFFER, export_buffer, &handle);

    if (ret->size < sizeof memory)
        return fail_argument(error, "the struct's `size` is %zu; set it to its sizeof", ret->size);
    handle.handle = buffer->handle;
    call.ret_fd = &memory.fd;
    call.read = read_export;
    call.context = &memory;
    TRY(vki_call(buffer->client, &call, NULL, error));
    memory.size = ret->size;
    *ret = memory;
    return VKI_OK;
}

vki_status vki_buffer_import(vki_client *client, const vki_external_memory *memory,
                             vki_buffer **ret, vki_error *error) {
    CLEANUP(free_buffer) vki_buffer *buffer = NULL;
    CLEANUP(free_report) vki_report *reply = NULL;
    vki_external_memory known = {.fd = -1};
    Vkip__ExternalMemory wire = VKIP__EXTERNAL_MEMORY__INIT;
    Vkip__ImportBuffer import = VKIP__IMPORT_BUFFER__INIT;
    struct call call = CALL(IMPORT_BUFFER, import_buffer, &import);

    TRY(vki_options_read(&known, sizeof known, memory, error));
    TRY(vki_buffer_create(client, VKI_BUFFER_DEVICE, known.bytes, &buffer, error));
    wire.bytes = known.bytes;
    wire.allocation_bytes = known.allocation_bytes;
    wire.memory_type = known.memory_type;
    wire.has_dedicated = wire.has_usage = wire.dedicated = known.dedicated != 0;
    wire.usage = known.usage;
    wire.device_uuid = (ProtobufCBinaryData){sizeof known.device_uuid, known.device_uuid};
    wire.driver_uuid = (ProtobufCBinaryData){sizeof known.driver_uuid, known.driver_uuid};
    import.memory = &wire;
    call.fds = &known.fd;
    call.fd_count = 1;
    TRY(vki_call(client, &call, &reply, error));
    buffer->handle = (uint64_t)vki_report_integer(vki_report_get(reply, "handle"));
    *ret = buffer;
    buffer = NULL;
    return VKI_OK;
}

static vki_status read_surface(const Vkip__Reply *reply, void *context, vki_error *error) {
    const Vkip__Image *given = reply->import_surface;
    vki_image *image = context;

    if (reply->body_case != VKIP__REPLY__BODY_IMPORT_SURFACE ||
        given->n_planes != image->layout.plane_count)
        return fail(error, VKI_ERROR_PROTOCOL, "the reply to an import is malformed");
    image->buffer->handle = given->buffer;
    for (size_t i = 0; i < given->n_planes; i++) {
        image->layout.planes[i].offset = given->planes[i]->offset;
        image->layout.planes[i].pitch = given->planes[i]->pitch;
    }
    return VKI_OK;
}

vki_status vki_image_import(vki_client *client, const vki_image_layout *layout, const int *fds,
                            uint64_t drm_modifier, vki_image **ret, vki_error *error) {
    CLEANUP(free_buffer) vki_buffer *buffer = NULL;
    struct outline outline;
    struct wire_image wire;
    Vkip__ImportSurface import = VKIP__IMPORT_SURFACE__INIT;
    struct call call = CALL(IMPORT_SURFACE, import_surface, &import);

    TRY(vki_image_lay_out(layout, &outline, error));
    TRY(vki_buffer_create(client, VKI_BUFFER_DEVICE, 0, &buffer, error));

    vki_image surface = {.buffer = buffer, .layout = outline.layout};
    /* Planes in dma-bufs of their own each start at 0. */
    for (uint32_t i = 0; i < surface.layout.plane_count; i++)
        surface.layout.planes[i].offset = layout->planes[i].offset;
    vki_image_describe(&surface, &wire);
    import.format = layout->format;
    import.width = layout->width;
    import.height = layout->height;
    import.modifier = drm_modifier;
    import.n_planes = call.fd_count = wire.message.n_planes;
    import.planes = wire.pointers;
    call.fds = fds;
    call.read = read_surface;
    call.context = &surface;
    TRY(vki_call(client, &call, NULL, error));

    TRY(vki_image_lay_out(&surface.layout, &outline, error));
    buffer->size = outline.used_bytes;
    return vki_image_wrap(buffer, &surface.layout, ret, error);
}
