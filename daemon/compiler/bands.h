/* Masks of zeros on a band of diagonals, which hide everything else. The band is read from the
 * mask's elements, so it does not matter how an exporter has spelt it. */
#pragma once

#include "compiler/attention_bounds.h"

/* A query sees the keys from `least` to `most` places after its own. */
struct band {
    bool found;
    int64_t least, most;
    uint32_t window; /* as in key_bounds */
};

/* Of a known mask without its repeats. `host_work` adds up what the host computes for a plan. */
struct band find_band(struct builder *b, struct value *mask, uint64_t *host_work);

/* Of a mask that hides what lies outside a known band or fails another condition, such as padding,
 * the band goes into `bounds`. Returns the rest of the mask. */
struct value *bounds_from_band(struct builder *b, struct value *mask, struct shape scores,
                               struct key_bounds *bounds);
