/* Which tiles suit a product. Their estimates pick the default, and decide which are worth
 * measuring. */
#include <math.h>

#include "kernels/launch.h"
#include "kernels/product.h"
#include "kernels/quantised_product.h"
#include "kernels/shortlist.h"
#include "kernels/tile_tables.h"

static const uint32_t split_counts[] = {1, 2, 3, 4, 6, 8, 12, 16, 32, 64};

enum {
    WIDE_CANDIDATES = 15,
    STREAMED_CANDIDATES = 9,
    PACKED_CANDIDATES = 11,
    PLAIN_CANDIDATES_BESIDE_MATRIX = 1,
    PLAIN_CANDIDATES_BESIDE_PACKED = 3,
    PLAIN_DEFAULTS_TRIED = 5,
    STREAMED_DEPTH_MIN = 384,
    LONG_SUM_MIN = 2048,
    /* More sums leave a loader no registers, and the product then takes ten times as long. */
    LOADING_PART_MAX = 96 * 32,
};

/* Wider weights are a vocabulary's, which a Gather may share if they stay in rows. */
#define BLOCKED_COLUMNS_MAX 16384

/* Packed halves round more, so as a default they must promise this much. */
#define PACKED_DEFAULT_GAIN 1.15
/* Thinner layers wait for memory, and networks that are made of them magnify errors the most. */
#define PACKED_INTENSITY_MIN 80

#define FRAGMENT_ADDRESSES 12

/* The most that the shaders spell out. */
enum {
    STRIPS_MAX = 4,
    STREAMED_STRIPS_MAX = 8
};

uint64_t product_tile_count(const struct product_extent *extent, const struct variant *variant) {
    return ceil_div(extent->rows, variant->knobs[KNOB_TILE_ROWS]) *
           ceil_div(extent->columns, variant->knobs[KNOB_TILE_COLUMNS]) * extent->batches;
}

uint64_t product_partial_bytes(const struct variant *variant, const struct caps *caps) {
    const uint32_t *knobs = variant->knobs;
    uint64_t elements = (uint64_t)knobs[KNOB_TILE_ROWS] * knobs[KNOB_TILE_COLUMNS];

    if (!product_uses_matrix(variant->algorithm))
        return elements * sizeof(float);
    /* Every thread has room for eight columns of each strip, whether it has them or not. */
    uint64_t strips = knobs[KNOB_PART_ROWS] / caps->matrix.m;
    return round_up(elements / strips, (uint64_t)variant->workgroup[0] * 8) * strips *
           sizeof(float);
}

uint64_t product_loop_turns(const struct product_extent *extent, const struct variant *variant) {
    return extent->depth / MAX(variant->knobs[KNOB_SPLITS], 1);
}

static struct variant variant_of(const struct tile *tile, uint32_t algorithm,
                                 const struct caps *caps, uint32_t splits) {
    uint32_t parts = tile->rows / tile->part_rows * (tile->columns / tile->part_columns);
    uint32_t part_threads = product_uses_matrix(algorithm) ? tile->team * caps->subgroup_size : 1;

    return (struct variant){
        .algorithm = algorithm,
        .workgroup = {parts * part_threads, 1, 1},
        .knobs = {tile->rows, tile->columns, tile->depth, tile->stages, tile->part_rows,
                  tile->part_columns, tile->prefetch, splits},
    };
}

uint32_t product_row_vectors(const struct variant *variant) {
    return variant->knobs[KNOB_TILE_DEPTH] / (product_stages_halves(variant->algorithm) ? 8 : 4);
}

uint32_t product_shared_bytes(const struct variant *variant, const struct caps *caps) {
    const uint32_t *knobs = variant->knobs;
    bool matrix = product_uses_matrix(variant->algorithm);
    uint32_t row_bytes = (product_row_vectors(variant) + 1) * 16;
    uint32_t staged_columns = variant->algorithm == PRODUCT_STREAMED ? 0 : knobs[KNOB_TILE_COLUMNS];
    uint32_t tiles = knobs[KNOB_STAGES] * (knobs[KNOB_TILE_ROWS] + staged_columns) * row_bytes;
    uint32_t strips = matrix ? variant->workgroup[0] / caps->subgroup_size * caps->matrix.m *
                                   (knobs[KNOB_PART_COLUMNS] * 4 + 16)
                             : 0;

    return MAX(tiles, strips) + 16;
}

static uint32_t thread_loads(const struct variant *variant, uint32_t rows) {
    return ceil_div((uint64_t)rows * product_row_vectors(variant), variant->workgroup[0]);
}

/* The least that a thread needs: its sums, their operands, and its loads with their addresses. */
static uint32_t thread_registers(const struct variant *variant, const struct caps *caps) {
    const uint32_t *knobs = variant->knobs;
    uint32_t rows = knobs[KNOB_PART_ROWS];
    uint32_t columns = knobs[KNOB_PART_COLUMNS];
    uint32_t loads = thread_loads(variant, knobs[KNOB_TILE_ROWS]) +
                     thread_loads(variant, knobs[KNOB_TILE_COLUMNS]);
    uint32_t arithmetic = (rows + 4) * columns + 4;

    /* A product of fragments may not work in place, and each row of one may take an address. */
    if (product_uses_matrix(variant->algorithm))
        arithmetic = (2 * rows * columns + (rows + caps->matrix.n) * caps->matrix.k / 2) /
                         caps->subgroup_size +
                     FRAGMENT_ADDRESSES;
    if (variant->algorithm == PRODUCT_PACKED)
        arithmetic += rows * columns + 3 * SPARE_REGISTERS / 2;
    return arithmetic + loads * (4 * knobs[KNOB_PREFETCH] + 2) + SPARE_REGISTERS;
}

/* Something must run, so the smallest plain tiles always do. */
static bool has_registers_for(const struct tile *tile, const struct variant *variant,
                              const struct caps *caps) {
    if (caps->registers == 0)
        return tile->use != LEAN;
    return thread_registers(variant, caps) <= caps->registers ||
           (variant->algorithm == PRODUCT_TILED && tile->use == ANYWHERE && tile->part_rows == 1);
}

/* A thread's vector must make whole fragments, and each subgroup get whole blocks. */
static bool can_stream(const struct tile *tile, const struct caps *caps) {
    uint32_t lanes = caps->fragments.right.column_lanes;

    return lanes != 0 && 8 % (caps->matrix.k / lanes) == 0 &&
           tile->depth % (8 * lanes * tile->team) == 0;
}

static bool tile_fits(const struct tile *tile, const struct variant *variant,
                      const struct caps *caps) {
    bool matrix = product_uses_matrix(variant->algorithm);
    uint32_t strips_max = variant->algorithm == PRODUCT_STREAMED ? STREAMED_STRIPS_MAX : STRIPS_MAX;

    if (matrix &&
        (tile->part_rows % caps->matrix.m != 0 || tile->part_rows > strips_max * caps->matrix.m ||
         tile->part_columns % caps->matrix.n != 0 ||
         tile->depth % (caps->matrix.k * tile->team) != 0))
        return false;
    if (variant->algorithm == PRODUCT_STREAMED && !can_stream(tile, caps))
        return false;
    return (caps->vendor != VENDOR_SOFTWARE || tile->use >= ANYWHERE) &&
           has_registers_for(tile, variant, caps) &&
           variant->workgroup[0] <= caps->max_invocations &&
           variant->workgroup[0] % product_row_vectors(variant) == 0 &&
           product_shared_bytes(variant, caps) <= caps->max_shared_bytes;
}

static bool can_normalise(const struct variant *variant, const struct caps *caps) {
    uint32_t row_vectors = variant->knobs[KNOB_TILE_DEPTH] / 8;

    return product_uses_matrix(variant->algorithm) &&
           row_vectors <= MIN(caps->subgroup_size, NORM_ROW_VECTORS_MAX) &&
           variant->knobs[KNOB_TILE_ROWS] * row_vectors <= NORM_LOADS_MAX * variant->workgroup[0];
}

/* Every workgroup of a split must have work, and its parts take little memory. */
static bool suits(const struct product_extent *extent, const struct variant *variant,
                  const struct caps *caps) {
    uint64_t splits = variant->knobs[KNOB_SPLITS];
    uint64_t steps = ceil_div(extent->depth, variant->knobs[KNOB_TILE_DEPTH]);

    if ((product_normalises(extent) && !can_normalise(variant, caps)) ||
        (extent->paired && !product_uses_matrix(variant->algorithm)))
        return false;
    return splits == 1 ||
           (!extent->unsplit && ceil_div(steps, splits) * (splits - 1) < steps &&
            product_tile_count(extent, variant) * splits * product_partial_bytes(variant, caps) <=
                PARTIAL_BYTES_MAX);
}

static bool is_default(const struct tile *tile, const struct product_extent *extent,
                       const struct variant *variant, const struct caps *caps) {
    if (extent->loader && tile->part_rows * tile->part_columns > LOADING_PART_MAX)
        return false;
    if (variant->algorithm == PRODUCT_STREAMED)
        return caps->registers == 0 &&
               (tile->use == DEFAULT || (tile->use == LONG_SUMS && extent->depth >= LONG_SUM_MIN));
    /* Except on NVIDIA's, one workgroup may have all of a unit's shared memory, and be alone there.
     */
    if (caps->registers != 0 && tile->use != ANYWHERE &&
        product_shared_bytes(variant, caps) > caps->max_shared_bytes / 2)
        return false;
    return tile->use == NORMALISING ? product_normalises(extent) : tile->use != TUNED;
}

void product_offer_tiles(const struct product_extent *extent, const struct caps *caps,
                         uint32_t algorithm, size_t limit, bool baked, struct variants *variants) {
    enum {
        SPLITS_A_TILE = 3
    };
    struct shortlist best;
    size_t tile_count;
    const struct tile *tiles = tiles_of(algorithm, &tile_count);

    shortlist_init(&best, limit);
    for (const struct tile *tile = tiles; tile < tiles + tile_count; tile++) {
        struct variant variant = variant_of(tile, algorithm, caps, 1);
        if ((!baked && !is_default(tile, extent, &variant, caps)) ||
            !tile_fits(tile, &variant, caps))
            continue;
        struct shortlist splits;
        shortlist_init(&splits, SPLITS_A_TILE);
        variant.baked = baked;
        for (size_t i = 0; i < COUNT_OF(split_counts); i++) {
            variant.knobs[KNOB_SPLITS] = split_counts[i];
            if (suits(extent, &variant, caps))
                shortlist_add(&splits, &variant, product_estimate(extent, &variant, caps));
        }
        shortlist_merge(&best, &splits);
    }
    shortlist_offer(&best, caps, variants);
}

double product_default_seconds(const struct product_extent *extent, const struct caps *caps,
                               uint32_t algorithm) {
    struct variants best;

    best.count = 0;
    product_offer_tiles(extent, caps, algorithm, 1, false, &best);
    return best.count > 0 ? product_estimate(extent, &best.items[0], caps) : INFINITY;
}

bool product_has_matrix_shader(const struct caps *caps) {
    return caps_have(caps, FEATURE_MATRIX_F16) &&
           matmul_kernel.shaders[PRODUCT_MATRIX]->build_count > 0 && caps->matrix.k % 8 == 0 &&
           caps->matrix.n % 4 == 0;
}

static bool can_use_matrix(const struct problem *problem, const struct caps *caps) {
    return product_has_matrix_shader(caps) && problem->inputs[0].dtype == DTYPE_F16 &&
           (problem->inputs[1].dtype == DTYPE_F16 || problem->inputs[1].dtype == DTYPE_I8 ||
            problem->kernel == &quantised_matmul_kernel);
}

/* The products for each element that is read or written, but for the weights. */
static double intensity(const struct problem *problem) {
    const struct view *right = &problem->inputs[1];
    double results = (double)view_count(&problem->output);
    double products = results * right->dims[right->rank - 1];
    /* A stride may skip some. */
    double reads =
        fmin((double)view_count(&problem->inputs[0]), products / right->dims[right->rank - 2]);

    return products / (results + reads);
}

/* Only where the result is rounded to a half anyway, and a job can be run again without. */
static bool can_pack(const struct problem *problem, const struct caps *caps) {
    const struct conv_attributes *conv =
        problem->kernel == &conv_kernel ? problem->attributes : NULL;

    return caps->packed_halves && problem->narrows && !problem->wide_sums &&
           !(conv && conv->exact) && problem->inputs[0].dtype == DTYPE_F16 &&
           problem->inputs[1].dtype == DTYPE_F16 && product_is_large(problem) &&
           intensity(problem) >= PACKED_INTENSITY_MIN;
}

/* Streams gain nothing where they must unpack. And few of them fit a compute unit, so after a short
 * sum nothing hides their waits for the program's operands. */
static void offer_matrix_default(const struct problem *problem, const struct product_extent *extent,
                                 const struct caps *caps, struct variants *variants) {
    product_offer_tiles(extent, caps, PRODUCT_MATRIX, 1, false, variants);
    if (problem->inputs[1].dtype == DTYPE_F16 && extent->depth >= STREAMED_DEPTH_MIN)
        product_offer_tiles(extent, caps, PRODUCT_STREAMED, 1, false, variants);
    if (variants->count == 2 && product_estimate(extent, &variants->items[1], caps) <
                                    product_estimate(extent, &variants->items[0], caps))
        variants->items[0] = variants->items[1];
    variants->count = MIN(variants->count, 1);
}

/* The plain default stays, as a candidate. */
static void offer_packed_default(const struct product_extent *extent, const struct caps *caps,
                                 struct variants *variants) {
    struct variant plain = variants->items[0];

    product_offer_tiles(extent, caps, PRODUCT_PACKED, 1, false, variants);
    if (variants->count == 2 &&
        product_estimate(extent, &variants->items[1], caps) * PACKED_DEFAULT_GAIN <
            product_estimate(extent, &plain, caps)) {
        variants->items[0] = variants->items[1];
        variants->items[1] = plain;
    }
}

/* Shallow sums do best with many small workgroups on a unit, which the estimates undervalue. */
static void offer_baked_defaults(const struct product_extent *extent, const struct caps *caps,
                                 struct variants *variants) {
    struct variants defaults = {0};

    product_offer_tiles(extent, caps, PRODUCT_TILED, PLAIN_DEFAULTS_TRIED, false, &defaults);
    ARRAY_FOREACH (variant, &defaults) {
        variant->baked = 1;
        offer_variant(variants, caps, *variant);
    }
}

bool matmul_blocks(const struct caps *caps, int64_t columns, int64_t depth, struct shape *ret) {
    *ret = SHAPE(columns / BLOCK_COLUMNS, BLOCK_COLUMNS, depth / BLOCK_DEPTH, BLOCK_DEPTH);
    return product_has_matrix_shader(caps) && caps->fragments.right.column_lanes != 0 &&
           columns % BLOCK_COLUMNS == 0 && depth % BLOCK_DEPTH == 0 &&
           columns <= BLOCKED_COLUMNS_MAX;
}

void product_offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                   struct variants *variants) {
    if (!product_has_floats(problem)) {
        offer_workgroups(variants, caps, effort, (struct variant){PRODUCT_DIRECT}, 64, false);
        return;
    }

    struct product_extent extent = product_extent(problem);
    size_t limit = effort == EFFORT_HEAVY ? SHORTLIST_MAX : WIDE_CANDIDATES;
    bool matrix = can_use_matrix(problem, caps);
    bool packed = can_pack(problem, caps);
    if (matrix)
        offer_matrix_default(problem, &extent, caps, variants);
    if (variants->count == 0)
        product_offer_tiles(&extent, caps, PRODUCT_TILED, 1, false, variants);
    if (packed && !matrix && caps->vendor != VENDOR_SOFTWARE && variants->count == 1)
        offer_packed_default(&extent, caps, variants);
    if (effort == EFFORT_OFF)
        return;

    if (matrix)
        product_offer_tiles(&extent, caps, PRODUCT_MATRIX, limit, true, variants);
    if (matrix)
        product_offer_tiles(&extent, caps, PRODUCT_STREAMED,
                            effort == EFFORT_HEAVY ? limit : STREAMED_CANDIDATES, true, variants);
    /* Some devices' matrix units lose to plain code, so a little of that is always tried. */
    if (matrix && effort == EFFORT_WIDE)
        limit = PLAIN_CANDIDATES_BESIDE_MATRIX;
    if (packed)
        product_offer_tiles(&extent, caps, PRODUCT_PACKED,
                            effort == EFFORT_HEAVY ? limit : MIN(limit, PACKED_CANDIDATES), true,
                            variants);
    if (packed && effort == EFFORT_WIDE)
        limit = MIN(limit, PLAIN_CANDIDATES_BESIDE_PACKED);
    product_offer_tiles(&extent, caps, PRODUCT_TILED, limit, true, variants);
    if (!matrix && !packed)
        offer_baked_defaults(&extent, caps, variants);
}

bool product_accepts(const struct problem *problem, const struct caps *caps,
                     const struct variant *variant) {
    uint32_t splits = variant->knobs[KNOB_SPLITS];
    struct product_extent extent = product_extent(problem);
    size_t tile_count;
    const struct tile *tiles = tiles_of(variant->algorithm, &tile_count);

    if (!product_has_floats(problem) ||
        (variant->algorithm != PRODUCT_TILED && !product_stages_halves(variant->algorithm)) ||
        (variant->algorithm == PRODUCT_PACKED && !can_pack(problem, caps)) || variant->baked > 1 ||
        (product_uses_matrix(variant->algorithm) && !can_use_matrix(problem, caps)) ||
        splits == 0 || splits > split_counts[COUNT_OF(split_counts) - 1])
        return false;
    for (const struct tile *tile = tiles; tile < tiles + tile_count; tile++) {
        struct variant listed = variant_of(tile, variant->algorithm, caps, splits);
        listed.baked = variant->baked;
        if (memcmp(&listed, variant, sizeof listed) == 0)
            return tile_fits(tile, variant, caps) && suits(&extent, variant, caps);
    }
    return false;
}
