/* What a product can take in beside its sums, and whether that is faster than a dispatch. */
#pragma once

#include "kernels/kernel.h"

enum {
    LOADED_CHANNEL_MULTIPLE = 8,
    PAIRED_COLUMN_MULTIPLE = 4, /* of each half */
};

/* A product with constant weights, as far as it is known before its tensors have views. */
struct product_outline {
    uint64_t rows, columns, depth;
    uint64_t left_bytes;
    bool is_conv, has_window;
    bool has_halves; /* as both operands, or quantised weights */
    bool paired;
};

/* See `paired` in struct problem. */
bool product_can_pair(const struct product_outline *product, const struct caps *caps);
bool loader_pays(const struct loader *loader, const struct product_outline *product,
                 const struct caps *caps);
/* For `loads` in all, of an input of `bytes`. */
bool depthwise_loader_pays(const struct loader *loader, double loads, double bytes,
                           const struct caps *caps);

/* Whether it is an RMS norm with at most a scale, which a product may apply to its sums instead. */
bool loader_scales_rows(const struct loader *loader);
/* For each element, in operations at the peak rate of fp32. */
double loader_operations(const struct loader *loader);
