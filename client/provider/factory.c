/* What ONNX Runtime finds when it loads the library. */
#include "copy.h"
#include "device_memory.h"
#include "provider.h"

/* A provider with device memory has all its tensors there, and reading one back is a request of its
 * own. So it is a second provider, for the programs that ask for it. */
static OrtEpFactory factories[2];
static unsigned registrations;

static bool has_device_memory(const OrtEpFactory *factory) {
    return factory == &factories[1];
}

static const char *get_name(const OrtEpFactory *factory) {
    return has_device_memory(factory) ? DEVICE_PROVIDER_NAME : PROVIDER_NAME;
}

static const char *get_vendor(const OrtEpFactory *factory) {
    return PACKAGE_NAME;
}

static const char *get_version(const OrtEpFactory *factory) {
    return vki_version();
}

static uint32_t get_vendor_id(const OrtEpFactory *factory) {
    return 0;
}

/* The GPU is the daemon's, and a client in a container sees none, so we attach to the CPU. */
static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                              size_t hardware_count, OrtEpDevice **ret, size_t capacity,
                              size_t *ret_count) {
    *ret_count = 0;
    for (size_t i = 0; i < hardware_count && *ret_count < MIN(capacity, 1); i++) {
        if (ort->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU)
            continue;
        TRY(ort_ep->CreateEpDevice(factory, hardware[i], NULL, NULL, ret));
        *ret_count = 1;
    }
    if (*ret_count == 0 || !has_device_memory(factory))
        return NULL;

    const OrtMemoryInfo *memory = NULL;
    TRY(device_memory_info(&memory));
    return ort_ep->EpDevice_AddAllocatorInfo(*ret, memory);
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **ret) {
    return provider_new(options, logger, has_device_memory(factory), ret);
}

static void release_provider(OrtEpFactory *factory, OrtEp *provider) {
    provider_free(provider);
}

static OrtStatus *create_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory,
                                   const OrtKeyValuePairs *options, OrtAllocator **ret) {
    *ret = has_device_memory(factory) ? device_allocator() : NULL;
    return NULL;
}

static void release_allocator(OrtEpFactory *factory, OrtAllocator *allocator) {
}

static OrtStatus *create_transfer(OrtEpFactory *factory, OrtDataTransferImpl **ret) {
    *ret = has_device_memory(factory) ? device_transfer() : NULL;
    return NULL;
}

static bool is_stream_aware(const OrtEpFactory *factory) {
    return false;
}

static const OrtEpFactory interface = {
    .ort_version_supported = INTERFACE_VERSION,
    .GetName = get_name,
    .GetVendor = get_vendor,
    .GetVendorId = get_vendor_id,
    .GetVersion = get_version,
    .GetSupportedDevices = get_devices,
    .CreateEp = create_provider,
    .ReleaseEp = release_provider,
    .CreateAllocator = create_allocator,
    .ReleaseAllocator = release_allocator,
    .CreateDataTransfer = create_transfer,
    .IsStreamAware = is_stream_aware,
};

/* NOLINTBEGIN(readability-identifier-naming): the runtime looks for these names. */
OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                             const OrtLogger *logger, OrtEpFactory **ret, size_t capacity,
                             size_t *ret_count);
OrtStatus *ReleaseEpFactory(OrtEpFactory *released);
/* NOLINTEND(readability-identifier-naming) */

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                             const OrtLogger *logger, OrtEpFactory **ret, size_t capacity,
                             size_t *ret_count) {
    TRY(runtime_init(base));
    *ret_count = MIN(capacity, COUNT_OF(factories));
    for (size_t i = 0; i < *ret_count; i++) {
        factories[i] = interface;
        ret[i] = &factories[i];
    }
    registrations++;
    return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *released) {
    if (has_device_memory(released) && --registrations == 0) {
        device_memory_release();
        copy_end_helpers();
    }
    return NULL;
}
