/* A kernel family: the shaders that solve one kind of problem, and the ways to run them. */
#pragma once

#include "plan/caps.h"
#include "plan/choices.h"

enum {
    KERNEL_INPUTS = 6,
    KERNEL_SHADERS = 10,
    VARIANTS_MAX = 512
};

struct variants {
    size_t count;
    struct variant items[VARIANTS_MAX];
};

/* How a kernel needs a tensor to lie; the compiler copies an input that does not. Runs start at a
 * multiple of 4 elements, and reading up to the next multiple of 4 past a run's end is safe, though
 * what is there may be anything. For an output, CHANNELS and ROWS are wishes, not promises. */
enum layout {
    LAYOUT_ANY,
    LAYOUT_LIKE_OUTPUT, /* an input of the output's rank, best read in the order that is written */
    LAYOUT_CHANNELS,    /* axis 1 contiguous, in aligned runs */
    LAYOUT_ROWS,        /* the last axis contiguous, in aligned runs */
    LAYOUT_DENSE,       /* row-major from offset 0 */
};

/* How a kernel treats fp32 tensors when the precision asked for is fp16. */
enum narrowing {
    NARROW_NEVER, /* an input that must stay wide (coordinates, scores to rank); a wide result */
    NARROW_LIKE_INPUT, /* an input that may be either; a result of the range of input 0 */
    NARROW_ALWAYS,     /* an operand of the matrix units; a result that is an activation */
};

/* A tensor in host memory. */
struct host_tensor {
    struct view view;
    void *data;
};

struct launch;

struct kernel {
    const char *name;
    const struct shader *shaders[KERNEL_SHADERS];

    /* How many operands its elementwise program may have; 0 when it runs no program. The program
     * has 64-bit steps only when the kernel's own result has 64 bits. */
    uint32_t program_operands;
    enum layout input_layouts[KERNEL_INPUTS], output_layout;
    enum narrowing input_narrowing[KERNEL_INPUTS], output_narrowing;
    /* Its rows do, so tiny results are no sign that halves lose the tensor. */
    bool sums_to_one;
    /* The output starts as a copy of input 0, which is not bound, and is updated in place. */
    bool updates_input;
    /* Neighbouring threads write neighbouring elements, so it crosses the bus as fast as a copy. */
    bool writes_in_order;
    /* Its inputs' layouts are wishes too: it can read any, though slowly. */
    bool reads_strided;
    /* Other variants win when input 1 is a weight that is not in the cache. */
    bool waits_for_weights;
    /* A bit for each input of which a thread reads one element, shared with its neighbours. */
    uint32_t index_inputs;
    /* A bit for each algorithm that samples input 1 as an image. Where that input is no weight, the
     * default runs instead. */
    uint32_t sampling_algorithms;
    /* A bit for each matrix that results go through again and again. The tuner keeps its made-up
     * elements small, or the least difference in rounding would grow without end. */
    uint32_t feedback_inputs;
    /* Two launches on equal inputs may differ, so they are never merged. */
    bool random;
    /* What it means when the shader calls fault(), if it ever does. */
    const char *fault;

    /* Optional: the extent, the sizes that matter beside it, and the operations needed. The default
     * is the output's elements, no detail and one operation each. */
    void (*describe)(const struct problem *problem, struct tuning_key *key, double *flops);
    /* Optional: adds the variants that fit the device, the default first. With EFFORT_OFF the
     * default is enough. Each effort offers all that a lower one does. The default is one variant
     * per workgroup size. It should leave out what needs more than `caps->registers`. */
    void (*offer)(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants);
    /* Optional: whether a variant that was stored can run the problem, for a family that offers
     * too many to list them each time. */
    bool (*accepts)(const struct problem *problem, const struct caps *caps,
                    const struct variant *variant);
    /* Fills in the launch: see kernels/launch.h. */
    int (*prepare)(struct launch *launch, struct error *err);
    /* Optional: computes the same on the host, for inputs that are all constant. The inputs may
     * have any strides; the output is dense. */
    int (*fold)(const void *attributes, const struct host_tensor *inputs,
                const struct host_tensor *output, struct error *err);
};

void kernel_tuning_key(const struct problem *problem, struct tuning_key *ret);

/* Every way to run the problem that is worth measuring at this effort, the default first. */
void kernel_variants(const struct problem *problem, const struct caps *caps, enum effort effort,
                     struct variants *ret);

/* The tuned variant if `choices` has one that is valid here, else the default. */
enum match kernel_choose(const struct problem *problem, const struct caps *caps,
                         const struct choices *choices, struct variant *ret);

/* Makes the dispatch for an offered variant, adding to `plan` its parameters and the scratch,
 * counters and status cell that it needs. The problem's views name the plan's storages; what it
 * points to must outlive the plan. The caller orders the dispatch and places the arena. An unbaked
 * variant that is known to spill is replaced: see step_down.h. */
int kernel_dispatch(struct plan *plan, const struct problem *problem, const struct variant *variant,
                    const struct caps *caps, struct dispatch *ret, struct error *err);

/* Compiles a new dispatch's parameters into its pipeline, unless that is known to spill more. */
int kernel_bake(struct plan *plan, const struct caps *caps, struct dispatch *dispatch,
                struct error *err);
