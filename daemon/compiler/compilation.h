/* The state of one compilation, and its stages after the passes. Each stage is one file, and fails
 * through the builder. */
#pragma once

#include "compiler/compiler.h"
#include "kernels/loaders.h"
#include "ops/core/builder.h"

/* A group that a kernel computes as it loads input 0. */
struct absorbed_group {
    struct loader loader;
    struct view source; /* in the operand's shape */
    struct value *operands[LOADER_OPERANDS];
    bool has_lists; /* of channels, as those */
};

/* What one dispatch computes: a kernel, the elementwise values after it, or both. */
struct group {
    struct value *anchor; /* the kernel, or NULL */
    struct value *root;   /* the one value that is stored */
    uint32_t step_count;
    struct value *steps[PROGRAM_STEPS]; /* inputs before their users */
    /* What the kernel hands to the steps, if not its own value: a paired product's two halves, or
     * what an append computes its rows from. */
    struct value *seed, *partner;
    const struct absorbed_group *absorbed; /* or NULL */
    uint32_t absorbed_uses;                /* of the root, by kernels that no longer read it */
};

/* An order of axes in memory, outer to inner. */
struct arrangement {
    bool chosen;
    bool aligned; /* the innermost axis is padded so that its runs are aligned */
    int8_t order[LIMIT_RANK];
};

struct copy;

/* What the stages know of a value. */
struct placement {
    struct group *group;
    enum dtype stored;
    bool exact;                 /* computed in its own type whatever the precision */
    bool misfits;               /* in a half, as a job has found */
    bool reads_misfits;         /* a kernel: so does something that it reads, or a weight */
    bool reads_wide;            /* a kernel: its operands are not narrowed, for whatever reason */
    struct arrangement natural; /* what its sources make cheapest */
    struct arrangement wish;    /* what a kernel that reads it needs */
    bool has_view;
    struct view view;
    const struct view *blocks;  /* of a matmul's weights, or NULL */
    struct repeat *repeat;      /* of the state that counts its turns */
    const struct view *results; /* of a repeat, by its inputs */
    struct copy *copies;        /* of it, in other layouts and types */
    const struct view *state;   /* where a stream will keep it, or NULL */
};

/* The kernel that has a tensor narrowed. */
struct narrow_reader {
    site_id site;
    bool adds_activation; /* to its result, beside which tiny weights would be lost in any case */
};

/* How a weight is made. */
struct recipe {
    const struct value *value;
    struct view view;
    struct narrow_reader reader;
    bool misfits; /* known once it is written */
    /* With a packing, the weight is that of `operand`, which is a view of the above. */
    const struct packing *packing;
    struct view operand;
};

/* A storage that is a part of another. */
struct window_place {
    storage_id window, whole;
    uint64_t start;
};

/* The dispatches that one problem was split into. */
struct split {
    size_t first, end;
};

struct remembered_choice;

struct compilation {
    struct builder builder;
    struct compile_options options;
    struct value_graph graph;
    struct placement *placements; /* by the values' index */
    struct plan *plan;
    struct step_trace *step;           /* NULL unless it is a decoder's step */
    const struct view **state_outputs; /* by port; NULL for one that goes to no stream */
    ARRAY(struct recipe) recipes;      /* one for each of the plan's weights */
    uint32_t chunked_input;            /* one more than the port, or 0; see overlap.c */
    ARRAY(site_id) literal_misfits;
    ARRAY(struct window_place) windows;
    ARRAY(struct split) splits;
    struct remembered_choice *choices;
    /* In a trial: a dispatch is refused, and the builder has the error. Emitting goes on. */
    void (*note_refusal)(struct compilation *c);
};

static inline struct placement *placement_of(const struct compilation *c,
                                             const struct value *value) {
    return &c->placements[value->index];
}

/* Whether the value gets memory of its own that dispatches write. */
static inline bool is_stored(const struct compilation *c, const struct value *value) {
    const struct group *group = placement_of(c, value)->group;

    return group ? group->root == value : value->kind == VALUE_CONCAT && !value->folded;
}

static inline bool lies_in(const struct compilation *c, const struct view *view, enum space space) {
    return view->storage != NO_STORAGE && c->plan->storages.items[view->storage].space == space;
}

static inline bool moves_in_chunks(const struct compilation *c, storage_id id) {
    const struct storage *storage = &c->plan->storages.items[id];

    return storage->space == SPACE_INPUT && c->chunked_input == storage->index + 1;
}

/* As compile(), but it stops at the sorted graph of primitives. */
int trace_only(const struct segment_request *request, const struct compile_options *options,
               struct segment **ret, struct error *err);

/* Has the plan's allocations fail through the builder. */
void guard_plan_memory(struct compilation *c);
/* These add an input of the plan, unless the tensor has data, and an output. */
struct value *enter_segment(struct compilation *c, const struct segment_tensor *tensor);
void leave_segment(struct compilation *c, struct value *value);
/* The passes, and the stages up to emit_dispatches(). */
void make_dispatches(struct compilation *c, const struct segment_request *request,
                     enum segment_end end);

/* Lowers the whole graph as a decoder's step, and returns its outputs. */
struct value **trace_step(struct compilation *c, const struct segment_request *request);
void attend_to_caches(struct compilation *c);
void overlap_upload(struct compilation *c);
void form_groups(struct compilation *c);
void mark_exact_values(struct compilation *c, const struct segment_request *request,
                       enum segment_end end);
void choose_types(struct compilation *c);
void place_state(struct compilation *c, const struct segment_request *request,
                 enum segment_end end);
void choose_layouts(struct compilation *c);
void pair_products(struct compilation *c);
void choose_loaders(struct compilation *c);
/* An append that computes its rows sees its tensors' last axis split as the steps do. */
void split_for_append(const struct group *group, struct view *output, struct view *inputs);
void emit_dispatches(struct compilation *c);
void pack_weights(struct compilation *c);
/* Orders the dispatches, sets their barriers, and returns each one's level: the number of barriers
 * before it. */
uint32_t *sort_into_levels(struct compilation *c);
void place_arena(struct compilation *c, const uint32_t *levels);

/* pairs.c */

/* False unless it is a product with constant weights, in one group, that will not be split. */
bool outline_product(const struct compilation *c, const struct value *product,
                     struct product_outline *ret);

/* choose.c */

/* kernel_choose(), asked once for problems that differ only in their storages. */
enum match choose_variant(struct compilation *c, const struct problem *problem,
                          struct variant *ret);

/* windows.c */

struct problems {
    struct problem *items;
    size_t count, capacity;
};
/* Parts of the problem that fit the device's buffer range. None if it fits as it is, or cannot be
 * split. `anchor` is its kernel's value, or NULL. */
struct problems split_problem(struct compilation *c, const struct problem *problem,
                              const struct value *anchor);
/* Dispatches are ordered, and the arena is placed, by whole storages. These come before and after.
 */
void bind_wholes(struct compilation *c);
void bind_windows(struct compilation *c);

/* program.c */

/* The distinct values that a group's steps read from outside it. */
struct group_sources {
    uint32_t operand_count, immediate_count;
    struct value *operands[3 * PROGRAM_STEPS], *immediates[3 * PROGRAM_STEPS];
};
void find_sources(const struct group *group, struct group_sources *ret);
/* Whether nothing but the group's steps reads the value. */
bool is_used_only_within(const struct group *group, const struct value *value);
/* Whether a step reads or makes 64 bits, which a kernel that works on several lanes cannot. */
bool has_wide_steps(const struct group *group);
/* All but the operands' views. */
struct program encode_program(const struct group *group, const struct group_sources *sources);

/* types.c */

site_id site_of(const struct node *node, enum site_kind kind);
/* The type that a kernel must read an input in, or DTYPE_NONE when any will do. */
enum dtype required_type(const struct compilation *c, const struct value *kernel, uint32_t input);
bool reads_halves(const struct compilation *c, const struct value *kernel, uint32_t input);

/* layout.c */

/* Not `chosen` for the layouts that ask nothing. */
struct arrangement arrangement_for(enum layout layout, int rank);
/* Row-major when nothing was chosen. The view has no storage yet. */
struct view arrange(struct compilation *c, const struct shape *shape, enum dtype dtype,
                    struct arrangement arrangement);
/* What a storage needs to hold the view: whole 16-byte vectors. */
uint64_t storage_bytes(const struct view *view);
storage_id add_storage(struct compilation *c, enum space space, uint32_t index, uint64_t bytes);
struct view arena_view(struct compilation *c, const struct shape *shape, enum dtype dtype,
                       struct arrangement arrangement);
struct view output_view(struct compilation *c, size_t port, const struct value *value);

/* weights.c */

/* Stores a folded value as a weight, or among the plan's literals when it is small. */
struct view store_constant(struct compilation *c, const struct value *value, enum dtype dtype,
                           struct arrangement arrangement, struct narrow_reader reader);
/* Stores a matmul's weights in blocks, if that suits the device, and gives the view of them for
 * a problem that is `blocked`. */
bool store_in_blocks(struct compilation *c, const struct value *product,
                     struct narrow_reader reader, struct view *ret);
