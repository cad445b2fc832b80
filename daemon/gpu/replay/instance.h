/* The inside of executables and their instances. Only gpu/ includes this. */
#pragma once

#include "gpu/device/submission.h"
#include "gpu/memory/buffer_private.h"
#include "gpu/pipelines/pipeline_registry.h"
#include "gpu/pools/command_pool.h"
#include "gpu/pools/descriptor_pool.h"
#include "gpu/pools/query_pool.h"
#include "gpu/replay/executable.h"
#include "plan/cursor.h"

enum {
    BINDINGS_MAX = 16,
    FILLERS = 64,
    PIECE_DISPATCHES_MAX = 1024,
    SLICE_PIECES_MAX = 32,
    /* One runs and one waits, so the GPU never idles and an urgent job waits for two at most. */
    PIECES_IN_FLIGHT = 2,
};

/* That the split dispatches of one plan have together. Each is a command buffer. */
#define LIMIT_PARTS 16384

/* About what drivers take to record a launch and its barrier. */
#define LAUNCH_BYTES 256

/* Up to this size, copying a tensor costs less than recording commands for its place. */
#define CHEAP_COPY_BYTES (16 * KIB)

/* Of a plan's dispatches. */
struct range {
    size_t first, end;
};

/* The least of a long plan that is submitted at a time. */
struct piece {
    struct cursor first, end;
    /* With several parts, it is that share of one launch's workgroups. */
    uint32_t part, parts;
    double estimate_ns; /* with an uncut head in the first, and an uncut tail in the last */
    double worst_ns;    /* by the cautious estimate */
};

struct gpu_executable {
    struct gpu *gpu;
    atomic_uint references;
    const struct plan *plan;
    pipeline_id *pipelines; /* by dispatch */
    struct gpu_buffer **weights;
    uint64_t estimate_ns, launches;
    struct descriptor_pile texture_sets;
    VkDescriptorSet *images; /* by dispatch; NULL if none has one */

    struct range head, body, tail;
    double limit_ns;  /* of a submission, by the cautious estimate */
    bool is_harmless; /* a whole job stays within that */
    bool has_parts;   /* some dispatch does not, and is split */
    /* What the pieces cover: the body, and the head or the tail if it is long. */
    struct range middle;
    /* A short plan has none: each binding records it whole, since every
     * further command buffer adds to a job's latency. */
    ARRAY(struct piece) pieces;
};

/* How shaders reach one of a job's tensors. */
enum route {
    ROUTE_NONE,      /* it is empty */
    ROUTE_DIRECT,    /* in place */
    ROUTE_STAGED,    /* through mapped memory, copied by the host */
    ROUTE_BOUNCED,   /* through device memory, copied by the GPU */
    ROUTE_CONVERTED, /* through device memory, from an image or into one */
    ROUTE_GATHERED,  /* the same, in parts, by a batch's own commands */
    ROUTE_DISCARDED, /* into device memory, where it stays */
};

/* All that the recorded commands assume about a tensor. Compared with memcmp. */
struct location {
    uint64_t route, buffer_id, offset;
    uint64_t detour_id; /* of the arena's buffer that shaders use in its place */
};

/* An input or an output. */
struct instance_port {
    uint64_t bytes;

    /* Of the bound job. */
    struct gpu_buffer *staging, *bounce; /* the arena's, as its route needs them */
    struct gpu_buffer *buffer;           /* referenced */
    void *data;                          /* when staged */
    uint64_t host_bytes;                 /* of it that lie in host memory */
};

/* Of a piece. It is made when a job first gets there, while the GPU runs the pieces before. */
struct recording {
    VkCommandBuffer commands;
    bool is_valid;
};

/* The commands for one location of all tensors. It holds no buffer: once one is freed, its id
 * never comes again. */
struct binding {
    struct location *locations;
    VkDescriptorSet *sets;      /* of the head's dispatches, then the tail's */
    VkCommandBuffer head, tail; /* a short plan is all in `head` */
    struct recording whole;     /* of a longer plan, for jobs that are one submission anyway */
    uint64_t jobs;
    struct recording *pieces; /* those that reach beyond the body, if there are any */
    uint64_t last_use;        /* 0: it matches nothing */
};

/* The jobs that are bound as one. Zeroed while the job is a single one. */
struct batch {
    const struct gpu_job *jobs;
    size_t count, capacity;
    bool gathers, scatters; /* some input, or output, has ROUTE_GATHERED */
};

struct gpu_instance {
    struct gpu *gpu;
    struct gpu_executable *executable;
    const struct plan *plan;

    struct gpu_arena *arena, *own_arena;
    struct gpu_buffer *status;
    struct gpu_buffer *state; /* the literals, the counters, and what unused slots are bound to */
    uint64_t counters_offset, filler_offset;
    struct gpu_buffer *marks; /* NULL if no dispatch checks its range */
    VkBufferView *mark_views;
    VkBufferView *texel_views; /* by dispatch; NULL if none has texels */

    struct descriptor_pile descriptors;
    struct command_pool *commands;
    struct timer *timer; /* two marks a piece; NULL: jobs are not timed */
    VkDescriptorSet *body_sets;
    struct recording *pieces;
    VkCommandBuffer setup; /* fills `state`, in front of the first job */
    bool set_up;
    VkCommandBuffer scratch;         /* for measuring */
    VkCommandBuffer gather, scatter; /* around a batch */

    size_t port_count; /* the inputs, then the outputs */
    struct instance_port *ports;
    struct location *locations; /* of the bound job */
    struct binding bindings[BINDINGS_MAX];
    bool crowded; /* it has seen more locations than that, so it stages clients' small tensors */
    uint64_t jobs;
    struct pictures *pictures; /* once a job has had one */

    /* The job. */
    struct binding *binding; /* NULL: there is none */
    struct batch batch;
    VkCommandBuffer before, after; /* its pictures' conversions, if any; with the timer's ends */
    struct queue *queue;
    size_t pieces_submitted;
    bool went_whole;                               /* by its binding's `whole` */
    struct gpu_fence *in_flight[PIECES_IN_FLIGHT]; /* the oldest first */
    struct error failure;                          /* to submit a later piece */
};

static inline const char *dispatch_label(const struct dispatch *dispatch) {
    return dispatch->label ? dispatch->label : "a dispatch";
}

static inline uint32_t dispatch_workgroups(const struct dispatch *dispatch) {
    return dispatch->groups[0] * dispatch->groups[1] * dispatch->groups[2];
}

/* If not, it touches the job's tensors, and each binding records it. */
static inline bool is_in_body(const struct gpu_executable *executable, struct range range) {
    return range.first >= executable->body.first && range.end <= executable->body.end;
}

static inline bool piece_is_in_body(const struct gpu_executable *executable,
                                    const struct piece *piece) {
    return is_in_body(executable, (struct range){piece->first.dispatch, piece->end.dispatch});
}

/* plan_pipelines.c. The array has a reference for each dispatch. */
int plan_pipelines_obtain(struct gpu *gpu, const struct plan *plan, enum gpu_compile compile,
                          pipeline_id **ret, struct error *err);
void plan_pipelines_release(struct gpu *gpu, const struct plan *plan, pipeline_id *pipelines);

/* pieces.c */

bool dispatch_runs_in_parts(const struct gpu *gpu, const struct dispatch *dispatch);
/* Sets the executable's estimate, ranges and pieces. Refuses what cannot be split finely enough. */
int executable_divide(struct gpu_executable *executable, struct error *err);
/* Goes through the whole plan in what fits one submission, from a zeroed piece. False at the end.
 */
bool executable_next_piece(const struct gpu_executable *executable, struct piece *piece);

/* record.c. The tensors are those of the bound job. */
/* What an unused slot is bound to. Conversions count as the dispatch after the last. */
VkDescriptorBufferInfo locate_filler(const struct gpu_instance *instance, size_t dispatch);
VkDescriptorBufferInfo locate_storage(const struct gpu_instance *instance,
                                      const struct storage *storage);
void write_view(const struct gpu *gpu, VkDescriptorSet set, uint32_t binding, VkBufferView view);
void write_set(const struct gpu_instance *instance, size_t dispatch, VkDescriptorSet set);
int record_setup(struct gpu_instance *instance, struct error *err);
/* Begins a command buffer that will hold dispatches. */
int record_begin(const struct gpu_instance *instance, VkCommandBuffer *commands, struct error *err);
/* `binding` may be NULL for a range within the body. It holds all of a repeat, or none. */
void record_dispatches(const struct gpu_instance *instance, const struct binding *binding,
                       struct range range, VkCommandBuffer commands);
/* The same for a piece. After a part, no other dispatch may follow in the command buffer. */
void record_piece(const struct gpu_instance *instance, const struct binding *binding,
                  const struct piece *piece, VkCommandBuffer commands);
/* The instance's own, or the bound job's if the piece reaches beyond the body. */
struct recording *recording_of(const struct gpu_instance *instance, size_t piece);
int record_piece_once(const struct gpu_instance *instance, size_t piece, struct error *err);
/* What comes before a job's first dispatch, and after its last. */
void record_prologue(const struct gpu_instance *instance, VkCommandBuffer commands);
void record_epilogue(const struct gpu_instance *instance, VkCommandBuffer commands);

/* marks.c */
int marks_create(struct gpu_instance *instance, struct error *err);
void marks_free(struct gpu_instance *instance);
/* Writes the set's binding for a dispatch that checks its range. */
void marks_describe(const struct gpu_instance *instance, size_t dispatch, VkDescriptorSet set);
void marks_clear(const struct gpu_instance *instance);

/* texel_views.c. They are of the instance's buffers, so they come after those. */
int texel_views_create(struct gpu_instance *instance, struct error *err);
void texel_views_free(struct gpu_instance *instance);

/* pictures.c */
/* Once the job's tensors are placed. Sets `before` and `after`. */
int pictures_bind(struct gpu_instance *instance, const struct gpu_job *job, struct error *err);
void pictures_collect(const struct gpu_instance *instance);
uint64_t pictures_bytes(const struct gpu_instance *instance);
void pictures_free(struct gpu_instance *instance);

/* binding.c */
/* These give a port its buffer. Shaders use the one that was asked for last. */
int instance_need_bounce(struct gpu_instance *instance, size_t index, struct error *err);
int instance_need_staging(struct gpu_instance *instance, size_t index, struct error *err);
int instance_record_whole(struct gpu_instance *instance, struct error *err);
/* The last step of binding, once `locations` are set. Only the seed and the place of `job` count.
 */
int instance_bind_locations(struct gpu_instance *instance, const struct gpu_job *job,
                            struct error *err);
/* Notes that `bytes` of a port lay in host memory. */
void instance_count_traffic(const struct gpu_instance *instance, size_t index, uint64_t bytes);
/* Checks for faults and copies the staged outputs, once the GPU has run the job. */
int instance_collect(struct gpu_instance *instance, struct error *err);
/* Waits for what is on the GPU, and lets go of the job. */
void instance_unbind(struct gpu_instance *instance);

/* batch.c */
/* Copies each job's part of the staged outputs. */
void batch_collect(const struct gpu_instance *instance);
