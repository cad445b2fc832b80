#ifndef SHADERS_ATTENTION_PARAMETERS_H
#define SHADERS_ATTENTION_PARAMETERS_H

#include "shaders/include/abi.h"

/* out = softmax(scale * queries x keys' + mask) x values, for each batch.
 *
 * The frame is the output's. Slots 1 and up hold the queries, keys, values, mask and tails, and
 * their tracks lead to the start of a batch. Pitches count the vectors that the shader loads: four
 * elements without matrix units, and eight with. The mask's strides count elements. */
struct attention_parameters {
    uint queries, keys;
    uint scale; /* the bits of a positive float */
    uint query_pitch, key_pitch, value_pitch;
    uint mask_query_stride, mask_key_stride;
    uint tail_stride, window;
    uint splits;          /* workgroups that may share one query's keys */
    uint newest_pitch;    /* of a step: in elements, from its key to its value */
    uint batches_abreast; /* whose tiles start in turns; it divides all batches */
};

/* Of a kernel that splits. */
#define ATTENTION_SCRATCH_SLOT 6
#define ATTENTION_COUNTERS_SLOT 7
/* So many tiles are done sooner than a partial result is handed over. */
#define ATTENTION_UNSPLIT_TILES 3

/* Kernel constants. */
#define ATTENTION_KEY_SIZE 0
#define ATTENTION_VALUE_SIZE 1
#define ATTENTION_MASK 2
#define ATTENTION_REPLACES 3
#define ATTENTION_GUARDED 4
#define ATTENTION_KNOBS 5 /* the variant's knobs, from here on */
#define ATTENTION_SUBGROUP 11
#define ATTENTION_FRAGMENT_ROWS 12
#define ATTENTION_FRAGMENT_COLUMNS 13
#define ATTENTION_FRAGMENT_DEPTH 14
#define ATTENTION_LOCKSTEP 15
#define ATTENTION_BOUNDED 16
#define ATTENTION_ADDS_KEY_MASK 17 /* which follows the first query's row of the mask */
#define ATTENTION_ROTATED_PAIRS 18 /* 0 unless it is a step */
#define ATTENTION_NEWEST_WITH_QUERIES 19

#define MASK_NONE 0
#define MASK_KEYS 1 /* the same for every query */
#define MASK_FULL 2

/* Knobs. A part is the share of a subgroup with matrix units, and of a thread without. */
#define ATTENTION_TILE_QUERIES 0
#define ATTENTION_TILE_KEYS 1
#define ATTENTION_PART_QUERIES 2
#define ATTENTION_PART_KEYS 3
#define ATTENTION_STAGES 4 /* tiles in shared memory: with two, a step needs one barrier */
#define ATTENTION_RELAYS 5 /* weights go through shared memory even where they need not */
#define ATTENTION_KNOB_COUNT 6

#endif
