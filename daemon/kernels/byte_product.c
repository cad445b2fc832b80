/* A tile of bytes moves as many vectors and issues as many instructions as a shallower one of
 * floats or halves. So a product of bytes takes its tiles, and their order of merit, from that
 * product.
 *
 * The zero points lie in the slots that a split sum would need, so no sum is split. */
#include "kernels/byte_product.h"

#include "kernels/launch.h"
#include "kernels/product.h"
#include "shaders/product/bytes.h"

extern const struct shader byte_floats_shader, byte_matrix_shader, byte_dot_shader;

enum byte_algorithm {
    BYTES_AS_FLOATS,
    BYTES_MATRIX,
    BYTES_DOT,
    BYTE_ALGORITHMS
};

enum {
    VECTOR_BYTES = 16,
    WORD_BYTES = 4,
    /* What a vector holds in the products whose tiles these borrow. */
    VECTOR_FLOATS = 4,
    VECTOR_HALVES = 8,
};

enum {
    WIDE_CANDIDATES = 14,
    /* Of each algorithm but the default's. */
    WIDE_RIVALS = 2,
    HEAVY_CANDIDATES = 40,
    /* No tile has more rows and columns together. Each has a sum in shared memory. */
    TILE_LINES_MAX = 384,
};

static bool is_available(uint32_t algorithm, const struct caps *caps) {
    if (algorithm != BYTES_MATRIX)
        return algorithm == BYTES_AS_FLOATS || caps_have(caps, FEATURE_INTEGER_DOT);
    return caps_have(caps, FEATURE_MATRIX_I8) && byte_matrix_shader.build_count > 0 &&
           (caps->byte_matrix.k % VECTOR_BYTES == 0 || caps->byte_matrix.k == VECTOR_BYTES / 2) &&
           caps->byte_matrix.n % 4 == 0;
}

/* Drivers also offer what they only emulate. */
static bool is_fast(uint32_t algorithm, const struct caps *caps) {
    if (algorithm == BYTES_MATRIX)
        return caps->matrix_flops > caps->flops;
    return algorithm == BYTES_AS_FLOATS || caps->fast_integer_dot;
}

/* A fragment starts at a whole vector, so those of a shallow fragment are partly empty. */
static uint32_t vector_elements(uint32_t algorithm, const struct caps *caps) {
    if (algorithm == BYTES_MATRIX)
        return MIN(caps->byte_matrix.k, VECTOR_BYTES);
    return algorithm == BYTES_DOT ? VECTOR_BYTES : VECTOR_FLOATS;
}

static void offer_tiles(const struct problem *problem, const struct caps *caps, uint32_t algorithm,
                        size_t limit, bool baked, struct variants *variants) {
    bool matrix = algorithm == BYTES_MATRIX;
    struct product_extent extent = product_extent(problem);
    struct caps lender = *caps;
    struct variants tiles;

    if (!is_available(algorithm, caps))
        return;
    uint32_t deeper = vector_elements(algorithm, caps) / (matrix ? VECTOR_HALVES : VECTOR_FLOATS);
    extent.depth = ceil_div(extent.depth, deeper);
    extent.unsplit = true;
    lender.matrix.m = caps->byte_matrix.m;
    lender.matrix.n = caps->byte_matrix.n;
    lender.matrix.k = caps->byte_matrix.k / deeper;
    lender.max_shared_bytes -= TILE_LINES_MAX * sizeof(uint32_t);

    tiles.count = 0;
    product_offer_tiles(&extent, &lender, matrix ? PRODUCT_MATRIX : PRODUCT_TILED, limit, baked,
                        &tiles);
    ARRAY_FOREACH (tile, &tiles) {
        tile->algorithm = algorithm;
        tile->knobs[KNOB_TILE_DEPTH] *= deeper;
        if (tile->knobs[KNOB_TILE_ROWS] + tile->knobs[KNOB_TILE_COLUMNS] <= TILE_LINES_MAX)
            offer_variant(variants, caps, *tile);
    }
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    static const uint32_t ranked[BYTE_ALGORITHMS] = {BYTES_MATRIX, BYTES_DOT, BYTES_AS_FLOATS};

    for (size_t i = 0; i < BYTE_ALGORITHMS && variants->count == 0; i++)
        if (is_fast(ranked[i], caps))
            offer_tiles(problem, caps, ranked[i], 1, false, variants);
    if (effort == EFFORT_OFF)
        return;

    offer_tiles(problem, caps, variants->items[0].algorithm, WIDE_CANDIDATES, true, variants);
    /* Floats take four times the instructions, so they are no rival to a fast default. */
    for (size_t i = 0; ranked[i] != BYTES_AS_FLOATS; i++)
        offer_tiles(problem, caps, ranked[i], WIDE_RIVALS, true, variants);
    for (size_t i = 0; i < BYTE_ALGORITHMS && effort == EFFORT_HEAVY; i++)
        offer_tiles(problem, caps, ranked[i], HEAVY_CANDIDATES, true, variants);
}

static uint32_t off_centre_flags(const struct problem *problem) {
    const struct byte_matmul_attributes *attributes = problem->attributes;

    return (attributes->centred[0] ? 0 : BYTES_LEFT_OFF_CENTRE) |
           (attributes->centred[1] ? 0 : BYTES_RIGHT_OFF_CENTRE);
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    matmul_kernel.describe(problem, key, flops);
    key_detail(key, " zeros=%u", off_centre_flags(problem));
}

static bool has_aligned_rows(const struct view *operand) {
    return view_is_aligned(operand, operand->rank - 1, VECTOR_BYTES);
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct caps *caps = launch->caps;
    uint32_t algorithm = launch->variant->algorithm;
    uint32_t *constants = launch->constants;
    uint32_t elements = vector_elements(algorithm, caps);
    uint64_t depth = product_extent(problem).depth;
    bool whole_vectors = elements == VECTOR_BYTES && has_aligned_rows(&problem->inputs[0]) &&
                         has_aligned_rows(&problem->inputs[1]);

    constants[BYTES_VECTOR_ELEMENTS] = elements;
    constants[BYTES_FLAGS] = off_centre_flags(problem);
    if (algorithm == BYTES_AS_FLOATS && depth > BYTES_FLOAT_DEPTH)
        constants[BYTES_FLAGS] |= BYTES_DEEP;
    if (algorithm == BYTES_MATRIX) {
        constants[BYTES_SUBGROUP] = caps->subgroup_size;
        memcpy(constants + BYTES_FRAGMENT, &caps->byte_matrix, sizeof caps->byte_matrix);
    }
    launch_track(launch, BYTES_LEFT_ZEROS_SLOT, &problem->inputs[2]);
    launch_track(launch, BYTES_RIGHT_ZEROS_SLOT, &problem->inputs[3]);
    product_launch_unsplit(launch, whole_vectors ? VECTOR_BYTES : WORD_BYTES,
                           algorithm == BYTES_MATRIX ? 8 : 4);
    return 0;
}

const struct kernel byte_matmul_kernel = {
    .name = "byte_matmul",
    .shaders = {&byte_floats_shader, &byte_matrix_shader, &byte_dot_shader},
    .program_operands = SLOTS - 1 - BYTES_RIGHT_ZEROS_SLOT,
    .input_layouts = {LAYOUT_ROWS, LAYOUT_ROWS},
    .output_layout = LAYOUT_ROWS,
    .output_narrowing = NARROW_ALWAYS,
    .describe = describe,
    .offer = offer,
    .prepare = prepare,
};
