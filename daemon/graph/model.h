/* A model as its file describes it: operators on named tensors, whose sizes may be symbolic. It is
 * immutable once imported, so any thread may read it. All names are users' text.
 *
 * Every symbol is a tensor. A sequence is two, which follow one another in every list: the elements
 * of all its tensors in one row, and an int32 table with LIMIT_RANK sizes for each of them, which
 * ends in -1s. An optional is its content, or else a tensor of SHAPE_ABSENT. */
#pragma once

#include "base/array.h"
#include "base/shape.h"

/* An index into the model's symbols. Subgraphs and inlined functions share the one numbering, and
 * each symbol is defined once. */
typedef uint32_t symbol_id;
#define NO_SYMBOL UINT32_MAX /* an optional input or output that is left out */

/* A tensor from the file: dense, little-endian, and past shape_check() unless its type is not
 * supported, in which case it has no bytes. */
struct constant {
    uint32_t id; /* unique in the model, and the same at every import of the same file */
    enum dtype dtype;
    struct shape shape;
    const void
        *data; /* in memory and aligned, or NULL: at `offset` of `fd`, which the model owns */
    int fd;
    uint64_t offset;
    /* DTYPE_NONE, or the file's own type, whose carrier is `dtype`. Reading unpacks it. */
    enum dtype small_type;
};

/* What the file says of a graph's input or output. */
struct declaration {
    const char *unsupported; /* the name of such a type, as "map"; or NULL */
    enum dtype dtype;        /* DTYPE_NONE when not declared */
    bool has_shape;
    struct shape shape;                /* -1 for a size that is not fixed */
    const char *dim_names[LIMIT_RANK]; /* of symbolic sizes; else NULL */
    bool may_be_absent;                /* it is an optional */
    const struct declaration *element; /* of a sequence: what the file says of each tensor */
};

struct symbol {
    const char *name;
    const struct constant *constant;       /* initializers and Constant nodes */
    const struct declaration *declaration; /* inputs and outputs of graphs */
    /* The last node of the defining graph that reads or captures it: the count of its nodes for an
     * output of that graph, -1 when it is never read. */
    int64_t last_use;
    const struct declaration *hint; /* from `value_info`, which may be wrong; or NULL */
    symbol_id shapes;               /* of a sequence: its table, which is never symbol 0 */
    bool is_shapes;
};

static inline bool symbol_is_sequence(const struct symbol *symbol) {
    return symbol->shapes != 0;
}

/* The best that the file says of it, or NULL. */
static inline const struct declaration *symbol_type(const struct symbol *symbol) {
    bool is_declared = symbol->declaration && symbol->declaration->has_shape;

    return is_declared || !symbol->hint ? symbol->declaration : symbol->hint;
}

enum attribute_type {
    ATTRIBUTE_OTHER,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_INT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_TYPE,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_INTS,
    ATTRIBUTE_STRINGS,
};

struct attribute {
    const char *name;
    enum attribute_type type;
    size_t count; /* 1 for the types that are not lists */
    union {
        const float *floats;
        const int64_t *ints;
        const char *const *strings;
        const struct constant *tensor;
        const struct graph *graph;
        const struct declaration *declaration;
    };
};

struct op;

struct node {
    const char *name; /* its first output's when the file gives none */
    const char *op_type;
    const char *domain;  /* "" for the default domain */
    int opset;           /* the imported version of its domain */
    const struct op *op; /* op_named(), noted by the import to spare every plan the search */
    size_t input_count, output_count, attribute_count, capture_count;
    const symbol_id *inputs, *outputs;
    const struct attribute *attributes;
    const symbol_id *captures; /* what its subgraphs read from outside them, constants aside */
    /* In the file's graph: its own, or that of the outermost call that it was inlined from. */
    uint32_t position;
};

/* Nodes are in an order in which they can run. Constant nodes have become constants, and calls of
 * the model's own functions have been replaced by their bodies. */
struct graph {
    uint32_t id; /* unique in the model */
    size_t node_count, input_count, output_count;
    const struct node *nodes;
    /* The main graph's inputs that have an initializer come last, after `required_input_count`
     * others; a job may leave them out. */
    const symbol_id *inputs, *outputs;
    size_t required_input_count;
};

enum {
    /* A Loop's count and condition; in its body, the turn and the condition. */
    LOOP_LEADING_INPUTS = 2
};

struct metadata {
    const char *key, *value;
};

struct model {
    struct arena *memory; /* holds the model and what it points to */
    const struct graph *graph;
    ARRAY(struct symbol) symbols;
    ARRAY(struct metadata) metadata;
    ARRAY(int) fds;
    const char *name, *producer;
    int opset; /* of the default domain */
};

/* An empty model, or NULL. */
struct model *model_new(size_t memory_limit);
/* Closes its descriptors too. */
void model_free(struct model *model);
DEFINE_AUTO(model)

/* Reads `bytes` of a constant from byte `first` on. Blocks. */
int constant_read(const struct constant *constant, uint64_t first, size_t bytes, void *data,
                  struct error *err);

const struct attribute *node_attribute(const struct node *node, const char *name);
bool node_is(const struct node *node, const char *op_type);
/* `op_types` ends with NULL. */
bool node_is_one_of(const struct node *node, const char *const *op_types);
