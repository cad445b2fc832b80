/* A plan is everything the GPU needs to run a model on one set of shapes, as plain data. It is
 * immutable once compiled, so any thread may read it. */
#pragma once

#include "base/array.h"
#include "plan/program.h"
#include "plan/sites.h"

/* Every storage starts at a multiple of this, the largest alignment that Vulkan may ask for. */
#define STORAGE_ALIGNMENT 256
/* See caps_arena_buffer_bytes(). */
#define LIMIT_ARENA_BUFFERS 64

enum space {
    SPACE_ARENA,    /* device memory that is lent for the job */
    SPACE_COUNTERS, /* the instance's device memory; zero at first, and kernels leave it zero */
    SPACE_STATUS,   /* the instance's host-visible memory: a `struct status_cell` */
    SPACE_LITERALS, /* the plan's `literals` */
    SPACE_WEIGHT,   /* the plan's weight number `index` */
    SPACE_INPUT,    /* the job's input number `index`, dense */
    SPACE_OUTPUT,   /* the job's output number `index`, dense */
    /* A stream's: the job's tensor number `index`, where the outputs follow the inputs. It is
     * dense, on the device, and has room up to a multiple of STORAGE_ALIGNMENT. */
    SPACE_STATE,
};

/* What one descriptor binds. `bytes` is a multiple of 4, so a job's tensor may need up to 3 bytes
 * of room after its end, which kernels leave unchanged. */
struct storage {
    enum space space;
    uint32_t index;
    uint64_t offset; /* within the space; 0 for weights, inputs and outputs */
    uint64_t bytes;
};

/* The host writes all of it before a job, and reads `fault` after it. */
struct status_cell {
    uint32_t fault;
    uint32_t seed;  /* a fresh one */
    uint64_t place; /* in the sequence of an operator that has a seed of its own */
};

/* One build of a .comp file. */
struct spirv {
    uint32_t needs; /* enum feature */
    const uint32_t *words;
    size_t bytes;
};

struct shader {
    const char *name;
    uint64_t hash; /* of all its builds */
    size_t build_count;
    const struct spirv *builds;
    bool bakes; /* it can take its parameters as constants */
};

/* All that tells one pipeline from another. Specialisation constant i is `constants[i]`; the first
 * three are the workgroup size. A build with subgroup operations runs in full subgroups of the
 * device's `subgroup_size` when its workgroup's width is a multiple of that. */
struct pipeline_key {
    const struct spirv *spirv;
    uint32_t constant_count;
    const uint32_t *constants;
    uint32_t subgroup; /* as in a variant */
    bool in_parts;     /* it can start from a later workgroup; false in a plan, and not hashed */
};

struct kernel;
struct packing;

/* One launch of a kernel family, before the choice of how to run it. */
struct problem {
    const struct kernel *kernel;
    const void *attributes;
    uint32_t attribute_bytes, input_count;
    const struct view *inputs;
    struct view output;
    struct program program;
    const struct loader *loader; /* or NULL */
    /* A matmul has twice its output's columns. The sums of the second half are the program's first
     * operand, whose view has no storage. */
    bool paired;
    bool blocked; /* a matmul's weights lie in blocks, within the dense view that it has of them */
    bool narrows; /* its results may not fit in the output's halves, and could be kept wide */
    bool wide_sums;   /* no part of a sum may be a half */
    bool has_weights; /* input 1 lies in SPACE_WEIGHT, so a variant may have it packed */
};

enum {
    VARIANT_KNOBS = 8
};

/* One way to run a problem. Compared with memcmp, and stored by the tuner. */
struct variant {
    uint32_t algorithm; /* the family's own numbering */
    uint32_t workgroup[3];
    uint32_t knobs[VARIANT_KNOBS]; /* the algorithm's tile sizes, splits and the like */
    uint32_t baked; /* 1: sizes and strides are compiled in, so the pipeline serves one shape */
    /* For a shader without subgroup operations: the size to run it at, or 0 to let the driver
     * choose. */
    uint32_t subgroup;
};

/* "algorithm 1, 128 threads, knobs 64 64 32, baked", valid to the end of the enclosing block. */
#define VARIANT_TEXT(variant) variant_format(variant, (char[VARIANT_TEXT_MAX]){0})
enum {
    VARIANT_TEXT_MAX = 192
};
const char *variant_format(const struct variant *variant, char text[VARIANT_TEXT_MAX]);

/* The weights in a slot as an RGBA image, which the shader gets at SET_OF_TEXTURE. Sizes count
 * texels of four elements. Compared with memcmp. */
struct weight_image {
    uint32_t slot, dtype;
    uint32_t width, height; /* 0: there is none */
    uint32_t offset, pitch;
};

/* Dispatches of the body, from `first` to before `end`, that a job goes through `turns` times. The
 * first waits for a barrier. Repeats do not overlap. See plan/cursor.h. */
struct repeat {
    uint32_t first, end, turns;
};

/* All pipelines share one layout: bindings 0 to SLOTS - 1 are storage buffers, and binding SLOTS is
 * a uniform buffer, PARAMETER_BLOCK_BYTES long, at `parameters` in the plan's literals. */
struct dispatch {
    struct pipeline_key pipeline;
    uint32_t groups[3];
    uint32_t runs;               /* if not 0: see `runs` in kernels/launch.h */
    const struct repeat *repeat; /* that it is in, or NULL */
    storage_id slots[SLOTS];     /* NO_STORAGE: never accessed, so any buffer will do */
    uint32_t written_slots;      /* bit mask */
    struct weight_image image;
    const struct packing *packing; /* of input 1 in its slot; the problem has the plain view */
    uint32_t texels;               /* how many of slot 1 are bound at TEXELS_BINDING too */
    uint32_t paths;                /* those that it takes beside its build's: see fast_paths.h */
    uint64_t parameters;
    uint32_t parameter_words;
    bool barrier;                      /* everything before must finish first */
    storage_id status;                 /* its cell, or NO_STORAGE */
    const char *fault;                 /* what a fault in the cell means */
    uint32_t range_checks;             /* CHECK_ bits: when it leaves a mark */
    site_id result_site, operand_site; /* what to keep wide then */

    const struct shader *shader;
    struct problem problem;
    struct variant variant;
    bool tuned;      /* the variant was measured on this very problem */
    bool widened;    /* it reads or stores floats where halves did not fit */
    uint32_t spills; /* what was known of its pipeline when the plan was made */
    uint32_t global_size[3];
    double flops, bytes; /* the least work and memory traffic of one launch */
    uint64_t loop_turns; /* the most that one thread makes */
    const char *label;   /* the model's nodes that it computes; users' text */
};

/* A variant that was measured stays as it is. */
static inline bool dispatch_may_bake(const struct dispatch *dispatch) {
    return dispatch->shader->bakes && !dispatch->variant.baked && !dispatch->tuned;
}

/* Constant data in the type and packing that a kernel wants. Within a model, equal keys mean equal
 * bytes, so plans share their weights. */
struct weight {
    uint64_t key[2];
    uint64_t bytes;
};

struct port {
    enum dtype dtype;
    struct shape shape;
    bool is_state; /* see SPACE_STATE */
    bool in_place; /* an output that is written over the state that it succeeds */
};

static inline uint64_t plan_port_bytes(const struct port *port) {
    return (uint64_t)shape_count(&port->shape) * dtype_size(port->dtype);
}

/* What the port's buffer must hold. */
static inline uint64_t plan_port_room(const struct port *port) {
    return round_up(plan_port_bytes(port), port->is_state ? STORAGE_ALIGNMENT : 1);
}

struct plan {
    struct arena *memory; /* holds the plan and what it points to */

    ARRAY(struct port) inputs, outputs;
    ARRAY(struct storage) storages;
    ARRAY(struct weight) weights;
    ARRAY(uint8_t) literals; /* parameter blocks and small constants; on the heap */

    /* The first `head_count` may use the job's inputs and state, and the last `tail_count` its
     * outputs too. The body between them touches none of these. */
    ARRAY(struct dispatch) dispatches; /* on the heap */
    size_t head_count, tail_count;
    bool has_chunks; /* so its head holds arithmetic, beside the transfers */
    uint64_t turns;  /* of all its repeats */

    uint64_t arena_bytes, counter_bytes, status_bytes;
    uint64_t peak_live_bytes;  /* the least that `arena_bytes` could be */
    uint64_t own_weight_bytes; /* of those that follow from its sizes, such as masks */

    bool checks_range;  /* some dispatch does */
    uint32_t mark_rows; /* the mark of dispatch i is number i / mark_rows of row i % mark_rows */
};

/* The outputs follow the inputs. NULL past them. */
static inline struct port *plan_port(const struct plan *plan, size_t index) {
    if (index < plan->inputs.count)
        return &plan->inputs.items[index];
    index -= plan->inputs.count;
    return index < plan->outputs.count ? &plan->outputs.items[index] : NULL;
}

static inline bool storage_is_of_job(const struct storage *storage) {
    return storage->space == SPACE_INPUT || storage->space == SPACE_OUTPUT ||
           storage->space == SPACE_STATE;
}

/* An empty plan, or NULL. */
struct plan *plan_new(void);
void plan_free(struct plan *plan);
DEFINE_AUTO(plan)

/* Gives a plan without dispatches or literals the room for that many, with their parameters. */
int plan_reserve(struct plan *plan, size_t dispatches, struct error *err);
/* Counters and status cells get their offsets here; storages in the arena are placed later. */
int plan_add_storage(struct plan *plan, enum space space, uint32_t index, uint64_t bytes,
                     storage_id *ret, struct error *err);
/* Appends to the literals, aligned for a descriptor. */
int plan_add_literal(struct plan *plan, const void *data, size_t bytes, uint64_t *ret_offset,
                     struct error *err);

/* Once the dispatches are in order: tells each which mark is its own. */
void plan_number_marks(struct plan *plan);

size_t plan_barrier_count(const struct plan *plan);
