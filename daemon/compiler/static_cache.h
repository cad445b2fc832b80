/* The branch for a past of an encoder's decoder has no input that could hide a cache's padding. But
 * transformers computes such a model from the new token's position, which the export makes of the
 * past's length. Given the position, and keys padded on the right, it runs at every length with one
 * plan. This checks in the nodes that the length goes nowhere else. */
#pragma once

#include "compiler/decoder.h"

/* What a symbol of the branch follows from. */
enum flow {
    FLOW_DATA = 1 << 0,     /* the token, or what a cache holds */
    FLOW_POSITION = 1 << 1, /* the position, and no data */
    FLOW_LENGTH = 1 << 2,   /* its elements are sizes, of which the length may be one */
    FLOW_KEYS = 1 << 3,     /* it may have an axis along the keys */
    FLOW_WEIGHTS = 1 << 4,  /* a softmax along that axis */

    /* It is this very thing. */
    FLOW_IS_PAST = 1 << 5,
    FLOW_IS_PAST_SHAPE = 1 << 6,
    FLOW_IS_PAST_LENGTH = 1 << 7,
    FLOW_IS_ENCODED = 1 << 8,
};

/* Sets the decoder's `branch` and `flows` if it can run so. */
int find_static_branch(struct arena *memory, const struct model *model, struct decoder *decoder,
                       struct error *err);

static inline unsigned input_flow(const struct decoder *decoder, const struct node *node,
                                  size_t index) {
    return index < node->input_count && node->inputs[index] != NO_SYMBOL
               ? decoder->flows[node->inputs[index]]
               : 0;
}
