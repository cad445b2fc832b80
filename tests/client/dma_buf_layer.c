/* A Vulkan layer that stands in for a driver that imports dma-bufs, since a software device has
 * none. A memfd passes for a dma-buf, and its pixels are read when a copy from its image is
 * recorded. It serves one device, and one import at a time. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <vulkan/vk_layer.h>

#include "base/macros.h"
#include "tests/client/dma_buf_layer.h"

#define DMA_BUF_HANDLE VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT

enum {
    PLANES_MAX = 64,
    SIDE_MAX = 4096,
    UPDATE_BYTES_MAX = 65536,
};

static const char *const added_extensions[] = {DMA_BUF_EXTENSIONS};

static struct plane {
    VkImage image;
    uint32_t pixel_bytes;
    VkSubresourceLayout layout;
    int fd;
} planes[PLANES_MAX];
static size_t plane_count;

static PFN_vkGetInstanceProcAddr next_of_instance;
static PFN_vkGetDeviceProcAddr next_of_device;
static VkDevice the_device;

/* Once the instance is made, asking for these would give this layer's own. */
static struct {
    PFN_vkCreateInstance vkCreateInstance;
    PFN_vkCreateDevice vkCreateDevice;
    PFN_vkEnumerateDeviceExtensionProperties vkEnumerateDeviceExtensionProperties;
    PFN_vkGetPhysicalDeviceFormatProperties2 vkGetPhysicalDeviceFormatProperties2;
    PFN_vkGetPhysicalDeviceImageFormatProperties2 vkGetPhysicalDeviceImageFormatProperties2;
} next;

#define KEEP_NEXT(instance, name) (next.name = (PFN_##name)next_of_instance(instance, #name))
#define NEXT(name) ((PFN_##name)next_of_device(the_device, #name))

static void *find(const void *structure, VkStructureType type) {
    const VkBaseInStructure *each = structure;

    while (each && each->sType != type)
        each = each->pNext;
    return (void *)each;
}

static struct plane *plane_of(VkImage image) {
    for (size_t i = plane_count; i-- > 0;)
        if (planes[i].image == image)
            return &planes[i];
    return NULL;
}

static uint32_t pixel_bytes_of(VkFormat format) {
    return format == VK_FORMAT_R8_UNORM ? 1 : format == VK_FORMAT_R8G8_UNORM ? 2 : 0;
}

static VkResult create_instance(const VkInstanceCreateInfo *info,
                                const VkAllocationCallbacks *allocator, VkInstance *ret) {
    VkLayerInstanceCreateInfo *link = find(info, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);

    while (link->function != VK_LAYER_LINK_INFO)
        link = find(link->pNext, link->sType);
    next_of_instance = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = KEEP_NEXT(NULL, vkCreateInstance)(info, allocator, ret);
    if (result != VK_SUCCESS)
        return result;
    KEEP_NEXT(*ret, vkCreateDevice);
    KEEP_NEXT(*ret, vkEnumerateDeviceExtensionProperties);
    KEEP_NEXT(*ret, vkGetPhysicalDeviceFormatProperties2);
    KEEP_NEXT(*ret, vkGetPhysicalDeviceImageFormatProperties2);
    return VK_SUCCESS;
}

/* The loader keeps from the driver the extensions that only this layer has. */
static VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDevice *ret) {
    VkLayerDeviceCreateInfo *link = find(info, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);

    while (link->function != VK_LAYER_LINK_INFO)
        link = find(link->pNext, link->sType);
    next_of_device = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = next.vkCreateDevice(physical, info, allocator, ret);
    the_device = *ret;
    return result;
}

static VkResult list_extensions(VkPhysicalDevice physical, const char *layer, uint32_t *count,
                                VkExtensionProperties *ret) {
    VkResult result = next.vkEnumerateDeviceExtensionProperties(physical, layer, count, ret);

    for (size_t i = 0; !layer && i < COUNT_OF(added_extensions); i++, ++*count)
        if (ret)
            snprintf(ret[*count].extensionName, VK_MAX_EXTENSION_NAME_SIZE, "%s",
                     added_extensions[i]);
    return result;
}

static void describe_format(VkPhysicalDevice physical, VkFormat format, VkFormatProperties2 *ret) {
    static const VkDrmFormatModifierPropertiesEXT offered[] = {
        {MODIFIER_LINEAR, 1, VK_FORMAT_FEATURE_TRANSFER_SRC_BIT},
        {MODIFIER_COMPRESSED, 2, VK_FORMAT_FEATURE_TRANSFER_SRC_BIT},
    };
    VkDrmFormatModifierPropertiesListEXT *list =
        find(ret, VK_STRUCTURE_TYPE_DRM_FORMAT_MODIFIER_PROPERTIES_LIST_EXT);
    VkDrmFormatModifierPropertiesList2EXT *wide_list =
        find(ret, VK_STRUCTURE_TYPE_DRM_FORMAT_MODIFIER_PROPERTIES_LIST_2_EXT);
    uint32_t count = pixel_bytes_of(format) > 0 ? COUNT_OF(offered) : 0;

    next.vkGetPhysicalDeviceFormatProperties2(physical, format, ret);
    if (list)
        list->drmFormatModifierCount = count;
    if (wide_list)
        wide_list->drmFormatModifierCount = count;
    for (uint32_t i = 0; i < count; i++) {
        if (list && list->pDrmFormatModifierProperties)
            list->pDrmFormatModifierProperties[i] = offered[i];
        if (wide_list && wide_list->pDrmFormatModifierProperties)
            wide_list->pDrmFormatModifierProperties[i] = (VkDrmFormatModifierProperties2EXT){
                offered[i].drmFormatModifier, offered[i].drmFormatModifierPlaneCount,
                offered[i].drmFormatModifierTilingFeatures};
    }
}

static VkResult describe_image(VkPhysicalDevice physical,
                               const VkPhysicalDeviceImageFormatInfo2 *info,
                               VkImageFormatProperties2 *ret) {
    VkExternalImageFormatProperties *sharing =
        find(ret, VK_STRUCTURE_TYPE_EXTERNAL_IMAGE_FORMAT_PROPERTIES);

    if (info->tiling != VK_IMAGE_TILING_DRM_FORMAT_MODIFIER_EXT)
        return next.vkGetPhysicalDeviceImageFormatProperties2(physical, info, ret);
    if (sharing)
        sharing->externalMemoryProperties = (VkExternalMemoryProperties){
            VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT, 0, DMA_BUF_HANDLE};
    ret->imageFormatProperties =
        (VkImageFormatProperties){{SIDE_MAX, SIDE_MAX, 1}, 1, 1, VK_SAMPLE_COUNT_1_BIT, GIB};
    return VK_SUCCESS;
}

static VkResult create_image(VkDevice device, const VkImageCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkImage *ret) {
    const VkImageDrmFormatModifierExplicitCreateInfoEXT *modifier =
        find(info, VK_STRUCTURE_TYPE_IMAGE_DRM_FORMAT_MODIFIER_EXPLICIT_CREATE_INFO_EXT);
    VkImageCreateInfo plain = *info;

    if (!modifier)
        return NEXT(vkCreateImage)(device, info, allocator, ret);
    if (modifier->pPlaneLayouts->rowPitch % PITCH_ALIGNMENT)
        return VK_ERROR_INVALID_DRM_FORMAT_MODIFIER_PLANE_LAYOUT_EXT;
    plain.pNext = NULL;
    plain.tiling = VK_IMAGE_TILING_OPTIMAL;
    if (plane_count == PLANES_MAX || NEXT(vkCreateImage)(device, &plain, allocator, ret) < 0)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    planes[plane_count++] =
        (struct plane){*ret, pixel_bytes_of(info->format), *modifier->pPlaneLayouts, -1};
    return VK_SUCCESS;
}

static void destroy_image(VkDevice device, VkImage image, const VkAllocationCallbacks *allocator) {
    struct plane *plane = image ? plane_of(image) : NULL;

    if (plane) {
        close_cleanup(&plane->fd);
        plane->image = VK_NULL_HANDLE;
    }
    NEXT(vkDestroyImage)(device, image, allocator);
}

static VkResult tell_modifier(VkDevice device, VkImage image,
                              VkImageDrmFormatModifierPropertiesEXT *ret) {
    ret->drmFormatModifier = MODIFIER_LINEAR;
    return VK_SUCCESS;
}

static VkResult describe_fd(VkDevice device, VkExternalMemoryHandleTypeFlagBits type, int fd,
                            VkMemoryFdPropertiesKHR *ret) {
    ret->memoryTypeBits = UINT32_MAX;
    return fcntl(fd, F_GET_SEALS) < 0 ? VK_ERROR_INVALID_EXTERNAL_HANDLE : VK_SUCCESS;
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                         const VkAllocationCallbacks *allocator, VkDeviceMemory *ret) {
    const VkImportMemoryFdInfoKHR *import = find(info, VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR);
    const VkMemoryDedicatedAllocateInfo *dedicated =
        find(info, VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO);
    VkMemoryAllocateInfo plain = *info;

    if (import && import->handleType == DMA_BUF_HANDLE) {
        plane_of(dedicated->image)->fd = import->fd;
        plain.pNext = NULL;
    }
    return NEXT(vkAllocateMemory)(device, &plain, allocator, ret);
}

static void copy_image(VkCommandBuffer commands, VkImage image, VkImageLayout layout,
                       VkBuffer buffer, uint32_t count, const VkBufferImageCopy *region) {
    const struct plane *plane = plane_of(image);
    size_t row_bytes = (size_t)region->imageExtent.width * plane->pixel_bytes;
    size_t bytes = row_bytes * region->imageExtent.height;
    uint8_t rows[UPDATE_BYTES_MAX] = {0};

    if (count != 1 || region->bufferRowLength != 0 || bytes > sizeof rows)
        abort();
    for (size_t row = 0; row < region->imageExtent.height; row++)
        if (pread(plane->fd, rows + row * row_bytes, row_bytes,
                  (off_t)(plane->layout.offset + row * plane->layout.rowPitch)) < 0)
            abort();
    NEXT(vkCmdUpdateBuffer)(commands, buffer, region->bufferOffset, round_up(bytes, 4), rows);
}

static PFN_vkVoidFunction of_instance(VkInstance asked, const char *name);
static PFN_vkVoidFunction of_device(VkDevice device, const char *name);

#define REPLACE(name, function)                   \
    {                                             \
#name, (PFN_vkVoidFunction)(PFN_##name) { \
            function                              \
        }                                         \
    }

static PFN_vkVoidFunction replacement(const char *name) {
    const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } replaced[] = {
        REPLACE(vkGetInstanceProcAddr, of_instance),
        REPLACE(vkGetDeviceProcAddr, of_device),
        REPLACE(vkCreateInstance, create_instance),
        REPLACE(vkCreateDevice, create_device),
        REPLACE(vkEnumerateDeviceExtensionProperties, list_extensions),
        REPLACE(vkGetPhysicalDeviceFormatProperties2, describe_format),
        REPLACE(vkGetPhysicalDeviceImageFormatProperties2, describe_image),
        REPLACE(vkCreateImage, create_image),
        REPLACE(vkDestroyImage, destroy_image),
        REPLACE(vkGetImageDrmFormatModifierPropertiesEXT, tell_modifier),
        REPLACE(vkGetMemoryFdPropertiesKHR, describe_fd),
        REPLACE(vkAllocateMemory, allocate),
        REPLACE(vkCmdCopyImageToBuffer, copy_image),
    };

    for (size_t i = 0; i < COUNT_OF(replaced); i++)
        if (strcmp(name, replaced[i].name) == 0)
            return replaced[i].function;
    return NULL;
}

static PFN_vkVoidFunction of_instance(VkInstance asked, const char *name) {
    return replacement(name) ?: asked ? next_of_instance(asked, name) : NULL;
}

static PFN_vkVoidFunction of_device(VkDevice device, const char *name) {
    return replacement(name) ?: next_of_device(device, name);
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *pVersionStruct) {
    pVersionStruct->pfnGetInstanceProcAddr = of_instance;
    pVersionStruct->pfnGetDeviceProcAddr = of_device;
    return VK_SUCCESS;
}
