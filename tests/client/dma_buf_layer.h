/* What dma_buf_layer.c offers: R8 and NV12, in these DRM format modifiers. */
#pragma once

#define DMA_BUF_EXTENSIONS                                              \
    "VK_KHR_external_memory_fd", "VK_EXT_external_memory_dma_buf",      \
        "VK_EXT_image_drm_format_modifier", "VK_KHR_image_format_list", \
        "VK_EXT_queue_family_foreign"

enum {
    MODIFIER_LINEAR = 0,
    MODIFIER_COMPRESSED = 7, /* it has a second plane for each */
    PITCH_ALIGNMENT = 16,
};
