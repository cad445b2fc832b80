/* Chooses between the two shaders of few_rows.glsl, lists the variants of the plain one, and
 * launches both. They are bound by memory, so a variant is good if it has enough loads in flight on
 * every compute unit. Its knobs are those of tiles. */
#include "kernels/launch.h"
#include "kernels/loaders.h"
#include "kernels/product.h"
#include "kernels/quantised_product.h"

enum {
    ROWS_MAX = 8,
    /* With more rows, each further ROWS_MAX read the weights again. The tuner tries that so far. */
    TUNED_ROWS_MAX = 32,
    TEAMS = 4,
    COLUMNS_MAX = 4,
    MEMBERS_MAX = 64,
    /* Of a thread: in flight at once, and in all, beyond which a split sum is faster. */
    LOADS_AT_ONCE = 4,
    LOADS_MAX = 16,
    /* With fewer, the weights come as soon as any kernel asks for them. */
    DEFAULT_WEIGHTS_MIN = 1 << 17,
    DEPTH_MIN = 128,
    NORM_SCALE_REGISTERS = 8,
};

static bool is_quantised(const struct problem *problem) {
    return problem->kernel == &quantised_matmul_kernel;
}

static uint32_t power_of_two_from(uint64_t least, uint32_t most) {
    uint32_t power = 1;

    while (power < least && power < most)
        power *= 2;
    return power;
}

/* The weights in one load. */
static uint32_t load_width(const struct problem *problem, uint32_t chunk) {
    return is_quantised(problem) ? quantised_load_width(problem->attributes) : chunk;
}

static uint64_t column_loads(const struct problem *problem) {
    uint32_t chunk = problem->inputs[1].dtype == DTYPE_F16 ? 8 : 4;

    return ceil_div(product_extent(problem).depth, load_width(problem, chunk));
}

static struct variant variant_of(uint32_t rows, uint32_t columns, uint32_t members,
                                 uint32_t steps) {
    return (struct variant){
        .algorithm = PRODUCT_FEW_ROWS,
        .workgroup = {TEAMS * members, 1, 1},
        .knobs = {[KNOB_TILE_ROWS] = rows,
                  [KNOB_TILE_COLUMNS] = TEAMS * columns,
                  [KNOB_TILE_DEPTH] = 1,
                  [KNOB_PART_COLUMNS] = columns,
                  [KNOB_PREFETCH] = steps,
                  [KNOB_SPLITS] = 1},
    };
}

static uint32_t subgroup_of(const struct caps *caps) {
    return caps_have(caps, FEATURE_NARROW_STORAGE | FEATURE_SUBGROUPS) ? caps->subgroup_size : 1;
}

static bool fits(const struct problem *problem, const struct caps *caps,
                 const struct variant *variant) {
    const uint32_t *knobs = variant->knobs;
    uint32_t threads = variant->workgroup[0];
    uint32_t sums = knobs[KNOB_TILE_ROWS] * knobs[KNOB_PART_COLUMNS];
    uint32_t registers = sums * (is_quantised(problem) ? 2 : 1) + knobs[KNOB_TILE_ROWS] +
                         knobs[KNOB_PART_COLUMNS] * (9 + 5 * knobs[KNOB_PREFETCH]) +
                         SPARE_REGISTERS;
    size_t shares = threads / MIN(subgroup_of(caps), FEW_ROWS_RUN) * (size_t)sums;

    if (problem->loader) {
        registers += knobs[KNOB_TILE_ROWS] + NORM_SCALE_REGISTERS;
        shares += shares / knobs[KNOB_TILE_COLUMNS];
    }
    return threads <= caps->max_invocations && threads % subgroup_of(caps) == 0 &&
           shares * sizeof(float) <= caps->max_shared_bytes &&
           (knobs[KNOB_PART_COLUMNS] == 1 || caps->registers == 0 || registers <= caps->registers);
}

static uint32_t tile_rows_max(const struct caps *caps) {
    return product_lacks_registers(caps) ? 1 : ROWS_MAX;
}

/* Where tiles spill, this is the only shader that unpacks without. */
static bool stands_in_for_tiles(const struct problem *problem, const struct caps *caps) {
    return is_quantised(problem) && product_lacks_registers(caps);
}

/* The most columns a thread that still leave two workgroups for each compute unit. */
static bool find_default(const struct problem *problem, const struct caps *caps,
                         struct variant *ret) {
    struct product_extent extent = product_extent(problem);
    uint64_t loads = column_loads(problem);
    bool is_narrow = extent.columns * extent.batches <= (uint64_t)2 * TEAMS * caps->compute_units;
    uint32_t most = caps->vendor == VENDOR_SOFTWARE ? FEW_ROWS_RUN : MEMBERS_MAX << is_narrow;
    uint32_t least = MAX(subgroup_of(caps) / TEAMS, FEW_ROWS_RUN);

    most = MIN(most, caps->max_invocations / TEAMS);
    for (uint32_t columns = COLUMNS_MAX; columns > 0; columns /= 2) {
        uint32_t members = MAX(power_of_two_from(ceil_div(loads, 2), most), least);
        uint32_t steps = power_of_two_from(ceil_div(loads, members), LOADS_AT_ONCE / columns);
        *ret = variant_of(power_of_two_from(extent.rows, tile_rows_max(caps)), columns, members,
                          steps);
        if (fits(problem, caps, ret) &&
            (columns == 1 || product_tile_count(&extent, ret) >= 2 * (uint64_t)caps->compute_units))
            return true;
    }
    return false;
}

static bool is_best_guess(const struct problem *problem, const struct caps *caps,
                          const struct variant *variant) {
    struct product_extent extent = product_extent(problem);
    bool fills_device = product_tile_count(&extent, variant) >= caps->compute_units;
    bool is_short = column_loads(problem) <= LOADS_MAX * variant->workgroup[0] / TEAMS;

    if (extent.rows > tile_rows_max(caps))
        return stands_in_for_tiles(problem, caps);
    return is_quantised(problem) ||
           (extent.columns * extent.depth >= DEFAULT_WEIGHTS_MIN && (fills_device || is_short));
}

static bool has_simple_loader(const struct problem *problem) {
    return !problem->loader || loader_scales_rows(problem->loader);
}

static bool is_few_and_deep(const struct product_extent *extent) {
    return extent->rows <= ROWS_MAX && extent->depth >= DEPTH_MIN;
}

static bool applies(const struct problem *problem, const struct caps *caps) {
    struct product_extent extent = product_extent(problem);
    enum dtype dtype = problem->inputs[0].dtype;
    bool is_plain = problem->kernel == &matmul_kernel && is_few_and_deep(&extent) &&
                    (dtype == DTYPE_F16 || dtype == DTYPE_F32);

    if (!has_simple_loader(problem))
        return false;
    return (is_plain || (is_quantised(problem) && extent.rows <= TUNED_ROWS_MAX) ||
            stands_in_for_tiles(problem, caps)) &&
           column_loads(problem) / FEW_ROWS_RUN < caps->max_loop_turns / 2;
}

bool product_has_few_rows(const struct product_extent *extent, const struct caps *caps) {
    return is_few_and_deep(extent) && !product_lacks_registers(caps) &&
           extent->depth < caps->max_loop_turns && subgroup_of(caps) <= caps->max_invocations;
}

static void offer_tuned(const struct problem *problem, const struct caps *caps, enum effort effort,
                        const struct variant *guess, struct variants *variants) {
    uint32_t members = guess->workgroup[0] / TEAMS;
    uint32_t fewest = MAX(members / (effort == EFFORT_HEAVY ? 8 : 2), FEW_ROWS_RUN);

    for (uint32_t columns = COLUMNS_MAX; columns > 0; columns /= 2) {
        for (uint32_t count = 2 * members; count >= fewest; count /= 2) {
            for (uint32_t loads = LOADS_AT_ONCE; loads <= 2 * LOADS_AT_ONCE; loads *= 2) {
                uint32_t steps =
                    power_of_two_from(ceil_div(column_loads(problem), count), loads / columns);
                struct variant variant =
                    variant_of(guess->knobs[KNOB_TILE_ROWS], columns, count, steps);
                variant.baked = 1;
                if (fits(problem, caps, &variant) &&
                    (effort == EFFORT_HEAVY || loads == LOADS_AT_ONCE || count == members))
                    offer_variant(variants, caps, variant);
            }
        }
    }
}

/* The tuner's time limit cuts the end of the list. */
static void move_to_front(struct variants *variants, size_t first) {
    for (size_t i = first; i < variants->count; i++) {
        struct variant moved = variants->items[i];
        struct variant *place = &variants->items[i - first];
        memmove(place + 1, place, first * sizeof moved);
        *place = moved;
    }
}

static void offer_plain(const struct problem *problem, const struct caps *caps, enum effort effort,
                        struct variants *variants) {
    size_t others = variants->count;
    struct variant guess;

    if (!applies(problem, caps) || !find_default(problem, caps, &guess))
        return;

    bool leads = others == 0 || is_best_guess(problem, caps, &guess);
    guess.baked = !leads;
    if (leads || effort != EFFORT_OFF)
        offer_variant(variants, caps, guess);
    if (leads && effort != EFFORT_OFF)
        offer_tuned(problem, caps, effort, &guess, variants);
    if (leads)
        move_to_front(variants, others);
}

/* Plain threads keep up with one row, and are quicker to normalise it or unpack its weights. */
static bool prefers_matrix(const struct problem *problem, const struct caps *caps) {
    struct product_extent extent = product_extent(problem);

    return caps->vendor != VENDOR_SOFTWARE &&
           (extent.rows > 1 || (problem->blocked && !problem->loader)) &&
           extent.rows <= caps->matrix.m &&
           (is_quantised(problem) || extent.columns * extent.depth >= DEFAULT_WEIGHTS_MIN);
}

void product_offer_few_rows(const struct problem *problem, const struct caps *caps,
                            enum effort effort, struct variants *variants) {
    struct product_extent extent = product_extent(problem);

    offer_plain(problem, caps, effort, variants);

    size_t others = variants->count;
    bool leads = prefers_matrix(problem, caps);
    if (extent.rows > TUNED_ROWS_MAX || extent.depth < DEPTH_MIN || !has_simple_loader(problem) ||
        (effort == EFFORT_OFF && !leads))
        return;
    product_offer_few_rows_matrix(problem, caps,
                                  leads || effort == EFFORT_HEAVY ? effort : EFFORT_OFF,
                                  load_width(problem, 8), variants);
    if (leads)
        move_to_front(variants, others);
}

bool product_accepts_few_rows(const struct problem *problem, const struct caps *caps,
                              const struct variant *variant) {
    struct variants offered;

    offered.count = 0;
    product_offer_few_rows(problem, caps, EFFORT_HEAVY, &offered);
    ARRAY_FOREACH (item, &offered)
        if (memcmp(item, variant, sizeof *variant) == 0)
            return true;
    return false;
}

void product_launch_few_rows(struct launch *launch, uint32_t chunk) {
    struct product_extent extent = product_extent(launch->problem);
    const struct variant *variant = launch->variant;
    uint32_t width = load_width(launch->problem, chunk);

    memcpy(launch->constants + PRODUCT_KNOBS, variant->knobs, KNOB_SPLITS * sizeof(uint32_t));
    launch->constants[PRODUCT_RAGGED_CHANNELS] = extent.depth % width != 0;
    launch->constants[FEW_ROWS_LOADED] = width;
    launch->constants[PRODUCT_SUBGROUP] = subgroup_of(launch->caps);
    if (variant->algorithm == PRODUCT_FEW_ROWS_MATRIX)
        product_launch_fragments(launch, true);
    launch->group_count = product_tile_count(&extent, variant);
    launch->loop_turns = ceil_div(extent.depth, (uint64_t)width * variant->workgroup[0] / TEAMS);
}
