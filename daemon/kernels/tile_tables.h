/* The tiles that a product may use. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum tile_use {
    TUNED,
    NORMALISING, /* also a default of products that normalise */
    LONG_SUMS,   /* or of those with long sums */
    /* Also a default. These are few, so that new shapes find their pipelines compiled. */
    DEFAULT,
    /* Also small enough for a software driver to compile quickly, and for the least device. */
    ANYWHERE,
    /* Only where registers are counted, and there also a default: for devices that have few. */
    LEAN,
};

struct tile {
    uint16_t rows, columns, depth, stages, part_rows, part_columns, prefetch;
    uint16_t team; /* subgroups that share a part */
    enum tile_use use;
};

/* For an enum product_algorithm that has tiles. */
const struct tile *tiles_of(uint32_t algorithm, size_t *count);
