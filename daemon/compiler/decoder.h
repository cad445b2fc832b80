/* A model that predicts the next token, and one step of it.
 *
 * A step is compiled with the model's own inputs and outputs, some of which mean something else:
 *
 *     the tokens          int32 [sequences, CONTROL_WORDS + tokens + history + stops]
 *     each past           a cache with room to spare, [sequences, heads, capacity, size]
 *     the encoder's       one row of it from the second step on, with `pads_cross`
 *     masks, positions    empty; the plan makes them from the controls
 *     the logits          int32 [sequences, 1]: the chosen token, or -1 - token if it stops
 *     each present        its cache, updated in place */
#pragma once

#include "graph/model.h"

#define NO_PORT SIZE_MAX
#define LIMIT_DECODER_CACHES 1024

/* How a cache with room to spare is shown to the model. */
enum cache_use {
    CACHE_SHARED, /* as it is: GroupQueryAttention takes its length from the mask */
    CACHE_PADDED, /* as padded on the left, which the mask hides */
    CACHE_STATIC, /* as padded on the right, from the second step on: see static_cache.h */
    CACHE_EXACT,  /* cut to its length, since nothing would hide padding; a plan for each length */
};

enum decoder_input {
    DECODER_TOKENS,
    DECODER_MASK,
    DECODER_POSITIONS,
    DECODER_CACHE_POSITIONS,
    DECODER_HAS_PAST,
    DECODER_ENCODED,
    DECODER_ENCODED_MASK,
    DECODER_INPUTS
};

struct decoder_cache {
    size_t input, output;
    bool is_cross; /* of the encoder's result: the first step computes it */
};

struct decoder {
    enum cache_use use;
    size_t inputs[DECODER_INPUTS]; /* among the model's, or NO_PORT */
    size_t logits;
    ARRAY(struct decoder_cache) caches;

    /* For CACHE_STATIC. */
    const struct graph *branch;
    uint16_t *flows; /* by symbol */
    bool pads_cross; /* its cross caches may have room to spare too, which a mask hides */
};

/* Knows the ports by the names that optimum and onnxruntime-genai give them. */
int decoder_describe(struct arena *memory, const struct model *model, struct decoder *ret,
                     struct error *err);

enum sampler {
    SAMPLER_NONE, /* the request is for no step */
    SAMPLER_GREEDY,
    SAMPLER_FEW, /* among the first SAMPLER_FEW_TOKENS */
    SAMPLER_ANY,
};

enum {
    SAMPLER_FEW_TOKENS = 64,
    /* The sampler's last dispatch has room to test for so many. */
    FEW_STOP_TOKENS = 3,
};

/* What a step's plan is compiled for, beside the shapes. */
struct decoder_step {
    uint32_t sampler;
    uint32_t tokens;  /* of each sequence, padded on the right */
    uint32_t history; /* the tokens that are penalised, with repeats; 0: none */
    uint32_t stops;   /* the stop tokens, padded with -1 */
    uint32_t past;    /* CACHE_EXACT: the tokens in the cache; CACHE_STATIC: 1 if there is any */
};

/* The first words of a sequence's row. From the temperature on they are floats. */
enum control_word {
    CONTROL_PAST,    /* the tokens in the cache; with those of the step, at most its capacity */
    CONTROL_COUNT,   /* of the step's tokens, those that are no padding */
    CONTROL_ENCODED, /* of the rows of a cross cache, likewise */
    CONTROL_TOP_K,
    CONTROL_TEMPERATURE,
    CONTROL_TOP_P,
    CONTROL_PENALTY,
    CONTROL_DRAW, /* uniform, from 0 to below 1 */
    CONTROL_WORDS
};
