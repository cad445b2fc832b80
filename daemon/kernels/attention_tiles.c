/* Attention's tiles, and a rough model of their cost that picks the default and orders the rest. */
#include <math.h>

#include "kernels/attention.h"
#include "kernels/launch.h"
#include "kernels/product.h"
#include "kernels/shortlist.h"
#include "shaders/attention/parameters.h"

enum tile_use {
    TUNED,
    /* Also a default. These are few, so that new lengths find their pipelines compiled. */
    DEFAULT,
    /* For software drivers, which compile slowly, and for whatever no default fits. */
    SMALL,
    /* Only where registers are counted, and there also a default: for devices that have few. */
    LEAN,
};

struct tile {
    uint16_t queries, keys, part_queries, part_keys, stages, relays;
    enum tile_use use;
};

/* clang-format off */
static const struct tile matrix_tiles[] = {
    /* queries, keys, part, stages, relays */
    {256,  32, 32,  32, 2, 0},
    {224,  32, 32,  32, 2, 0},
    {224,  32, 32,  32, 1, 0},
    {128,  64, 32,  64, 1, 0, DEFAULT},
    {128,  64, 32,  64, 2, 0},
    {128,  48, 32,  48, 1, 0},
    {128,  32, 32,  32, 2, 0},
    {128,  32, 32,  32, 1, 0},
    {128,  16, 32,  16, 2, 0},
    { 96,  48, 32,  48, 2, 0},
    { 64,  64, 32,  64, 1, 0},
    { 64,  32, 32,  32, 1, 0},
    {128, 128, 16, 128, 1, 0},
    {128,  96, 16,  96, 1, 0},
    {128,  64, 16,  64, 1, 0},
    {128,  64, 16,  64, 2, 0},
    {128,  32, 16,  32, 2, 0},
    {112, 112, 16, 112, 1, 0},
    {112,  80, 16,  80, 1, 0},
    {112,  48, 16,  48, 2, 0},
    {112,  32, 16,  32, 2, 0},
    { 96, 128, 16, 128, 1, 0},
    { 96,  64, 16,  64, 2, 0},
    { 80, 112, 16, 112, 1, 0},
    { 80,  96, 16,  48, 1, 0},
    { 64, 128, 16, 128, 1, 0, DEFAULT},
    { 64, 128, 16,  64, 1, 0},
    { 64, 112, 16, 112, 1, 0},
    { 64,  64, 16,  64, 2, 0},
    { 64,  64, 16,  64, 1, 0, DEFAULT},
    { 64,  48, 16,  48, 1, 0},
    { 64,  32, 16,  32, 1, 0},
    { 48, 128, 16, 128, 1, 0},
    { 48, 128, 16,  64, 1, 0},
    { 32, 256, 16,  64, 1, 0},
    { 32, 128, 16,  64, 1, 0, DEFAULT},
    { 32, 128, 16,  32, 1, 0},
    { 32, 112, 16, 112, 1, 0},
    { 32,  64, 16,  32, 2, 0},
    { 16, 256, 16,  64, 1, 0},
    { 16, 128, 16,  64, 1, 0},
    { 16, 128, 16,  32, 1, 0, DEFAULT},
    { 16, 128, 16,  16, 1, 0},
    { 16,  64, 16,  16, 1, 0},
    { 32,  16, 16,  16, 1, 0, SMALL},
    { 16,  32, 16,  16, 2, 0, SMALL},
    { 16,  32, 16,  16, 1, 1, SMALL},
    {128,  32, 16,  32, 1, 0, LEAN},
    { 64,  32, 16,  32, 1, 0, LEAN},
};

/* A part is what one thread weighs. */
static const struct tile staged_tiles[] = {
    { 64, 64, 1, 8, 1},
    {128, 32, 1, 8, 1},
    { 64, 32, 1, 8, 1, 0, DEFAULT},
    { 32, 64, 1, 8, 1, 0, DEFAULT},
    { 16, 64, 1, 8, 1, 0, DEFAULT},
    { 32, 32, 1, 8, 1, 0, DEFAULT},
    { 16, 32, 1, 8, 1, 0, SMALL},
};

static const struct tile plain_tiles[] = {
    {128, 32, 8, 4, 1},
    {128, 32, 4, 4, 1},
    { 64, 64, 8, 4, 1},
    { 64, 64, 4, 4, 1},
    { 64, 32, 8, 4, 1},
    { 64, 32, 4, 4, 1, 0, DEFAULT},
    { 64, 32, 2, 4, 1},
    { 48, 64, 6, 4, 1},
    { 48, 64, 3, 4, 1},
    { 32, 64, 4, 4, 1},
    { 32, 64, 2, 4, 1},
    { 32, 32, 4, 4, 1},
    { 32, 32, 2, 4, 1},
    { 16, 128, 2, 4, 1},
    { 16, 64, 2, 4, 1, 0, DEFAULT},
    { 16, 64, 1, 4, 1},
    {  8, 64, 1, 4, 1},
    { 16, 32, 2, 4, 1, 0, SMALL},
    {  8, 16, 1, 4, 1, 0, SMALL},
    {  4,  8, 1, 4, 1, 0, SMALL},
    { 32, 32, 2, 4, 1, 0, LEAN},
    { 32, 32, 1, 4, 1, 0, LEAN},
    { 16, 32, 1, 4, 1, 0, LEAN},
    { 16, 16, 1, 4, 1, 0, LEAN},
};
/* clang-format on */

static const struct {
    const struct tile *items;
    size_t count;
} tile_tables[] = {
    [ATTENTION_TILED] = {plain_tiles, COUNT_OF(plain_tiles)},
    [ATTENTION_MATRIX] = {matrix_tiles, COUNT_OF(matrix_tiles)},
    [ATTENTION_STAGED] = {staged_tiles, COUNT_OF(staged_tiles)},
};

enum {
    STRIPS_MAX = 4,       /* as far as a shader's REPEAT() goes */
    OTHER_REGISTERS = 40, /* for counters, places and what a compiler keeps for itself */
    END_COST_IN_KEYS = 64,
    STEP_QUERIES_MAX = 8,
    STORED_SCORES_MAX = 1 << 26, /* 256 MiB in fp32 */
    WIDE_CANDIDATES = 28,
    PLAIN_CANDIDATES_BESIDE_MATRIX = 2
};

uint64_t attention_group_count(const struct attention_extent *extent,
                               const struct variant *variant) {
    return extent->batches * ceil_div(extent->queries, variant->knobs[ATTENTION_TILE_QUERIES]);
}

uint64_t attention_loop_turns(const struct attention_extent *extent,
                              const struct variant *variant) {
    uint32_t tile_keys = variant->knobs[ATTENTION_TILE_KEYS];

    if (variant->algorithm == ATTENTION_ROWS)
        return ceil_div(extent->keys, tile_keys) *
                   (3 * variant->knobs[ATTENTION_PART_KEYS] + extent->key_size / 4 + 4) +
               4 * (uint64_t)tile_keys;

    uint64_t inner =
        variant->algorithm == ATTENTION_MATRIX ? 0 : (extent->key_size + tile_keys) / 4;

    return (ceil_div(extent->keys, tile_keys) + 1) * (inner + 3);
}

static struct variant variant_of(const struct tile *tile, uint32_t algorithm,
                                 const struct caps *caps) {
    uint32_t parts = tile->queries / tile->part_queries * (tile->keys / tile->part_keys);

    return (struct variant){
        .algorithm = algorithm,
        .workgroup = {parts * (algorithm == ATTENTION_MATRIX ? caps->subgroup_size : 1), 1, 1},
        .knobs = {tile->queries, tile->keys, tile->part_queries, tile->part_keys, tile->stages,
                  tile->relays},
    };
}

/* These three follow the shaders' declarations. */
static uint64_t plain_shared_bytes(const struct attention_extent *extent, const struct tile *tile) {
    uint64_t across = tile->keys / 4;
    uint64_t vectors = tile->queries * ((extent->key_size / 4 | 1) + (across | 1)) +
                       tile->keys * (MAX(extent->key_size, extent->value_size) / 4 | 1);

    return 16 * vectors + sizeof(float) * tile->queries * across;
}

static uint64_t matrix_shared_bytes(const struct attention_extent *extent, const struct tile *tile,
                                    const struct caps *caps) {
    uint64_t side = caps->matrix.n;
    uint64_t team = tile->keys / tile->part_keys;
    uint64_t strip_rows = team * (tile->queries / tile->part_queries) * caps->matrix.m;
    uint64_t key_pitch = round_up(extent->key_size, side) / 8 | 1;
    uint64_t value_pitch = round_up(extent->value_size, side) / 8 | 1;
    uint64_t staged_keys = (uint64_t)tile->stages * tile->keys;
    uint64_t tiles = MAX(tile->queries * key_pitch, staged_keys * (key_pitch + value_pitch));
    uint64_t results = strip_rows * (round_up(extent->value_size, side) / 4 + 1);
    uint64_t relayed = tile->relays || caps->fragments.left_order == 0 ? strip_rows * side : 8;

    return 16 * MAX(tiles, results) + 2 * relayed + sizeof(float) * staged_keys;
}

/* The columns that a team's subgroups cover with a fragment each. */
static uint64_t staged_team_columns(const struct tile *tile, const struct caps *caps) {
    return ceil_div((uint64_t)caps->matrix.m * tile->keys / 8, caps->subgroup_size) *
           caps->matrix.n;
}

static uint64_t staged_shared_bytes(const struct attention_extent *extent, const struct tile *tile,
                                    const struct caps *caps) {
    uint64_t key_pitch = round_up(extent->key_size, caps->matrix.k) / 8 | 1;
    uint64_t value_pitch = round_up(extent->value_size, staged_team_columns(tile, caps)) / 8 | 1;
    uint64_t of_query = key_pitch + 3 * (uint64_t)tile->keys / 8 + 2 + caps->matrix.n / 4;

    return 16 * (tile->queries * of_query + tile->keys * (key_pitch + value_pitch));
}

static uint64_t shared_bytes(const struct attention_extent *extent, const struct tile *tile,
                             uint32_t algorithm, const struct caps *caps) {
    if (algorithm == ATTENTION_STAGED)
        return staged_shared_bytes(extent, tile, caps);
    return algorithm == ATTENTION_MATRIX ? matrix_shared_bytes(extent, tile, caps)
                                         : plain_shared_bytes(extent, tile);
}

/* What a thread needs: its sums, scores and operands, and the loads on their way. */
static uint64_t thread_registers(const struct attention_extent *extent, const struct tile *tile,
                                 const struct variant *variant, const struct caps *caps) {
    uint64_t threads = variant->workgroup[0];
    uint64_t rows = tile->part_queries;

    if (variant->algorithm == ATTENTION_TILED) {
        uint64_t sums = 4 * ceil_div(extent->value_size, tile->keys);
        uint64_t row_vectors = MAX(extent->key_size, extent->value_size) / 4;
        return rows * (2 * sums + 6) + 4 * ceil_div(tile->keys * row_vectors, threads) +
               OTHER_REGISTERS;
    }

    uint64_t loads = ceil_div(tile->keys * extent->key_size / 8, threads) +
                     ceil_div(tile->keys * extent->value_size / 8, threads);
    if (variant->algorithm == ATTENTION_STAGED)
        return 3 * tile->queries * extent->value_size / threads + 4 * loads + OTHER_REGISTERS;

    uint64_t of_row = extent->key_size / 2 + extent->value_size + tile->part_keys +
                      3 * (uint64_t)caps->fragments.sum.column_lanes;
    return rows * of_row / caps->subgroup_size + 4 * loads + OTHER_REGISTERS;
}

/* Something must run, so the smallest plain tiles always do. */
static bool has_registers_for(const struct attention_extent *extent, const struct tile *tile,
                              const struct variant *variant, const struct caps *caps) {
    if (caps->registers == 0)
        return tile->use != LEAN;
    return thread_registers(extent, tile, variant, caps) <= caps->registers ||
           (variant->algorithm == ATTENTION_TILED && tile->use >= SMALL && tile->part_queries == 1);
}

static bool suits_fragments(const struct tile *tile, uint32_t algorithm, const struct caps *caps) {
    uint32_t rows = caps->matrix.m;

    if (algorithm == ATTENTION_MATRIX)
        return tile->part_queries % rows == 0 && tile->part_keys % caps->matrix.n == 0 &&
               tile->part_queries <= STRIPS_MAX * rows;
    /* A query's threads lie in one subgroup, and a strip's make whole ones. */
    return tile->queries % rows == 0 && tile->keys % caps->matrix.n == 0 &&
           tile->keys % caps->matrix.k == 0 && caps->subgroup_size % (tile->keys / 8) == 0 &&
           rows * tile->keys / 8 % caps->subgroup_size == 0 &&
           staged_team_columns(tile, caps) <= tile->keys;
}

static bool tile_fits(const struct attention_extent *extent, const struct tile *tile,
                      const struct variant *variant, const struct caps *caps) {
    return (variant->algorithm == ATTENTION_TILED ||
            suits_fragments(tile, variant->algorithm, caps)) &&
           (caps->vendor != VENDOR_SOFTWARE || tile->use == SMALL) &&
           has_registers_for(extent, tile, variant, caps) &&
           variant->workgroup[0] <= caps->max_invocations &&
           shared_bytes(extent, tile, variant->algorithm, caps) <= caps->max_shared_bytes &&
           attention_loop_turns(extent, variant) <= caps->max_loop_turns;
}

/* The 32-bit registers of a whole workgroup. */
static double registers_of(const struct attention_extent *extent, const struct tile *tile,
                           const struct variant *variant) {
    double key_size = (double)extent->key_size;
    double value_size = (double)extent->value_size;
    double team = (double)tile->keys / tile->part_keys;
    double common = (double)tile->queries * tile->keys + tile->keys * (key_size + value_size) / 2 +
                    36.0 * variant->workgroup[0];

    if (variant->algorithm != ATTENTION_MATRIX)
        return common + tile->queries * value_size;
    return common + team * tile->queries * (key_size / 2 + value_size + 8);
}

/* A unit's share of the workgroups takes the longest of its arithmetic, its loads, and the waits
 * that too few resident workgroups cannot hide. The matrix shader's constants are a fit to an
 * H200's timings, with an error of 13%. It fetches a step ahead, so its steps do not wait. */
static double estimate(const struct attention_extent *extent, const struct tile *tile,
                       const struct variant *variant, const struct caps *caps) {
    const double unit_registers = 65536;
    bool matrix = variant->algorithm == ATTENTION_MATRIX;
    double step_latency = matrix ? 0 : 0.5e-6;
    double units = MAX(caps->compute_units, 1);
    double share = ceil((double)attention_group_count(extent, variant) / units);
    double steps = (double)ceil_div(extent->keys, tile->keys);
    double elements = steps * tile->keys * (double)(extent->key_size + extent->value_size);

    /* Small parts spend their time reading shared memory, and every member of a team has its own
     * start and finish. */
    double team = matrix ? (double)tile->keys / tile->part_keys : 1;
    double ends = team * END_COST_IN_KEYS * (double)(extent->key_size + extent->value_size);
    double rate =
        matrix ? caps->matrix_flops / (1.44 + 4.2 / tile->part_queries + 17.0 / tile->part_keys)
               : caps->flops / (1.5 + 2.0 / tile->part_queries);
    double traffic = elements * (variant->algorithm == ATTENTION_TILED ? 4 : 2) /
                     (2 * caps->bytes_per_second / units);
    double arithmetic =
        2 * (elements + ends) * tile->queries / (rate / units) + (matrix ? 0.4 * traffic : 0);

    double registers = registers_of(extent, tile, variant);
    double bytes = (double)shared_bytes(extent, tile, variant->algorithm, caps);
    double resident = fmax(floor(fmin(unit_registers / registers, 2 * 65536 / bytes)), 1);
    double alone = arithmetic * fmax(128.0 / variant->workgroup[0], 1);
    double busy = share * fmax(arithmetic, traffic);
    double waiting = ceil(share / resident) * (alone + (steps + 2) * step_latency);
    bool spills = registers > fmin(unit_registers, 255.0 * variant->workgroup[0]);
    return (fmax(busy, waiting) + 0.5 * fmin(busy, waiting)) * (spills ? 3 : 1) *
           (tile->relays ? 2 : 1);
}

/* Offers the `limit` most promising tiles of one use, or baked ones of any use for TUNED. */
static void offer_best(const struct attention_extent *extent, const struct caps *caps,
                       uint32_t algorithm, enum tile_use use, size_t limit,
                       struct variants *variants) {
    struct shortlist best;

    shortlist_init(&best, limit);
    ARRAY_FOREACH (tile, &tile_tables[algorithm]) {
        if (use != TUNED && (tile->use == LEAN ? DEFAULT : tile->use) != use)
            continue;
        struct variant variant = variant_of(tile, algorithm, caps);
        variant.baked = use == TUNED;
        if (tile_fits(extent, tile, &variant, caps))
            shortlist_add(&best, &variant, estimate(extent, tile, &variant, caps));
    }
    shortlist_offer(&best, caps, variants);
}

static void offer_default(const struct attention_extent *extent, const struct caps *caps,
                          uint32_t algorithm, struct variants *variants) {
    for (enum tile_use use = DEFAULT; use <= SMALL && variants->count == 0; use++)
        offer_best(extent, caps, algorithm, use, 1, variants);
}

static bool knows_layout(const struct caps *caps) {
    return caps->matrix.n == caps->matrix.k && caps->fragments.sum.column_lanes != 0;
}

static bool can_use_matrix(const struct problem *problem, const struct caps *caps) {
    if (!caps_have(caps, FEATURE_MATRIX_F16) || caps->matrix.n % 8 != 0 ||
        caps->matrix.k % 8 != 0 || problem->kernel->shaders[ATTENTION_MATRIX]->build_count == 0)
        return false;
    for (const struct view *view = problem->inputs; view < problem->inputs + 3; view++)
        if (view->dtype != DTYPE_F16 || view->dims[view->rank - 1] % 8 != 0 ||
            !view_is_aligned(view, view->rank - 1, 8))
            return false;
    return true;
}

void attention_offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                     struct variants *variants) {
    struct attention_extent extent = attention_extent(problem);
    size_t limit = effort == EFFORT_HEAVY ? SIZE_MAX : WIDE_CANDIDATES;
    bool matrix = can_use_matrix(problem, caps);

    attention_offer_rows(&extent, caps, EFFORT_OFF, variants);
    if (matrix && knows_layout(caps))
        offer_default(&extent, caps, ATTENTION_MATRIX, variants);
    if (matrix)
        offer_default(&extent, caps, ATTENTION_STAGED, variants);
    offer_default(&extent, caps, ATTENTION_TILED, variants);
    if (effort == EFFORT_OFF)
        return;

    attention_offer_rows(&extent, caps, effort, variants);
    if (matrix && knows_layout(caps))
        offer_best(&extent, caps, ATTENTION_MATRIX, TUNED, limit, variants);
    if (matrix && (caps->registers != 0 || !knows_layout(caps) || effort == EFFORT_HEAVY))
        offer_best(&extent, caps, ATTENTION_STAGED, TUNED, limit, variants);
    /* Some devices' matrix units lose to plain code, so a little of that is always tried. */
    if (matrix && effort == EFFORT_WIDE)
        limit = PLAIN_CANDIDATES_BESIDE_MATRIX;
    offer_best(&extent, caps, ATTENTION_TILED, TUNED, limit, variants);
}

/* Whether a default plain tile fits, and needs at most so many registers. */
static bool has_plain_tile(const struct attention_extent *extent, const struct caps *caps,
                           uint64_t registers) {
    ARRAY_FOREACH (tile, &tile_tables[ATTENTION_TILED]) {
        struct variant variant = variant_of(tile, ATTENTION_TILED, caps);
        if (tile->use != TUNED && tile_fits(extent, tile, &variant, caps) &&
            thread_registers(extent, tile, &variant, caps) <= registers)
            return true;
    }
    return false;
}

bool attention_supports(const struct caps *caps, int64_t keys, int64_t key_size,
                        int64_t value_size) {
    struct attention_extent extent = {1, 1, keys, key_size, value_size};

    return key_size % 4 == 0 && value_size % 4 == 0 &&
           MAX(key_size, value_size) <= ATTENTION_SIZE_MAX &&
           has_plain_tile(&extent, caps, UINT64_MAX);
}

static bool every_tile_spills(const struct caps *caps, int64_t key_size, int64_t value_size) {
    struct attention_extent extent = {1, 1, 1, key_size, value_size};

    /* A software device is offered none of the lean tiles. */
    if (caps->registers == 0 || caps->vendor == VENDOR_SOFTWARE)
        return false;
    return product_lacks_registers(caps) || !has_plain_tile(&extent, caps, caps->registers);
}

/* A tile that spills is slow, and may take its compiler seconds. But a decoder's step needs the
 * kernel, and so do more scores than are worth storing. */
bool attention_is_better_apart(const struct caps *caps, const struct shape *scores,
                               int64_t key_size, int64_t value_size) {
    return every_tile_spills(caps, key_size, value_size) &&
           scores->dims[scores->rank - 2] > STEP_QUERIES_MAX &&
           shape_count(scores) <= STORED_SCORES_MAX;
}
