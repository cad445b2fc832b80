/* The parts of attention that its several operators share. A tensor "by heads" is
 * [batch, heads, sequence, width]. */
#pragma once

#include "ops/core/op.h"

/* By heads, from that or from [batch, sequence, heads * width]. The attribute counts the heads. */
struct value *split_heads(struct builder *b, struct value *x, const char *heads_attribute);
/* Undoes split_heads() for a tensor that had `rank`. */
struct value *join_heads(struct builder *b, struct value *x, int rank);

/* The two members of each pair lie along `axis`, so that swapping them is a view. */
struct value *rotate_pairs(struct builder *b, struct value *members, struct value *cosines,
                           struct value *sines, int axis);
/* Rotates the first elements of each head in pairs, which are neighbours or half that part apart.
 * The angles broadcast to [batch, sequence, pairs]. */
struct value *rotate_heads(struct builder *b, struct value *x, struct value *cosines,
                           struct value *sines, bool interleaved);

/* Checks the three against each other, and returns [batch, heads, queries, keys]. */
struct shape shape_of_scores(struct builder *b, const struct value *query, const struct value *key,
                             const struct value *value);
/* The products of queries and keys. Where several heads share their keys, the axis of the heads is
 * split in two; like_scores() gives that shape to what broadcasts to shape_of_scores(). */
struct value *head_scores(struct builder *b, struct value *query, struct value *key);
struct value *like_scores(struct builder *b, struct value *x, struct shape shape,
                          const struct value *scores);
/* By heads. `weights` is shaped like head_scores(). */
struct value *weigh_values(struct builder *b, struct value *weights, struct value *value);

/* Attention in the order of ONNX Runtime's operators: scale, cap, bias, hide, softmax. It becomes
 * one dispatch unless it has a cap or sinks, or its weights are read. */
struct attending {
    struct value *query, *key, *value; /* by heads */
    double scale;                      /* 0 for one over the root of the width */
    double cap;                        /* 0 for none */
    /* Optional. Each broadcasts to [batch, heads, queries, keys]. */
    struct value *bias;
    struct value *visible; /* bool; every query sees some key */
    struct value *sinks;   /* for each head, the score of one more key whose value is zero */
};

struct attended {
    struct value *result;           /* [batch, queries, heads * width] */
    struct value *scores, *weights; /* [batch, heads, queries, keys], around the softmax */
};

struct attended attend(struct builder *b, const struct attending *attending);

/* One token's attention to a cache that does not hold its key and value yet. */
struct attending_step {
    struct value *packed;                /* [batch, 1, query + key + value], not yet rotated */
    struct value *past_key, *past_value; /* by heads, with room for the token */
    struct value *end;                   /* int32 [batch, 1, 1, 1]: one past the token's position */
    struct value *cosines, *sines;       /* [batch or 1, 1, pairs] */
    double scale;                        /* as above */
    int64_t window;                      /* the keys that it sees, or 0 for all */
};

/* [batch, 1, heads * width]. See step_attention_supports(). */
struct value *attend_in_step(struct builder *b, const struct attending_step *step);
