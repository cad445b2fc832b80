/* From a model and the shapes of its inputs to a plan. Needs no GPU, and keeps no state: any number
 * of threads may compile one model at once.
 *
 * Most models compile to one segment. Where a shape or a branch depends on data, the segment stops
 * before that node and puts out all that later nodes need; the caller runs it and compiles the
 * next one. Equal requests give equal segments, so they can be cached. */
#pragma once

#include "compiler/decoder.h"
#include "plan/caps.h"
#include "plan/choices.h"

enum precision {
    PRECISION_MODEL,
    PRECISION_FP32,
    PRECISION_FP16
};

/* A tensor that enters or leaves a segment. With `data` (dense, on the host) its elements are known
 * to the compiler, and it is no input or output of the plan. The others are the plan's inputs and
 * outputs, in order. */
struct segment_tensor {
    symbol_id symbol;
    enum dtype dtype;
    struct shape shape;
    const void *data;

    /* Of an input that is a stream's state: one more than the graph's output that succeeds it. */
    uint32_t replaced_by;
};

struct compile_options {
    const struct caps *caps;
    const struct choices *choices; /* NULL: the defaults */
    enum precision precision;
    bool no_fusion;           /* one dispatch a primitive, to check the fusing passes against */
    const struct sites *wide; /* where halves have turned out not to fit; may be NULL */
    const char *print_after;  /* the pass whose graph is logged, "trace" or "all"; or NULL */
    bool bakes;               /* the pipelines need serve no other sizes */
};

int check_pass_name(const char *name, struct error *err);

struct segment_request {
    const struct model *model;
    const struct graph *graph; /* the model's, or the body of a control node */
    size_t first_node;
    /* The graph's inputs and captures at first; later, the previous segment's outputs. */
    size_t input_count;
    const struct segment_tensor *inputs;
    /* The elements of every readback that `first_node` has made so far, in order. */
    size_t fetched_count;
    const struct segment_tensor *fetched;
    /* If not 0: `graph` is a Loop's body that is one segment without repeats, and keeps the shapes
     * of its states. The plan takes up to so many of its turns. In place of the condition it is
     * given an int32, the turns that it may take. It stacks each scan output, and has one more
     * output, an int32: the turns that it has taken. */
    uint32_t turns;
    struct decoder_step step; /* zeroed for an ordinary job */
};

enum segment_end {
    /* The outputs are the graph's, in order, and none has `data`. */
    SEGMENT_FINISHED,
    /* `next_node` needs the elements of the last `readback_count` outputs, whose symbol is
     * NO_SYMBOL, as further fetched. The other outputs are the next segment's inputs. */
    SEGMENT_READBACK,
    /* `next_node` is an If, Loop or Scan that cannot be lowered. The caller runs its subgraphs,
     * and goes on after it with its results added to the outputs. */
    SEGMENT_CONTROL,
};

struct segment {
    struct plan *plan; /* may be taken; the rest is needed until the plan's weights are written */
    enum segment_end end;
    size_t next_node, readback_count;
    size_t output_count;
    const struct segment_tensor *outputs; /* in the plan's memory */
    struct compilation *compilation;
};

/* Blocks, for a time linear in the nodes. Reads no weights but the few that decide shapes. */
int compile(const struct segment_request *request, const struct compile_options *options,
            struct segment **ret, struct error *err);
void segment_free(struct segment *segment);
DEFINE_AUTO(segment)

/* Takes `bytes` of a weight that belong at `offset`. Pieces come in order and cover the weight. */
typedef int weight_sink(void *context, uint64_t offset, const void *data, size_t bytes,
                        struct error *err);

/* Reads, converts and packs the plan's weight number `index`. Blocks. Threads may write different
 * weights of one segment at once. */
int segment_write_weight(const struct segment *segment, size_t index, weight_sink *sink,
                         void *context, struct error *err);

/* The kernels whose constants do not fit in halves, as far as those are written. The plan is of no
 * use then, and must be compiled again with these sites wide. `visit` may be NULL. Returns whether
 * there is any. */
bool segment_list_misfits(const struct segment *segment, site_visitor *visit, void *context);

/* Calls `report` once for each kind of thing in the model that cannot run: operators, their
 * versions and attributes, and types. Returns how many, or a negative number. `caps` may be NULL.
 */
typedef void unsupported_report(void *context, const char *text);
int list_unsupported(const struct model *model, const struct caps *caps, unsupported_report *report,
                     void *context, struct error *err);

enum node_verdict {
    NODE_UNTRIED, /* its operator is known, but the file says too little to lower it */
    NODE_SUPPORTED,
    NODE_UNSUPPORTED,
};

struct node_report {
    const struct node *node;
    /* In a subgraph: the index of the node that has it, else -1; and that node's attribute. */
    int64_t parent;
    const char *attribute;
    enum node_verdict verdict;
    const char *reason; /* NULL if it is supported */
};

struct node_verdicts {
    struct node_report *items;
    size_t count, capacity;
};

/* Tries to compile every node, with the types and shapes that the file gives. Each is followed by
 * those of its subgraphs. The result lies in `memory`. Blocks for as long as a few compilations. */
int judge_nodes(const struct model *model, const struct compile_options *options,
                struct arena *memory, struct node_verdicts *ret, struct error *err);
