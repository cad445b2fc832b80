/* What the product's host files share: product.c launches, product_tiles.c chooses. */
#pragma once

#include "kernels/convolution.h"
#include "shaders/product/parameters.h"

enum product_algorithm {
    PRODUCT_TILED,
    PRODUCT_MATRIX,
    PRODUCT_DIRECT,
    PRODUCT_TEXTURED, /* for convolutions */
    PRODUCT_STREAMED, /* as PRODUCT_MATRIX, with the right operand kept out of shared memory */
};

static inline bool product_uses_matrix(uint32_t algorithm) {
    return algorithm == PRODUCT_MATRIX || algorithm == PRODUCT_STREAMED;
}

struct product_extent {
    uint64_t rows, columns, depth, batches;
    bool unsplit; /* its shaders cannot split a sum */
    bool normalises;
};

struct product_extent product_extent(const struct problem *problem);

void product_offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                   struct variants *variants);
bool product_accepts(const struct problem *problem, const struct caps *caps,
                     const struct variant *variant);

/* The `limit` most promising tiles of an algorithm; unbaked ones are drawn from the defaults. */
void product_offer_tiles(const struct product_extent *extent, const struct caps *caps,
                         uint32_t algorithm, size_t limit, bool baked, struct variants *variants);
/* For another family that uses tile.glsl: the launch of a matmul whose threads load `chunk`
 * elements and finish `lanes` results at once. */
void product_launch_unsplit(struct launch *launch, int32_t chunk, uint32_t lanes);

uint64_t product_tile_count(const struct product_extent *extent, const struct variant *variant);
/* The bytes that one workgroup leaves for the last of its split. */
uint64_t product_partial_bytes(const struct variant *variant, const struct caps *caps);
uint64_t product_loop_turns(const struct product_extent *extent, const struct variant *variant);

/* product_textured.c */
void product_offer_textured(const struct problem *problem, const struct caps *caps,
                            enum effort effort, struct variants *variants);
bool product_accepts_textured(const struct problem *problem, const struct caps *caps,
                              const struct variant *variant);
void product_launch_textured(struct launch *launch, const struct product_extent *extent);
