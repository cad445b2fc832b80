/* What the kernels share that read a tensor around positions: pools, resizes and warps. A thread
 * works out its positions once, and applies them to several channels. */
#pragma once

#include "kernels/launch.h"

enum {
    SAMPLING_KNOB_LANES
};

/* Offers several lanes a thread unless the columns run along one of `position_axes`, a bit mask. */
void sampling_offer(const struct problem *problem, uint32_t position_axes, bool bake,
                    const struct caps *caps, enum effort effort, struct variants *variants);

/* Adds to the key how the output and the source lie. */
void sampling_describe(const struct problem *problem, struct tuning_key *key);
