/* The variants of product_few_rows_matrix.comp. */
#include "kernels/launch.h"
#include "kernels/product.h"
#include "kernels/quantised_product.h"

enum {
    FRAGMENTS_MAX = 2,
    SUBGROUPS_MAX = 32,
    STEPS_MAX = 8,
    /* Of a thread's loads in flight, in words. */
    FETCHED_WORDS = 64,
    /* As far as the shader shuffles. */
    K_LANES_MAX = 8,
};

static uint32_t k_lanes(const struct caps *caps) {
    return caps->fragments.right.column_lanes;
}

static bool suits_fragments(const struct caps *caps, uint32_t loaded) {
    const struct fragment_layouts *layouts = &caps->fragments;
    bool deals_alike = k_lanes(caps) == layouts->sum.column_lanes &&
                       layouts->right.column_run == layouts->sum.column_run;

    return product_has_matrix_shader(caps) && layouts->left_order != 0 &&
           (k_lanes(caps) == 1 || deals_alike) && k_lanes(caps) <= K_LANES_MAX &&
           loaded % (caps->matrix.k / k_lanes(caps)) == 0;
}

/* Codes less their zero point must be exact as halves. */
static bool has_plain_codes(const struct problem *problem) {
    const struct quantised_matmul_attributes *attributes = problem->attributes;

    return !attributes->tabled &&
           (!quantised_has_zero_points(problem) || problem->inputs[3].dtype == DTYPE_U8);
}

static bool applies(const struct problem *problem, const struct caps *caps, uint32_t loaded) {
    return suits_fragments(caps, loaded) && product_loads_eight_halves(problem) &&
           product_extent(problem).depth % loaded == 0 &&
           (problem->kernel == &quantised_matmul_kernel ? has_plain_codes(problem)
                                                        : problem->inputs[1].dtype == DTYPE_F16);
}

struct layer {
    struct product_extent extent;
    const struct caps *caps;
    uint32_t loaded, rows;
};

/* That one subgroup would take alone. */
static uint64_t count_steps(const struct layer *layer) {
    return ceil_div(layer->extent.depth, (uint64_t)layer->loaded * k_lanes(layer->caps));
}

static uint32_t step_words(const struct layer *layer, uint32_t fragments) {
    uint32_t lanes_down = layer->caps->subgroup_size / k_lanes(layer->caps);
    uint32_t lines = fragments * (uint32_t)ceil_div(layer->caps->matrix.n, lanes_down);

    return lines * 5 + (uint32_t)ceil_div(layer->rows, lanes_down) * layer->loaded / 2;
}

/* With as many steps in flight as fit in `words`, and no more than make rounds of equal length. */
static struct variant variant_of(const struct layer *layer, uint32_t fragments, uint32_t subgroups,
                                 uint32_t words) {
    uint64_t steps = ceil_div(count_steps(layer), subgroups);
    uint64_t rounds = ceil_div(steps, MIN(MAX(words / step_words(layer, fragments), 1), STEPS_MAX));

    return (struct variant){
        .algorithm = PRODUCT_FEW_ROWS_MATRIX,
        .workgroup = {subgroups * layer->caps->subgroup_size, 1, 1},
        .knobs = {[KNOB_TILE_ROWS] = layer->rows,
                  [KNOB_TILE_COLUMNS] = fragments * layer->caps->matrix.n,
                  [KNOB_TILE_DEPTH] = 1,
                  [KNOB_PREFETCH] = (uint32_t)ceil_div(steps, rounds),
                  [KNOB_SPLITS] = 1},
    };
}

static bool fits(const struct layer *layer, const struct variant *variant) {
    const struct caps *caps = layer->caps;
    uint32_t subgroups = variant->workgroup[0] / caps->subgroup_size;
    size_t shares = (size_t)subgroups * layer->rows * (variant->knobs[KNOB_TILE_COLUMNS] + 1);

    return variant->workgroup[0] <= caps->max_invocations && subgroups < 2 * count_steps(layer) &&
           shares * sizeof(float) <= caps->max_shared_bytes &&
           2 * count_steps(layer) < caps->max_loop_turns;
}

/* Each compute unit gets up to 32 subgroups. Packed weights keep those busy with one load each. */
static struct variant find_default(const struct layer *layer) {
    uint64_t tiles = ceil_div(layer->extent.columns, layer->caps->matrix.n) * layer->extent.batches;
    uint32_t words = layer->loaded > 8 ? 0 : FETCHED_WORDS;
    uint32_t subgroups = SUBGROUPS_MAX / 2;
    struct variant variant = variant_of(layer, 1, subgroups, words);

    while (subgroups > 1 &&
           (!fits(layer, &variant) ||
            (subgroups > 4 &&
             tiles * subgroups > (uint64_t)SUBGROUPS_MAX * layer->caps->compute_units))) {
        subgroups /= 2;
        variant = variant_of(layer, 1, subgroups, words);
    }
    return variant;
}

void product_offer_few_rows_matrix(const struct problem *problem, const struct caps *caps,
                                   enum effort effort, uint32_t loaded, struct variants *variants) {
    struct layer layer = {product_extent(problem), caps, loaded, .rows = 1};

    if (!applies(problem, caps, loaded))
        return;
    while (layer.rows < MIN(layer.extent.rows, caps->matrix.m))
        layer.rows *= 2;

    struct variant guess = find_default(&layer);
    if (!fits(&layer, &guess))
        return;
    offer_variant(variants, caps, guess);
    if (effort == EFFORT_OFF)
        return;
    uint32_t most = caps->vendor == VENDOR_SOFTWARE ? 2 : SUBGROUPS_MAX;
    for (uint32_t fragments = 1; fragments <= FRAGMENTS_MAX; fragments *= 2) {
        for (uint32_t subgroups = most; subgroups >= MIN(most, 4); subgroups /= 2) {
            for (uint32_t words = FETCHED_WORDS / 2; words <= FETCHED_WORDS; words *= 2) {
                struct variant variant = variant_of(&layer, fragments, subgroups, words);
                variant.baked = 1;
                if (fits(&layer, &variant) && subgroups * words <= 1024)
                    offer_variant(variants, caps, variant);
            }
        }
    }
}
