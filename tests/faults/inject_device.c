/* A device that comes, goes, is lost and hangs. */
#include <stdio.h>
#include <time.h>
#include <vulkan/vulkan.h>

#include "base/clock.h"
#include "tests/faults/inject.h"

/* A device stays lost until it is destroyed. One at a time is enough for the tests. */
static void *_Atomic doomed;
static _Atomic enum doom doom;

/* The loader starts a device and each of its queues with the same pointer. */
static void *key_of(void *device_or_queue) {
    return *(void **)device_or_queue;
}

static void befall(void *device_or_queue, enum doom fate) {
    doom = fate;
    doomed = key_of(device_or_queue);
}

static enum doom doom_of(void *device_or_queue) {
    return key_of(device_or_queue) == doomed ? doom : DOOM_NONE;
}

WRAP(void, vkDestroyDevice, VkDevice device, const VkAllocationCallbacks *allocator) {
    if (key_of(device) == doomed)
        doomed = NULL;
    real_vkDestroyDevice(device, allocator);
}

WRAP(VkResult, vkQueueSubmit, VkQueue queue, uint32_t count, const VkSubmitInfo *work,
     VkFence fence) {
    enum doom next = atomic_exchange(&control->doom, DOOM_NONE);

    if (should_fail(FAULT_VULKAN, "vkQueueSubmit"))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    if (should_fail(FAULT_LOSS, "vkQueueSubmit"))
        next = DOOM_REFUSED;
    if (next != DOOM_NONE)
        befall(queue, next);
    if (doom_of(queue) == DOOM_REFUSED)
        return VK_ERROR_DEVICE_LOST;
    return real_vkQueueSubmit(queue, doom_of(queue) == DOOM_NONE ? count : 0, work, fence);
}

/* Only calls that succeed are counted, since the number of the others is up to the machine. */
static VkResult outcome(VkDevice device, VkResult result, const char *name) {
    if (result != VK_SUCCESS)
        return result;
    if (should_fail(FAULT_VULKAN, name))
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    if (should_fail(FAULT_LOSS, name))
        befall(device, DOOM_REPORTED);
    return doom_of(device) == DOOM_REPORTED ? VK_ERROR_DEVICE_LOST : VK_SUCCESS;
}

WRAP(VkResult, vkGetFenceStatus, VkDevice device, VkFence fence) {
    if (doom_of(device) == DOOM_HANGS)
        return VK_NOT_READY;
    return outcome(device, real_vkGetFenceStatus(device, fence), "vkGetFenceStatus");
}

WRAP(VkResult, vkWaitForFences, VkDevice device, uint32_t count, const VkFence *fences,
     VkBool32 all, uint64_t timeout_ns) {
    if (doom_of(device) == DOOM_HANGS) {
        nanosleep(&(struct timespec){timeout_ns / NS_PER_S, timeout_ns % NS_PER_S}, NULL);
        return VK_TIMEOUT;
    }
    return outcome(device, real_vkWaitForFences(device, count, fences, all, timeout_ns),
                   "vkWaitForFences");
}

WRAP(VkResult, vkGetQueryPoolResults, VkDevice device, VkQueryPool pool, uint32_t first,
     uint32_t count, size_t bytes, void *data, VkDeviceSize stride, VkQueryResultFlags flags) {
    if (doom_of(device) == DOOM_SILENT)
        return VK_NOT_READY;
    if (doom_of(device) != DOOM_NONE)
        return VK_ERROR_DEVICE_LOST;
    return outcome(
        device, real_vkGetQueryPoolResults(device, pool, first, count, bytes, data, stride, flags),
        "vkGetQueryPoolResults");
}

WRAP(VkResult, vkEnumeratePhysicalDevices, VkInstance instance, uint32_t *count,
     VkPhysicalDevice *ret) {
    if (should_fail(FAULT_VULKAN, "vkEnumeratePhysicalDevices"))
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    if (control->has_no_device)
        return VK_ERROR_INITIALIZATION_FAILED;
    return real_vkEnumeratePhysicalDevices(instance, count, ret);
}

WRAP(void, vkGetPhysicalDeviceProperties, VkPhysicalDevice physical,
     VkPhysicalDeviceProperties *ret) {
    real_vkGetPhysicalDeviceProperties(physical, ret);
    ret->driverVersion += control->driver_updates;
    if (!control->has_gpu)
        return;
    ret->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    snprintf(ret->deviceName, sizeof ret->deviceName, MOCK_GPU_NAME);
}

WRAP(void, vkGetPhysicalDeviceProperties2, VkPhysicalDevice physical,
     VkPhysicalDeviceProperties2 *ret) {
    real_vkGetPhysicalDeviceProperties2(physical, ret);
    for (VkBaseOutStructure *part = ret->pNext; part && control->has_gpu; part = part->pNext)
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES)
            ((VkPhysicalDeviceIDProperties *)part)->deviceUUID[0]++;
}

WRAP(void, vkGetPhysicalDeviceMemoryProperties2, VkPhysicalDevice physical,
     VkPhysicalDeviceMemoryProperties2 *ret) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = ret->pNext;

    real_vkGetPhysicalDeviceMemoryProperties2(physical, ret);
    for (uint32_t i = 0; control->budget_bytes && i < ret->memoryProperties.memoryHeapCount; i++)
        budget->heapBudget[i] = control->budget_bytes;
}
