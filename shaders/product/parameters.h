#ifndef SHADERS_PRODUCT_PARAMETERS_H
#define SHADERS_PRODUCT_PARAMETERS_H

#include "shaders/include/convolution.h"

/* For each batch, out[row][column] = the sum over k of left[row][k] * right[column][k].
 *
 * A convolution's rows are its output pixels, its batches are its groups, and k runs over the
 * window's taps and within each over `padded_channels`. A matrix is a picture with one tap. Offsets
 * and pitches count chunks of CHUNK elements. */
struct product_parameters {
    picture_parameters left;
    uint rows, columns, depth, splits;
    uint channels, padded_channels, right_offset, right_pitch;
    uint fill, split_steps, per_channels, per_window_width; /* fill is the bits of a float */
    uint per_out_width, per_out_height, per_column_tiles, per_splits; /* reciprocals */
    uvec4 batch_dims, left_batch_pitches, right_batch_pitches;        /* inner to outer */
};

#define PRODUCT_BATCH_AXES 4

/* Blocks of weights follow one another along k. One is what 32 threads stream with a load each. */
#define BLOCK_COLUMNS 8
#define BLOCK_DEPTH 32

/* Kernel constants that all the product's shaders have. */
#define PRODUCT_CHUNK 0
#define PRODUCT_WINDOWED 1 /* rows are pixels; else they lie `pixel_pitch` apart */
#define PRODUCT_EDGES 2
#define PRODUCT_RAGGED_CHANNELS 3
#define PRODUCT_SPLIT 4
#define PRODUCT_BATCHED 16
#define PRODUCT_RIGHT_FORMAT 22
#define PRODUCT_KNOBS 5 /* the variant's knobs, from here on */

/* The right operand's format. All but the first three are for unpacking.glsl. */
#define RIGHT_BLOCKED 1u  /* it lies in blocks */
#define RIGHT_PAIRED 2u   /* a result has two sums, whose columns are half of all columns apart */
#define RIGHT_TOUCHED 16u /* it may be asked for as a whole, before the sum */
#define RIGHT_ZERO_POINTS 4u
#define RIGHT_TABLED 8u
#define RIGHT_RESIDUAL_AT 5     /* three bits: the slot of an operand as large as the result */
#define RIGHT_BITS_AT 8         /* a byte: those of a weight, or 0 for floats */
#define RIGHT_BLOCK_SHIFT_AT 16 /* the logarithm of the weights that share a scale */

/* Of the shaders that depend on them: a subgroup's size, and a fragment's three. */
#define PRODUCT_SUBGROUP 12
#define PRODUCT_FRAGMENT 13

/* Of few_rows.glsl. */
#define FEW_ROWS_LOADED 4 /* weights in a load; it never splits */
#define FEW_ROWS_RUN 8    /* not a constant: threads side by side along k */

/* Of product_winograd.comp: the outputs of one transform. */
#define PRODUCT_STRIP 12

/* Those of the left operand's loader. */
#define PRODUCT_NORM_KIND 17    /* NORMALISE_STANDARD, NORMALISE_RMS, or 0 for none */
#define PRODUCT_NORM_EPSILON 18 /* the bits of a float */

/* What normalising.glsl can do. */
#define NORM_ROW_VECTORS_MAX 32
#define NORM_LOADS_MAX 6

/* Those of streaming.glsl, from the layout of the right operand's fragments. The grid has a byte
 * each for column_lanes, column_run and row_run, and is 0 not to stream. */
#define PRODUCT_RIGHT_GRID 20
#define PRODUCT_RIGHT_ORDER 21

/* The terms that product_packed.comp adds as halves, in two lanes. A run's rounding errors are
 * about twice those of its operands, and grow with the root of this. */
#define PACKED_RUN 32

/* Knobs. */
#define KNOB_TILE_ROWS 0
#define KNOB_TILE_COLUMNS 1
#define KNOB_TILE_DEPTH 2
#define KNOB_STAGES 3    /* tiles in shared memory: with two, a step needs one barrier */
#define KNOB_PART_ROWS 4 /* of a subgroup with matrix units, of a thread without */
#define KNOB_PART_COLUMNS 5
#define KNOB_PREFETCH 6 /* tiles on their way in registers */
#define KNOB_SPLITS 7   /* workgroups that share one tile's sum; not a constant */

#define PRODUCT_PARTIALS_SLOT 3
#define PRODUCT_COUNTERS_SLOT 4

#endif
