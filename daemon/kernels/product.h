/* What the product's host files share: product.c launches, product_tiles.c chooses. */
#pragma once

#include "kernels/convolution.h"
#include "shaders/product/parameters.h"

enum product_algorithm {
    PRODUCT_TILED,
    PRODUCT_MATRIX,
    PRODUCT_DIRECT
};

struct product_extent {
    uint64_t rows, columns, depth, batches;
};

struct product_extent product_extent(const struct problem *problem);

void product_offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                   struct variants *variants);
bool product_accepts(const struct problem *problem, const struct caps *caps,
                     const struct variant *variant);

uint64_t product_tile_count(const struct product_extent *extent, const struct variant *variant);
/* The bytes that one workgroup leaves for the last of its split. */
uint64_t product_partial_bytes(const struct variant *variant, const struct caps *caps);
uint64_t product_loop_turns(const struct product_extent *extent, const struct variant *variant);
