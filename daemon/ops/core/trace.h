/* Lowers a graph's nodes in order, until one needs data that only the GPU has. */
#pragma once

#include "ops/core/op.h"

enum {
    DECIDING_INPUTS_MAX = 32
};

enum trace_stop {
    TRACE_FINISHED,
    TRACE_READBACK,
    TRACE_CONTROL
};

struct trace {
    const struct model *model;
    struct value **symbols; /* by symbol_id; NULL until defined, or for a constant until used */

    /* For the first node: the elements that it asked for in earlier segments, in order. */
    struct value *const *fetched;
    size_t fetched_count;

    bool is_step;     /* of a decoder: see compiler/decoder.h */
    size_t next_node; /* where to start, and afterwards where it stopped */
    ARRAY(struct value *) readbacks;

    /* The node being lowered, and the way out of it. */
    const struct op *op;
    struct value *unfetched[DECIDING_INPUTS_MAX]; /* its inputs, before literals replaced them */
    int depth;
    size_t nodes_lowered;
    uint32_t turns;     /* of the loops that were unrolled so far; a repeat counts as one */
    struct value *turn; /* of the repeat that is being lowered, or NULL */
    uint64_t launches;  /* a generous guess at those of the repeats and recurrent layers so far */
    bool upsampled;     /* by some node so far */
    jmp_buf stop;
};

/* `b->trace` is set, with the symbols that the nodes from `next_node` on read. */
enum trace_stop trace_graph(struct builder *b, const struct graph *graph);

struct value *symbol_value(struct builder *b, symbol_id symbol);
