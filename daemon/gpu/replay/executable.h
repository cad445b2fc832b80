/* Running plans. An executable is a plan with its pipelines and weights. It runs on instances, each
 * with commands for one arena, and room for one job:
 *
 *     gpu_instance_bind -> gpu_submit, or gpu_submit_slices until the last -> gpu_instance_finish
 *
 * An executable may be shared between threads; an instance belongs to one at a time. Once an
 * instance has seen a job's buffers and offsets, such a job allocates and records nothing. */
#pragma once

#include "gpu/memory/arena.h"
#include "plan/picture.h"

enum gpu_compile {
    GPU_COMPILE_MISSING, /* blocks while the missing pipelines compile, in parallel */
    GPU_COMPILE_TRIAL,   /* what this compiles is neither persisted nor kept after its last use */
};

struct gpu_executable;

/* `plan` must outlive the executable and its instances. `weights` has a buffer for each of the
 * plan's weights; they are referenced, and need their contents only by the first job. */
int gpu_executable_new(struct gpu *gpu, const struct plan *plan, struct gpu_buffer *const *weights,
                       enum gpu_compile compile, struct gpu_executable **ret, struct error *err);
/* Its instances keep it alive. */
void gpu_executable_free(struct gpu_executable *executable);
DEFINE_AUTO(gpu_executable)

const struct plan *gpu_executable_plan(const struct gpu_executable *executable);
/* A rough guess at a job's GPU time, from the plan's arithmetic and traffic. */
uint64_t gpu_executable_estimate_ns(const struct gpu_executable *executable);
/* The same for all launches of one dispatch, but it also allows for slow types and for one thread's
 * long loop. */
uint64_t gpu_dispatch_longest_ns(const struct gpu *gpu, const struct dispatch *dispatch);

/* What one submission holds of a job. A long plan is cut into pieces, and a slice is some of them.
 */
struct gpu_slice {
    size_t end;   /* the piece that the next slice starts with */
    double share; /* of the job's time, by estimate */
    bool is_last;
};

/* The slice from piece `first`: about `slice_us` long if `brief`, else up to `submission_us`. */
struct gpu_slice gpu_executable_slice(const struct gpu_executable *executable, size_t first,
                                      bool brief);

/* Whether the pipeline is in the registry. Never blocks. */
bool gpu_has_pipeline(struct gpu *gpu, const struct pipeline_key *key);
/* Compiles it, to wait among the idle ones, and returns 1; or returns 0 at once if it is there or
 * on its way. Blocks. */
int gpu_precompile_pipeline(struct gpu *gpu, const struct pipeline_key *key, struct error *err);
/* How many idle ones the registry keeps. */
uint32_t gpu_idle_pipelines(const struct gpu *gpu);
/* Puts the plan's pipelines in the registry, so that an executable finds them. Blocks. */
int gpu_compile_plan(struct gpu *gpu, const struct plan *plan, struct error *err);
/* Whether a pipeline of the plan has turned out to spill since the plan was made. Made again, the
 * plan steps down from it. */
bool gpu_plan_is_outdated(const struct gpu *gpu, const struct plan *plan);

struct gpu_instance;

/* With an arena of its own. Never waits for the GPU. */
int gpu_instance_new(struct gpu_executable *executable, struct gpu_instance **ret,
                     struct error *err);
/* With a borrowed one, which nothing else may use during this call or one of the instance's jobs.
 */
int gpu_instance_new_in(struct gpu_executable *executable, struct gpu_arena *arena,
                        struct gpu_instance **ret, struct error *err);
/* Blocks if a job is still on the GPU. */
void gpu_instance_free(struct gpu_instance *instance);
DEFINE_AUTO(gpu_instance)

/* The memory that it holds beside its arena, with a guess at the driver's. */
uint64_t gpu_instance_bytes(const struct gpu_instance *instance);

/* Where a job's dense tensor lies: in `buffer` at any offset, or with no buffer at `data`. Its size
 * is that of the plan's port. Offsets that are multiples of STORAGE_ALIGNMENT cost no copy.
 * An empty tensor, and an output that is not wanted, have neither buffer nor data. */
struct gpu_tensor {
    struct gpu_buffer *buffer;
    uint64_t offset;
    void *data;
    /* Or the tensor is made from an image in `buffer`, or into one. It must have been fitted. */
    const struct picture *picture;
};

/* Whether the picture's pipelines are compiled; if not, binding it blocks. Never blocks itself. */
bool gpu_can_convert(struct gpu *gpu, const struct picture *picture);
/* Blocks. */
int gpu_compile_conversion(struct gpu *gpu, const struct picture *picture, struct error *err);

struct gpu_job {
    const struct gpu_tensor *inputs, *outputs; /* as many as the plan has */
    uint64_t seed, place;                      /* for random operators: see `struct status_cell` */
};

/* Makes `job` the instance's next one. References its buffers until it is finished, and copies the
 * inputs that need staging. An output's `data` must stay valid until then. */
int gpu_instance_bind(struct gpu_instance *instance, const struct gpu_job *job, struct error *err);
/* The same for `count` jobs as one. Each tensor of the plan is cut into `capacity` equal parts, and
 * job i has part i. The array and all that it
 * points to stay the caller's, and must be valid until the batch is finished. */
int gpu_instance_bind_batch(struct gpu_instance *instance, const struct gpu_job *jobs, size_t count,
                            size_t capacity, struct error *err);

/* Starts the bound job on the least busy queue; finishing it submits the rest of a long plan. Never
 * waits for the GPU. On failure the job is unbound. */
int gpu_submit(struct gpu_instance *instance, struct error *err);

enum {
    GPU_SUBMIT_MAX = 64 /* instances in one submission */
};

/* For a caller that decides itself when each slice goes: submits the next one of each instance, all
 * with one call. Several instances must all be at their first. Every submission must have ended
 * before its instances are finished, abandoned or freed. On failure the instances stay bound. */
int gpu_submit_slices(struct gpu_instance *const *instances, size_t count, bool brief,
                      struct gpu_fence **ret, struct error *err);
/* Whether the bound job's next slices have their commands. If not, brief ones let the GPU run one
 * while the next is recorded. */
bool gpu_instance_is_recorded(const struct gpu_instance *instance);
/* Lets go of a bound job that will not be finished. */
void gpu_instance_abandon(struct gpu_instance *instance);

/* Waits for the job if need be, copies staged outputs and frees the instance for the next one.
 * A fault in a shader is ERROR_BAD_DATA. `ret_gpu_ns` may be NULL. */
int gpu_instance_finish(struct gpu_instance *instance, uint64_t *ret_gpu_ns, struct error *err);

/* After the job is finished, even with a fault, and until the next is bound: the sites whose values
 * did not fit in halves. If there is any, the results are not to be trusted. */
void gpu_instance_list_misfits(const struct gpu_instance *instance, site_visitor *visit,
                               void *context);

/* Bind, submit and finish. Blocks. */
int gpu_instance_run(struct gpu_instance *instance, const struct gpu_job *job, uint64_t *ret_gpu_ns,
                     struct error *err);

/* From the start of the job. */
struct gpu_span {
    uint64_t start_ns, end_ns;
};

/* Runs a job one dispatch at a time, and fills in a span for each of the plan's dispatches. Blocks.
 */
int gpu_instance_profile(struct gpu_instance *instance, const struct gpu_job *job,
                         struct gpu_span *spans, struct error *err);

/* Runs the plan's dispatches `repeats` times in one submission, with a barrier between the runs,
 * and gives the GPU time of them all. Faults are ignored. Blocks. */
int gpu_instance_measure(struct gpu_instance *instance, const struct gpu_job *job, uint32_t repeats,
                         uint64_t *ret_ns, struct error *err);
