/* Another program's Vulkan code, which shares memory with the daemon. It uses nothing of the
 * daemon's, and asserts. */
#pragma once

#include <vkinfer.h>
#include <vulkan/vulkan.h>

struct vulkan_user {
    VkPhysicalDevice physical;
    VkPhysicalDeviceIDProperties ids;
    VkDevice device;
    VkCommandPool pool;
};

struct vulkan_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
};

/* On the device of that UUID. */
struct vulkan_user vulkan_open(const uint8_t uuid[VK_UUID_SIZE]);
void vulkan_close(struct vulkan_user *user);

/* Takes the descriptor. */
struct vulkan_buffer vulkan_import(struct vulkan_user *user, const vki_external_memory *memory);
struct vulkan_buffer vulkan_export(struct vulkan_user *user, uint64_t bytes,
                                   vki_external_memory *ret);
void vulkan_free(struct vulkan_user *user, struct vulkan_buffer buffer);

/* Each acquires the buffer, copies on the GPU, releases it and waits. */
void vulkan_write(struct vulkan_user *user, struct vulkan_buffer buffer, uint64_t offset,
                  const void *data, size_t bytes);
void vulkan_read(struct vulkan_user *user, struct vulkan_buffer buffer, uint64_t offset, void *data,
                 size_t bytes);
