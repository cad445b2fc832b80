/* The variants of attention_rows.comp. */
#include "kernels/attention.h"
#include "kernels/launch.h"
#include "shaders/attention/parameters.h"

enum {
    /* Twice as many queries as are few are left to the tuner. */
    TUNED_QUERIES = 2 * ATTENTION_FEW_QUERIES,
    GROUPS_PER_UNIT = 2,
    /* With fewer, a thread cannot hold a part of 8 keys. */
    AMPLE_REGISTERS = 100,
};

static uint32_t bands_of(const struct variant *variant) {
    return variant->knobs[ATTENTION_TILE_KEYS] / variant->knobs[ATTENTION_PART_KEYS];
}

uint32_t attention_row_splits(const struct attention_extent *extent, const struct variant *variant,
                              const struct caps *caps) {
    uint64_t tiles = ceil_div(extent->keys, variant->knobs[ATTENTION_TILE_KEYS]);
    uint64_t needed = tiles > ATTENTION_UNSPLIT_TILES ? tiles : 1;
    uint64_t room = ceil_div((uint64_t)GROUPS_PER_UNIT * caps->compute_units,
                             extent->batches * extent->queries);

    return (uint32_t)MAX(MIN(MIN(needed, room), bands_of(variant)), 1);
}

/* A thread scores at most one key, so a part has no more keys than a band has threads. */
static void offer(const struct attention_extent *extent, const struct caps *caps, uint32_t threads,
                  uint32_t part_keys, bool baked, struct variants *variants) {
    uint32_t across = (uint32_t)MAX(extent->key_size, extent->value_size) / 4;
    uint32_t bands = threads / across;
    uint32_t tile_keys = bands * MIN(part_keys, across);
    struct variant variant = {
        .algorithm = ATTENTION_ROWS,
        .workgroup = {threads, 1, 1},
        .knobs = {1, tile_keys, 1, MIN(part_keys, across)},
        .baked = baked,
    };
    uint64_t shared_floats =
        tile_keys * (extent->key_size / 4 + 2) + bands * (extent->value_size + 2) + 4;

    if (sizeof(float) * shared_floats <= caps->max_shared_bytes &&
        attention_loop_turns(extent, &variant) <= caps->max_loop_turns)
        offer_variant(variants, caps, variant);
}

void attention_offer_rows(const struct attention_extent *extent, const struct caps *caps,
                          enum effort effort, struct variants *variants) {
    bool is_small = caps->vendor == VENDOR_SOFTWARE || caps->max_invocations < 256;
    bool is_lean = is_small || (caps->registers != 0 && caps->registers < AMPLE_REGISTERS);

    if (effort == EFFORT_OFF && extent->queries <= ATTENTION_FEW_QUERIES)
        offer(extent, caps, is_small ? 64 : 256, is_lean ? 2 : 8, false, variants);
    if (effort == EFFORT_OFF || extent->queries > TUNED_QUERIES)
        return;
    for (uint32_t threads = 128; threads <= (is_small ? 128 : 1024); threads *= 2)
        for (uint32_t part_keys = 4; part_keys <= (is_lean ? 4 : 16); part_keys *= 2)
            offer(extent, caps, threads, part_keys, true, variants);
}
