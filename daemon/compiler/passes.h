/* Rewrites of the primitive graph, one a file. A pass sees each value that is not folded, inputs
 * first, and returns an equal value to use instead, or NULL. It may trust `use_count` of old values
 * as an upper bound; values made during the pass count zero uses. */
#pragma once

#include "ops/core/builder.h"

/* Beyond this a number is a mask or a scale to pixels, and its results lose too much in a half. */
#define LARGE_NUMBER 1024.0

typedef struct value *rewrite_function(struct builder *b, struct value *value);

rewrite_function fuse_rotary;
rewrite_function raise_curves;
rewrite_function requantise;
rewrite_function fuse_norms;
rewrite_function fuse_attention;
rewrite_function split_rows;
rewrite_function interleave;
rewrite_function compose_views;
rewrite_function split_at_concat;
rewrite_function sink_views;
rewrite_function fold_scale;

/* A pass that looks at several values at once sets their replacements itself, and says whether it
 * set any. */
typedef bool sweep_function(struct builder *b, const struct value_graph *graph);

sweep_function drop_masks;
sweep_function compose_moves;
sweep_function nest_concats;
sweep_function merge_gates;
sweep_function merge_products;

/* Whether it is a matmul, plain or quantised, with one constant matrix for all its rows. */
bool has_shared_weights(const struct value *product);
/* Whether a product of so many columns, on the same left operand, needs no splitting. */
bool has_room_for_columns(const struct builder *b, const struct value *product, int64_t columns);
/* Whether it is a slice: the first half of the last axis, or the second. */
bool is_half_of_columns(const struct value *value);

/* Where an axis of a view lies in its source, whole; or -1. */
int axis_in_source(const struct value *view, int axis);

/* A literal that a pass has worked out from the sizes, so that other plans will not share it. */
struct value *sized_literal(struct builder *b, enum dtype dtype, struct shape shape,
                            const void *data);

/* If `value` is a softmax along its last axis that is spelt out, its input; else NULL. */
struct value *spelt_softmax_input(const struct value *value);

/* Runs every pass in order, and leaves the graph sorted. `print_after` is a compile option. */
void run_passes(struct builder *b, struct value_graph *graph, const char *print_after);

/* print.c. The graph is sorted. */
void print_graph(struct arena *arena, const struct value_graph *graph, const char *pass);
