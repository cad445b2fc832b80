#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "gpu/instance.h"
#include "gpu/weight_images.h"

/* What a dispatch costs before it does any work, and the share of the peak that kernels reach. */
#define DISPATCH_NS 2000.0
#define EFFICIENCY 0.5
/* At which the GPU reads its clients' memory. */
#define BUS_BYTES_PER_NS 25.0
/* One turn of a loop in a thread that nothing runs beside. */
#define LOOP_TURN_NS 20.0
/* Of arithmetic on 64 bits or on whole words, which no kernel is tiled for. */
#define WIDE_SLOWDOWN 16.0
/* A plan up to this many slices long is not worth cutting. */
#define UNCUT_SLICES 1.5

static double dispatch_ns(const struct caps *caps, const struct dispatch *dispatch) {
    bool matrix = dispatch->pipeline.spirv->needs & FEATURE_MATRIX_F16;
    double arithmetic = dispatch->flops / (matrix ? caps->matrix_flops : caps->flops);
    double traffic = dispatch->bytes / caps->bytes_per_second;

    return DISPATCH_NS + MAX(arithmetic, traffic) / EFFICIENCY * (double)NS_PER_S;
}

/* The longest run from `first` that takes no more than `limit_us`, or else one dispatch. */
static struct piece cut(const struct gpu_executable *executable, size_t first, size_t end,
                        double limit_ns) {
    struct piece piece = {{first, first}};

    for (size_t i = first; i < MIN(end, first + PIECE_DISPATCHES_MAX); i++) {
        double ns = dispatch_ns(&executable->gpu->caps, &executable->plan->dispatches.items[i]);
        if (i > first && piece.estimate_ns + ns > limit_ns)
            break;
        piece.estimate_ns += ns;
        piece.dispatches.end++;
    }
    return piece;
}

struct range executable_next_piece(const struct gpu_executable *executable, size_t first,
                                   size_t end) {
    double limit_ns = (double)(executable->gpu->config.submission_us * NS_PER_US);

    return cut(executable, first, end, limit_ns).dispatches;
}

static double input_transfer_ns(const struct plan *plan) {
    double bytes = 0;

    ARRAY_FOREACH (port, &plan->inputs)
        bytes += (double)plan_port_bytes(port);
    return bytes / BUS_BYTES_PER_NS;
}

/* The inputs' transfer, the head and the tail cannot be cut, so they count towards the pieces that
 * they go with. */
static int cut_body(struct gpu_executable *executable, struct error *err) {
    double slice_ns = (double)(executable->gpu->config.slice_us * NS_PER_US);
    double unplaced_ns = input_transfer_ns(executable->plan);
    struct range body = executable->body;

    executable->estimate_ns += (uint64_t)unplaced_ns;
    for (size_t first = 0; first < executable->tail.end;) {
        struct piece piece = cut(executable, first, executable->tail.end, slice_ns - unplaced_ns);
        first = piece.dispatches.end;
        unplaced_ns += piece.estimate_ns;
        struct range inside = {MAX(piece.dispatches.first, body.first), MIN(first, body.end)};
        if (inside.first >= inside.end)
            continue;
        if (!ARRAY_PUSH(NULL, &executable->pieces, (struct piece){inside, unplaced_ns}))
            return error_no_memory(err);
        unplaced_ns = 0;
    }
    if (executable->pieces.count > 0)
        executable->pieces.items[executable->pieces.count - 1].estimate_ns += unplaced_ns;
    return 0;
}

static int divide(struct gpu_executable *executable, struct error *err) {
    const struct gpu_config *config = &executable->gpu->config;
    const struct plan *plan = executable->plan;
    size_t count = plan->dispatches.count;
    double total_ns = 0;

    ARRAY_FOREACH (dispatch, &plan->dispatches)
        total_ns += dispatch_ns(&executable->gpu->caps, dispatch);
    executable->estimate_ns = (uint64_t)MIN(total_ns, (double)INT64_MAX);
    executable->head = (struct range){0, plan->head_count};
    executable->body = (struct range){plan->head_count, count - plan->tail_count};
    executable->tail = (struct range){count - plan->tail_count, count};

    if (count <= MIN(config->short_plan, PIECE_DISPATCHES_MAX) &&
        total_ns <= UNCUT_SLICES * (double)(config->slice_us * NS_PER_US))
        return 0;
    return cut_body(executable, err);
}

struct gpu_slice gpu_executable_slice(const struct gpu_executable *executable, size_t first,
                                      bool brief) {
    const struct piece *pieces = executable->pieces.items;
    size_t count = executable->pieces.count;
    double limit_ns = brief ? 0 : (double)(executable->gpu->config.submission_us * NS_PER_US);
    size_t end = first + 1;

    if (count == 0)
        return (struct gpu_slice){.end = 1, .share = 1, .is_last = true};
    double ns = pieces[first].estimate_ns;
    while (end < MIN(count, first + SLICE_PIECES_MAX) && ns + pieces[end].estimate_ns <= limit_ns)
        ns += pieces[end++].estimate_ns;
    return (struct gpu_slice){end, MIN(ns / (double)executable->estimate_ns, 1), end == count};
}

/* The size of what a storage lies in, or 0 if that does not exist. */
static uint64_t space_bytes(const struct plan *plan, struct gpu_buffer *const *weights,
                            const struct storage *storage) {
    size_t index = storage->index;

    switch (storage->space) {
    case SPACE_ARENA:
        return plan->arena_bytes;
    case SPACE_COUNTERS:
        return plan->counter_bytes;
    case SPACE_STATUS:
        return plan->status_bytes;
    case SPACE_LITERALS:
        return plan->literals.count;
    case SPACE_WEIGHT:
        return index < plan->weights.count && weights[index]->handle ? weights[index]->bytes : 0;
    case SPACE_INPUT:
        return index < plan->inputs.count ? plan_port_bytes(&plan->inputs.items[index]) : 0;
    case SPACE_OUTPUT:
        return index < plan->outputs.count ? plan_port_bytes(&plan->outputs.items[index]) : 0;
    }
    return 0;
}

static int check_dispatch(const struct gpu *gpu, const struct plan *plan,
                          struct gpu_buffer *const *weights, size_t index, struct error *err) {
    const struct dispatch *dispatch = &plan->dispatches.items[index];
    bool in_body = index >= plan->head_count && index < plan->dispatches.count - plan->tail_count;

    if (dispatch->parameters > plan->literals.count)
        return error_set(err, ERROR_INTERNAL, "its parameters lie outside the plan");
    for (int slot = 0; slot < SLOTS; slot++) {
        if (dispatch->slots[slot] == NO_STORAGE)
            continue;
        const struct storage *storage = &plan->storages.items[dispatch->slots[slot]];
        if (storage->bytes == 0)
            continue;
        if (storage->bytes > gpu->caps.max_buffer_range)
            return error_set(err, ERROR_LIMIT,
                             "a tensor has %" PRIu64 " bytes, and the device's limit on the range "
                             "of a buffer is %" PRIu64,
                             storage->bytes, gpu->caps.max_buffer_range);
        if (!range_fits(storage->offset, storage->bytes,
                        round_up(space_bytes(plan, weights, storage), 4)))
            return error_set(err, ERROR_INTERNAL, "slot %d lies outside its buffer", slot);
        if (in_body && (storage->space == SPACE_INPUT || storage->space == SPACE_OUTPUT))
            return error_set(err, ERROR_INTERNAL, "slot %d binds a job's tensor in the body", slot);
    }
    return 0;
}

/* Robust access confines a shader only if its descriptors are valid, so a compiler's slip must not
 * reach the driver. */
static int check_plan(const struct gpu *gpu, const struct plan *plan,
                      struct gpu_buffer *const *weights, struct error *err) {
    if (plan->head_count + plan->tail_count > plan->dispatches.count)
        return error_set(err, ERROR_INTERNAL, "the plan's head and tail overlap");
    for (size_t i = 0; i < plan->dispatches.count; i++)
        if (check_dispatch(gpu, plan, weights, i, err) < 0)
            return error_wrap(err, "%s", dispatch_label(&plan->dispatches.items[i]));
    return 0;
}

/* A dispatch whose pipeline was not found. */
struct miss {
    uint64_t hash;
    size_t dispatch;
};

struct compilation {
    struct gpu *gpu;
    const struct plan *plan;
    bool trial;
    pipeline_id *pipelines;
    ARRAY(struct miss) misses; /* equal pipelines are neighbours */
};

static int compare_misses(const void *left, const void *right) {
    const struct miss *a = left;
    const struct miss *b = right;

    return (a->hash > b->hash) - (a->hash < b->hash);
}

static const struct dispatch *missed(const struct compilation *compilation, size_t miss) {
    return &compilation->plan->dispatches.items[compilation->misses.items[miss].dispatch];
}

static bool repeats_miss(const struct compilation *compilation, size_t miss) {
    return miss > 0 && miss < compilation->misses.count &&
           pipeline_key_equal(&missed(compilation, miss - 1)->pipeline,
                              &missed(compilation, miss)->pipeline);
}

/* The turn of the first miss of each pipeline compiles it for all of them. */
static int compile_miss(void *context, size_t miss, struct error *err) {
    const struct compilation *compilation = context;
    struct pipeline_registry *registry = compilation->gpu->pipelines;
    const struct dispatch *dispatch = missed(compilation, miss);
    pipeline_id id;

    if (repeats_miss(compilation, miss))
        return 0;
    if (pipeline_obtain(registry, &dispatch->pipeline, compilation->trial, &id, err) < 0)
        return error_wrap(err, "%s", dispatch_label(dispatch));
    compilation->pipelines[compilation->misses.items[miss].dispatch] = id;
    while (repeats_miss(compilation, ++miss)) {
        pipeline_ref(registry, id);
        compilation->pipelines[compilation->misses.items[miss].dispatch] = id;
    }
    return 0;
}

static int find_or_compile(struct compilation *compilation, enum gpu_compile compile,
                           struct error *err) {
    const struct plan *plan = compilation->plan;

    for (size_t i = 0; i < plan->dispatches.count; i++) {
        const struct pipeline_key *key = &plan->dispatches.items[i].pipeline;
        compilation->pipelines[i] = pipeline_find(compilation->gpu->pipelines, key);
        if (compilation->pipelines[i] != NO_PIPELINE)
            continue;
        if (compile == GPU_COMPILE_NEVER)
            return error_set(err, ERROR_BUSY, "a pipeline is not compiled yet");
        if (!ARRAY_PUSH(NULL, &compilation->misses, (struct miss){pipeline_key_hash(key), i}))
            return error_no_memory(err);
    }
    if (compilation->misses.count == 0)
        return 0;
    qsort(compilation->misses.items, compilation->misses.count, sizeof(struct miss),
          compare_misses);
    return parallel_for(compilation->misses.count, compilation->gpu->config.compile_threads,
                        compile_miss, compilation, err);
}

static void release_pipelines(struct gpu *gpu, const struct plan *plan, pipeline_id *pipelines) {
    for (size_t i = 0; pipelines && i < plan->dispatches.count; i++)
        if (pipelines[i] != NO_PIPELINE)
            pipeline_unref(gpu->pipelines, pipelines[i]);
    free(pipelines);
}

static int obtain_pipelines(struct gpu *gpu, const struct plan *plan, enum gpu_compile compile,
                            pipeline_id **ret, struct error *err) {
    struct compilation compilation = {
        .gpu = gpu,
        .plan = plan,
        .trial = compile == GPU_COMPILE_TRIAL,
        .pipelines = calloc(plan->dispatches.count + 1, sizeof(pipeline_id)),
    };

    if (!compilation.pipelines)
        return error_no_memory(err);
    for (size_t i = 0; i < plan->dispatches.count; i++)
        compilation.pipelines[i] = NO_PIPELINE;

    int result = find_or_compile(&compilation, compile, err);
    free(compilation.misses.items);
    if (result < 0)
        release_pipelines(gpu, plan, compilation.pipelines);
    else
        *ret = compilation.pipelines;
    return result;
}

bool gpu_has_pipeline(struct gpu *gpu, const struct pipeline_key *key) {
    pipeline_id id = pipeline_find(gpu->pipelines, key);

    if (id != NO_PIPELINE)
        pipeline_unref(gpu->pipelines, id);
    return id != NO_PIPELINE;
}

int gpu_foresee_pipeline(struct gpu *gpu, const struct pipeline_key *key, struct error *err) {
    return pipeline_foresee(gpu->pipelines, key, err);
}

uint32_t gpu_idle_pipelines(const struct gpu *gpu) {
    return gpu->config.idle_pipelines;
}

int gpu_compile_plan(struct gpu *gpu, const struct plan *plan, struct error *err) {
    pipeline_id *pipelines;

    if (obtain_pipelines(gpu, plan, GPU_COMPILE_MISSING, &pipelines, err) < 0)
        return -1;
    release_pipelines(gpu, plan, pipelines);
    return 0;
}

static int bind_images(struct gpu_executable *executable, struct error *err) {
    const struct plan *plan = executable->plan;

    executable->texture_sets.set = SET_OF_TEXTURE;
    for (size_t i = 0; i < plan->dispatches.count; i++) {
        const struct dispatch *dispatch = &plan->dispatches.items[i];
        if (dispatch->image.width == 0)
            continue;
        if (!executable->images)
            executable->images = calloc(plan->dispatches.count, sizeof(VkDescriptorSet));
        if (!executable->images)
            return error_no_memory(err);

        uint32_t weight = plan->storages.items[dispatch->slots[dispatch->image.slot]].index;
        VkDescriptorSet *set = &executable->images[i];
        if (descriptor_pile_take(&executable->texture_sets, executable->gpu, set, err) < 0 ||
            weight_image_bind(executable->weights[weight], &dispatch->image, *set, err) < 0)
            return -1;
    }
    return 0;
}

int gpu_executable_new(struct gpu *gpu, const struct plan *plan, struct gpu_buffer *const *weights,
                       enum gpu_compile compile, struct gpu_executable **ret, struct error *err) {
    AUTO(gpu_executable) *executable = calloc(1, sizeof *executable);

    if (!executable)
        return error_no_memory(err);
    executable->gpu = gpu_ref(gpu);
    executable->references = 1;
    executable->plan = plan;
    executable->weights = calloc(plan->weights.count + 1, sizeof(struct gpu_buffer *));
    if (!executable->weights)
        return error_no_memory(err);
    for (size_t i = 0; i < plan->weights.count; i++) {
        if (weights[i]->gpu != gpu)
            return error_set(err, ERROR_DEVICE_LOST, "the weights were lost with the GPU");
        executable->weights[i] = gpu_buffer_ref(weights[i]);
    }
    if (gpu_check_alive(gpu, err) < 0 || check_plan(gpu, plan, weights, err) < 0 ||
        divide(executable, err) < 0 || bind_images(executable, err) < 0 ||
        obtain_pipelines(gpu, plan, compile, &executable->pipelines, err) < 0)
        return -1;
    *ret = TAKE(executable);
    return 0;
}

void gpu_executable_free(struct gpu_executable *executable) {
    if (!executable || --executable->references > 0)
        return;
    release_pipelines(executable->gpu, executable->plan, executable->pipelines);
    descriptor_pile_release(&executable->texture_sets, executable->gpu);
    free(executable->images);
    for (size_t i = 0; executable->weights && i < executable->plan->weights.count; i++)
        gpu_buffer_free(executable->weights[i]);
    free(executable->weights);
    free(executable->pieces.items);
    gpu_unref(executable->gpu);
    free(executable);
}

const struct plan *gpu_executable_plan(const struct gpu_executable *executable) {
    return executable->plan;
}

uint64_t gpu_executable_estimate_ns(const struct gpu_executable *executable) {
    return executable->estimate_ns;
}

uint64_t gpu_dispatch_longest_ns(const struct gpu *gpu, const struct dispatch *dispatch) {
    const struct problem *problem = &dispatch->problem;
    enum dtype dtype = problem->input_count > 0 ? problem->inputs[0].dtype : problem->output.dtype;
    struct dispatch weighted = *dispatch;

    if (dtype_size(dtype) >= sizeof(float) && dtype != DTYPE_F32)
        weighted.flops *= WIDE_SLOWDOWN;
    double ns =
        MAX(dispatch_ns(&gpu->caps, &weighted), (double)dispatch->loop_turns * LOOP_TURN_NS);
    return (uint64_t)MIN(ns, (double)(INT64_MAX / 2));
}
