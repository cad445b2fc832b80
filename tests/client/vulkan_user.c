#include "tests/client/vulkan_user.h"

#include <criterion/criterion.h>
#include <string.h>

#define VK_MUST(call) cr_assert_eq(call, VK_SUCCESS)
#define OPAQUE_FD VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
#define USAGE                                                                \
    (VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | \
     VK_BUFFER_USAGE_TRANSFER_DST_BIT)

enum {
    DEVICES_MAX = 32,
    FAMILY = 0, /* any can copy */
};

/* Never destroyed: what an unloaded driver's globals point to would count as leaked. */
static VkInstance instance;

static void find_device(struct vulkan_user *user, const uint8_t *uuid) {
    VkPhysicalDevice devices[DEVICES_MAX];
    uint32_t count = DEVICES_MAX;

    VK_MUST(vkEnumeratePhysicalDevices(instance, &count, devices));
    for (uint32_t i = 0; i < count && !user->physical; i++) {
        VkPhysicalDeviceProperties2 properties = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                                  &user->ids};
        vkGetPhysicalDeviceProperties2(devices[i], &properties);
        if (memcmp(user->ids.deviceUUID, uuid, VK_UUID_SIZE) == 0)
            user->physical = devices[i];
    }
    cr_assert_not_null(user->physical, "no device has the exported UUID");
}

struct vulkan_user vulkan_open(const uint8_t uuid[VK_UUID_SIZE]) {
    struct vulkan_user user = {.ids = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES}};
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                     .pQueuePriorities = (float[]){1}};
    VkDeviceCreateInfo device = {
        VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = 1,
        .ppEnabledExtensionNames = (const char *[]){VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME},
    };
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};

    VK_MUST(vkCreateInstance(&info, NULL, &instance));
    find_device(&user, uuid);
    VK_MUST(vkCreateDevice(user.physical, &device, NULL, &user.device));
    VK_MUST(vkCreateCommandPool(user.device, &pool, NULL, &user.pool));
    return user;
}

void vulkan_close(struct vulkan_user *user) {
    vkDestroyCommandPool(user->device, user->pool, NULL);
    vkDestroyDevice(user->device, NULL);
}

/* Fills in the size and the type of memory that it needs. */
static VkBuffer create_buffer(struct vulkan_user *user, const vki_external_memory *memory,
                              VkMemoryPropertyFlags wanted, VkMemoryAllocateInfo *needed) {
    VkExternalMemoryBufferCreateInfo external = {
        VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = OPAQUE_FD};
    bool is_shared = !(wanted & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT);
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, is_shared ? &external : NULL,
                               .size = memory->bytes, .usage = memory->usage};
    VkPhysicalDeviceMemoryProperties offered;
    VkMemoryRequirements needs;
    VkBuffer buffer;
    uint32_t type = 0;

    VK_MUST(vkCreateBuffer(user->device, &info, NULL, &buffer));
    vkGetBufferMemoryRequirements(user->device, buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(user->physical, &offered);
    while (!(needs.memoryTypeBits >> type & 1) ||
           (offered.memoryTypes[type].propertyFlags & wanted) != wanted)
        cr_assert_lt(++type, offered.memoryTypeCount);
    *needed =
        (VkMemoryAllocateInfo){VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, type};
    return buffer;
}

static struct vulkan_buffer attach(struct vulkan_user *user, VkBuffer handle,
                                   const VkMemoryAllocateInfo *info) {
    struct vulkan_buffer buffer = {handle};

    VK_MUST(vkAllocateMemory(user->device, info, NULL, &buffer.memory));
    VK_MUST(vkBindBufferMemory(user->device, handle, buffer.memory, 0));
    return buffer;
}

struct vulkan_buffer vulkan_import(struct vulkan_user *user, const vki_external_memory *memory) {
    VkMemoryAllocateInfo info;
    VkBuffer handle = create_buffer(user, memory, 0, &info);
    VkMemoryDedicatedAllocateInfo dedicated = {VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                               .buffer = handle};
    VkImportMemoryFdInfoKHR import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                      memory->dedicated ? &dedicated : NULL, OPAQUE_FD, memory->fd};

    cr_assert_arr_eq(memory->driver_uuid, user->ids.driverUUID, VK_UUID_SIZE);
    info.pNext = &import;
    info.allocationSize = memory->allocation_bytes;
    info.memoryTypeIndex = memory->memory_type;
    return attach(user, handle, &info);
}

struct vulkan_buffer vulkan_export(struct vulkan_user *user, uint64_t bytes,
                                   vki_external_memory *ret) {
    VkExportMemoryAllocateInfo export = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                         .handleTypes = OPAQUE_FD};
    PFN_vkGetMemoryFdKHR get_fd =
        (PFN_vkGetMemoryFdKHR)vkGetDeviceProcAddr(user->device, "vkGetMemoryFdKHR");
    VkMemoryAllocateInfo info;

    *ret = (vki_external_memory){.size = sizeof *ret, .bytes = bytes, .usage = USAGE};
    VkBuffer handle = create_buffer(user, ret, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, &info);
    info.pNext = &export;
    struct vulkan_buffer buffer = attach(user, handle, &info);
    VkMemoryGetFdInfoKHR request = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, NULL, buffer.memory,
                                    OPAQUE_FD};

    VK_MUST(get_fd(user->device, &request, &ret->fd));
    ret->allocation_bytes = info.allocationSize;
    ret->memory_type = info.memoryTypeIndex;
    memcpy(ret->device_uuid, user->ids.deviceUUID, VK_UUID_SIZE);
    memcpy(ret->driver_uuid, user->ids.driverUUID, VK_UUID_SIZE);
    return buffer;
}

void vulkan_free(struct vulkan_user *user, struct vulkan_buffer buffer) {
    vkDestroyBuffer(user->device, buffer.handle, NULL);
    vkFreeMemory(user->device, buffer.memory, NULL);
}

static void hand_over(VkCommandBuffer commands, VkBuffer buffer, uint32_t from, uint32_t to) {
    const VkAccessFlags any = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    VkMemoryBarrier for_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, any, any};
    VkBufferMemoryBarrier barrier = {VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                     NULL,
                                     any,
                                     any,
                                     from,
                                     to,
                                     buffer,
                                     0,
                                     VK_WHOLE_SIZE};

    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         &for_host, 1, &barrier, 0, NULL);
}

static void copy(struct vulkan_user *user, VkBuffer shared, VkBuffer from, VkBuffer to,
                 VkBufferCopy region) {
    VkCommandBufferAllocateInfo allocation = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              .commandPool = user->pool, .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkCommandBuffer commands;
    VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                           .pCommandBuffers = &commands};
    VkQueue queue;

    vkGetDeviceQueue(user->device, FAMILY, 0, &queue);
    VK_MUST(vkAllocateCommandBuffers(user->device, &allocation, &commands));
    VK_MUST(vkBeginCommandBuffer(commands, &begin));
    hand_over(commands, shared, VK_QUEUE_FAMILY_EXTERNAL, FAMILY);
    vkCmdCopyBuffer(commands, from, to, 1, &region);
    hand_over(commands, shared, FAMILY, VK_QUEUE_FAMILY_EXTERNAL);
    VK_MUST(vkEndCommandBuffer(commands));
    VK_MUST(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
    VK_MUST(vkQueueWaitIdle(queue));
}

static struct vulkan_buffer new_staging(struct vulkan_user *user, size_t bytes, void **ret_data) {
    VkMemoryAllocateInfo info;
    VkBuffer handle = create_buffer(
        user, &(vki_external_memory){.bytes = bytes, .usage = USAGE},
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, &info);
    struct vulkan_buffer staging = attach(user, handle, &info);

    VK_MUST(vkMapMemory(user->device, staging.memory, 0, bytes, 0, ret_data));
    return staging;
}

void vulkan_write(struct vulkan_user *user, struct vulkan_buffer buffer, uint64_t offset,
                  const void *data, size_t bytes) {
    void *mapped;
    struct vulkan_buffer staging = new_staging(user, bytes, &mapped);

    memcpy(mapped, data, bytes);
    copy(user, buffer.handle, staging.handle, buffer.handle, (VkBufferCopy){0, offset, bytes});
    vulkan_free(user, staging);
}

void vulkan_read(struct vulkan_user *user, struct vulkan_buffer buffer, uint64_t offset, void *data,
                 size_t bytes) {
    void *mapped;
    struct vulkan_buffer staging = new_staging(user, bytes, &mapped);

    copy(user, buffer.handle, buffer.handle, staging.handle, (VkBufferCopy){offset, 0, bytes});
    memcpy(data, mapped, bytes);
    vulkan_free(user, staging);
}
