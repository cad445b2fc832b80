/* softmax(scale * queries x keys' + mask) x values in one dispatch, which stores no scores. */
#pragma once

#include "kernels/kernel.h"

enum {
    ATTENTION_SIZE_MAX = 256,
    /* Up to so many queries, reading the keys and values is all of the cost. */
    ATTENTION_FEW_QUERIES = 4,
};

/* The inputs agree on their leading axes, and all but the last hold halves or floats:
 *
 *     0  [..., queries, key size]
 *     1  [..., keys, key size]
 *     2  [..., keys, value size]
 *     3  [..., queries, keys], the mask, which is optional
 *     4  [..., queries, 1], int32, the tails, which are optional; 3 if there is no mask
 *
 * A query's tail is how many of the last keys it does not see. It may be negative, and is no longer
 * than that of the query before. What no query of a tile sees is not read.
 */
extern const struct kernel attention_kernel;

/* A decoder's step in one dispatch: it rotates the one query and the newest key itself, and does
 * not wait for that key and its value to be in the cache. It has no mask, and after the tails:
 *
 *     4  [..., 1, 2 * pairs], the cosines and then the sines; a pair's members lie `pairs` apart
 *     5  [..., 2, size], the last key that the query sees, and its value
 */
extern const struct kernel step_attention_kernel;
bool step_attention_supports(const struct caps *caps, int64_t keys, int64_t size, int64_t pairs);

/* The mask may be a bias that depends on the distance alone. Each of its rows is then the same: an
 * element for each key less query, from 1 - queries on, and perhaps a mask of the keys behind
 * those. */
enum attention_bias {
    BIAS_NONE,
    BIAS_ALONE,
    BIAS_BESIDE_KEYS
};

struct attention_attributes {
    float scale;       /* positive and finite */
    uint32_t replaces; /* a mask element other than zero is the score, rather than added to it */
    uint32_t guarded;  /* a row that has no softmax gives zeros, rather than NaN */
    uint32_t bounded;  /* it has tails */
    uint32_t window;   /* if not 0, a query sees only so many keys before its tail */
    enum attention_bias bias;
};

/* Whether the kernel can run such heads on the device. */
bool attention_supports(const struct caps *caps, int64_t keys, int64_t key_size,
                        int64_t value_size);

/* Whether two products and a softmax are to be preferred. */
bool attention_is_better_apart(const struct caps *caps, const struct shape *scores,
                               int64_t key_size, int64_t value_size);

/* The rest is shared by attention.c, which launches, and attention_tiles.c, which chooses. */

enum attention_algorithm {
    ATTENTION_TILED,
    ATTENTION_MATRIX,
    ATTENTION_STAGED, /* matrix units too, where the other lacks registers or a known layout */
    ATTENTION_ROWS,   /* a workgroup for each query */
};

struct attention_extent {
    uint64_t batches, queries, keys, key_size, value_size;
};

struct attention_extent attention_extent(const struct problem *problem);
void attention_offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                     struct variants *variants);
/* attention_rows.c */
void attention_offer_rows(const struct attention_extent *extent, const struct caps *caps,
                          enum effort effort, struct variants *variants);
/* The workgroups that may share the keys of one query. */
uint32_t attention_row_splits(const struct attention_extent *extent, const struct variant *variant,
                              const struct caps *caps);

uint64_t attention_group_count(const struct attention_extent *extent,
                               const struct variant *variant);
uint64_t attention_loop_turns(const struct attention_extent *extent, const struct variant *variant);
