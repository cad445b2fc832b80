/* What the product's host files share: product.c launches, product_tiles.c chooses. */
#pragma once

#include "kernels/convolution.h"
#include "shaders/product/parameters.h"

enum product_algorithm {
    PRODUCT_TILED,
    PRODUCT_MATRIX,
    PRODUCT_DIRECT,   /* for integers and doubles, and where registers are too few for tiles */
    PRODUCT_TEXTURED, /* for convolutions */
    PRODUCT_STREAMED, /* as PRODUCT_MATRIX, with the right operand kept out of shared memory */
    PRODUCT_PACKED,   /* as PRODUCT_TILED, with fp16 arithmetic */
    PRODUCT_WINOGRAD, /* for convolutions of 3x3 */
    PRODUCT_TEXELS,   /* as PRODUCT_TEXTURED, with the input read through the texture unit too */
    PRODUCT_FEW_ROWS, /* for matmuls that only wait for their weights */
    PRODUCT_FEW_ROWS_MATRIX,
};

/* For counters, places and what a compiler keeps for itself. */
#define SPARE_REGISTERS 16
/* Of all that the workgroups of a split product leave for one another. */
#define PARTIAL_BYTES_MAX (64 * MIB)

static inline bool product_uses_matrix(uint32_t algorithm) {
    return algorithm == PRODUCT_MATRIX || algorithm == PRODUCT_STREAMED;
}

static inline bool product_reads_weights_once(uint32_t algorithm) {
    return algorithm == PRODUCT_FEW_ROWS || algorithm == PRODUCT_FEW_ROWS_MATRIX;
}

/* Whether its tiles hold halves, eight to a vector. */
static inline bool product_stages_halves(uint32_t algorithm) {
    return product_uses_matrix(algorithm) || algorithm == PRODUCT_PACKED;
}

struct product_extent {
    uint64_t rows, columns, depth, batches;
    bool unsplit; /* its shaders cannot split a sum */
    bool paired;
    const struct loader *loader;
};

static inline bool product_normalises(const struct product_extent *extent) {
    return extent->loader && extent->loader->norm != 0;
}

/* Its norm, and its operands in the slots that a split needs. */
static inline bool loader_forbids_splits(const struct loader *loader) {
    return loader && (loader->norm != 0 || loader->program.operand_count > 0);
}

struct product_extent product_extent(const struct problem *problem);
/* A small product waits for memory, and gains nothing from arithmetic that rounds more. */
bool product_is_large(const struct problem *problem);

void product_offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                   struct variants *variants);
bool product_accepts(const struct problem *problem, const struct caps *caps,
                     const struct variant *variant);

bool product_has_matrix_shader(const struct caps *caps);
/* The estimate for an algorithm's default, or infinity if no tile will do. */
double product_default_seconds(const struct product_extent *extent, const struct caps *caps,
                               uint32_t algorithm);

/* The `limit` most promising tiles of an algorithm; unbaked ones are drawn from the defaults. */
void product_offer_tiles(const struct product_extent *extent, const struct caps *caps,
                         uint32_t algorithm, size_t limit, bool baked, struct variants *variants);
/* For another family that uses tile.glsl: the launch of a matmul whose threads load `chunk`
 * elements and finish `lanes` results at once. */
void product_launch_unsplit(struct launch *launch, int32_t chunk, uint32_t lanes);

/* The constants of the matrix units, and if it `streams`, those of the right operand's layout. */
void product_launch_fragments(struct launch *launch, bool streams);
/* Whether the left operand is of halves, and both are aligned for loads of eight elements. */
bool product_loads_eight_halves(const struct problem *problem);

/* Gives a variant with the knobs of tiles its constants, workgroups and the memory of its split. */
void product_launch_tiles(struct launch *launch, uint64_t tiles, uint64_t partial_bytes);

/* What one workgroup does and holds. */
struct tile_work {
    double tiles;      /* of the whole product */
    double operations; /* that fp32 arithmetic would do in the same time, at its peak */
    double bytes, results, steps;
    double registers, shared_bytes;
    double further_operations; /* that overlap with nothing */
};

/* product_costs.c. Rough times, which are good only for comparing variants. */
double product_seconds(const struct tile_work *work, const struct variant *variant,
                       const struct caps *caps);
double product_estimate(const struct product_extent *extent, const struct variant *variant,
                        const struct caps *caps);

uint64_t product_tile_count(const struct product_extent *extent, const struct variant *variant);
/* The bytes that one workgroup leaves for the last of its split. */
uint64_t product_partial_bytes(const struct variant *variant, const struct caps *caps);
/* Of 16 bytes, in a row of a tile. */
uint32_t product_row_vectors(const struct variant *variant);
uint32_t product_shared_bytes(const struct variant *variant, const struct caps *caps);
uint64_t product_loop_turns(const struct product_extent *extent, const struct variant *variant);

static inline bool product_has_floats(const struct problem *problem) {
    return problem->inputs[0].dtype == DTYPE_F16 || problem->inputs[0].dtype == DTYPE_F32;
}

/* product_textured.c */
bool product_lacks_registers(const struct caps *caps);
bool product_runs_untiled(const struct problem *problem, const struct caps *caps);
void product_offer_untiled(const struct problem *problem, const struct caps *caps,
                           enum effort effort, struct variants *variants);
bool product_accepts_untiled(const struct problem *problem, const struct caps *caps,
                             const struct variant *variant);
void product_offer_textured(const struct problem *problem, const struct caps *caps,
                            enum effort effort, struct variants *variants);
bool product_accepts_textured(const struct problem *problem, const struct caps *caps,
                              const struct variant *variant);
void product_launch_untiled(struct launch *launch, const struct product_extent *extent);

/* product_winograd.c. It offers after the others, and may take the default's place. */
void product_offer_winograd(const struct problem *problem, const struct caps *caps,
                            enum effort effort, struct variants *variants);
bool product_accepts_winograd(const struct problem *problem, const struct caps *caps,
                              const struct variant *variant);
void product_launch_winograd(struct launch *launch, struct product_parameters *parameters);

/* product_few_rows.c. It offers after the others, and may go before them. */
void product_offer_few_rows(const struct problem *problem, const struct caps *caps,
                            enum effort effort, struct variants *variants);
bool product_accepts_few_rows(const struct problem *problem, const struct caps *caps,
                              const struct variant *variant);
/* Whether it is offered for such a matmul of halves or floats, if its loader is an RMS norm with at
 * most a scale. */
bool product_has_few_rows(const struct product_extent *extent, const struct caps *caps);
void product_launch_few_rows(struct launch *launch, uint32_t chunk);

/* product_few_rows_matrix.c. `loaded` is the number of weights in a load. */
void product_offer_few_rows_matrix(const struct problem *problem, const struct caps *caps,
                                   enum effort effort, uint32_t loaded, struct variants *variants);
