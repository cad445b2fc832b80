/* The mapping of threads to data is described in shaders/reduce/team.glsl. */
#include "kernels/reduce.h"

#include <math.h>

#include "base/half.h"
#include "kernels/host.h"
#include "kernels/launch.h"
#include "shaders/include/opcodes.h"

extern const struct shader reduce_shader, reduce_split_shader;

enum {
    ALGORITHM_WHOLE,
    ALGORITHM_SPLIT
};

enum {
    KNOB_WIDTH,
    KNOB_TEAM,
    KNOB_SPLITS
};

enum {
    SLOT_SCRATCH = 3,
    SLOT_COUNTERS = 4,
    DEFAULT_THREADS = 256,
    /* Bounds the rounding error of a thread's sum, and the turns of its loop. */
    THREAD_LOADS_MAX = 4096,
    /* With fewer loads a thread, merging across workgroups costs more than it saves. */
    THREAD_LOADS_TO_SPLIT = 16,
    /* Neighbouring threads that must read neighbouring vectors to use whole cache sectors. */
    COALESCED_TEAMS = 4,
    THREADS_PER_UNIT = 1024,
    /* With fewer, the moments of eight lanes spill. */
    WIDE_MOMENTS_REGISTERS = 96,
};

struct geometry {
    struct view kept;    /* the input's first element for each result */
    struct view reduced; /* the other axes, merged, inner to outer */
    int order[LIMIT_RANK];
    int outermost; /* of the reduced axes */
    bool kept_innermost;
    uint32_t widest; /* load */
};

union scalar reduce_identity(uint32_t reduction, enum dtype dtype) {
    bool lowest = reduction == REDUCE_MAX || reduction == REDUCE_ARGMAX;

    if (reduction <= REDUCE_PRODUCT)
        return scalar_cast((union scalar){.i = reduction == REDUCE_PRODUCT}, DTYPE_I64, dtype);
    if (dtype_is_float(dtype))
        return (union scalar){.f = lowest ? -INFINITY : INFINITY};

    uint64_t largest = scalar_cast((union scalar){.i = -1}, DTYPE_I64, dtype).u;
    if (dtype_is_signed_int(dtype))
        largest = UINT64_MAX >> (65 - 8 * MAX(dtype_size(dtype), 1));
    if (!lowest)
        return (union scalar){.u = largest};
    return (union scalar){.u = dtype_is_signed_int(dtype) ? ~largest : 0};
}

static void add_reduced_axis(struct view *reduced, int32_t size, int32_t stride) {
    int last = reduced->rank - 1;

    if (last >= 0 && stride == (int64_t)reduced->strides[last] * reduced->dims[last]) {
        reduced->dims[last] *= size;
        return;
    }
    reduced->dims[reduced->rank] = size;
    reduced->strides[reduced->rank++] = stride;
}

static bool runs_are_whole(const struct geometry *geometry, int32_t width) {
    const struct view *views[] = {&geometry->reduced, &geometry->kept};
    const struct view *inner = views[geometry->kept_innermost];
    int inner_axis = geometry->kept_innermost ? geometry->order[inner->rank - 1] : 0;

    for (size_t i = 0; i < COUNT_OF(views); i++)
        for (int axis = 0; axis < views[i]->rank; axis++)
            if ((views[i] != inner || axis != inner_axis) && views[i]->dims[axis] > 1 &&
                views[i]->strides[axis] % width != 0)
                return false;
    return geometry->kept.offset % width == 0 && inner->strides[inner_axis] == 1 &&
           inner->dims[inner_axis] % width == 0;
}

static struct view first_of_pairs(const struct view *pairs) {
    struct view view = {pairs->storage, pairs->dtype, pairs->offset, pairs->rank - 1};

    memcpy(view.dims, pairs->dims + 1, view.rank * sizeof view.dims[0]);
    memcpy(view.strides, pairs->strides + 1, view.rank * sizeof view.strides[0]);
    return view;
}

/* Whether input 1 has an element for each of input 0, along the one reduced axis. */
static bool reads_other(const struct problem *problem) {
    const struct reduce_attributes *attributes = problem->attributes;

    return attributes->term == TERM_SQUARED_DIFFERENCE ||
           (problem->loader && problem->loader->program.operand_count > 0);
}

static bool loads_vectors(const struct problem *problem, const struct geometry *geometry,
                          int32_t width) {
    const struct reduce_attributes *attributes = problem->attributes;

    if (reads_other(problem) && !geometry->kept_innermost &&
        !view_is_aligned(&problem->inputs[1], geometry->outermost, width))
        return false;
    return attributes->term != TERM_MOMENTS && runs_are_whole(geometry, width);
}

static struct geometry measure(const struct problem *problem) {
    const struct reduce_attributes *attributes = problem->attributes;
    struct view terms =
        attributes->term == TERM_MOMENTS ? first_of_pairs(problem->inputs) : problem->inputs[0];
    const struct view *input = &terms;
    const int32_t *results = problem->output.dims + (problem->kernel == &moments_kernel);
    struct geometry geometry = {.kept = *input, .widest = 1};

    view_order(input, geometry.order);
    for (int i = input->rank - 1; i >= 0; i--) {
        int axis = geometry.order[i];
        if (input->dims[axis] != results[axis]) {
            add_reduced_axis(&geometry.reduced, input->dims[axis], input->strides[axis]);
            geometry.outermost = axis;
        } else if (i == input->rank - 1) {
            geometry.kept_innermost = true;
        }
        geometry.kept.dims[axis] = results[axis];
    }

    bool one_lane =
        geometry.kept_innermost ? problem_is_wide(problem) : dtype_size(input->dtype) == 8;
    if (one_lane || input->storage == NO_STORAGE)
        return geometry;
    if (dtype_size(input->dtype) <= 2 && loads_vectors(problem, &geometry, 8))
        geometry.widest = 8;
    else if (loads_vectors(problem, &geometry, 4))
        geometry.widest = 4;
    return geometry;
}

static uint64_t item_count(const struct geometry *geometry, uint32_t width) {
    return view_count(&geometry->kept) / (geometry->kept_innermost ? width : 1);
}

static uint64_t load_count(const struct geometry *geometry, uint32_t width) {
    return view_count(&geometry->reduced) / (geometry->kept_innermost ? 1 : width);
}

static uint32_t partial_bytes(const struct problem *problem, uint32_t width) {
    const struct reduce_attributes *attributes = problem->attributes;
    uint32_t packs = ceil_div(width, 4) * (attributes->reduction >= REDUCE_ARGMIN ? 2 : 1);

    return sizeof(uvec4) * (packs + (problem->kernel == &moments_kernel));
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct reduce_attributes *attributes = problem->attributes;
    struct geometry geometry = measure(problem);

    key->global_size[1] = (uint32_t)view_count(&geometry.reduced);
    key_detail(key, " reduction=%u,%u inner=%s width=%u axes=%d", attributes->reduction,
               attributes->term, geometry.kept_innermost ? "kept" : "reduced", geometry.widest,
               geometry.reduced.rank);
    *flops = (double)view_count(&problem->inputs[0]);
}

/* Teams grow until the GPU is full, or their members would have too little to do. */
static uint32_t default_team(const struct geometry *geometry, const struct caps *caps,
                             uint32_t width, uint32_t threads) {
    uint64_t items = item_count(geometry, width);
    uint64_t loads = load_count(geometry, width);
    uint32_t largest = geometry->kept_innermost ? threads / COALESCED_TEAMS : threads;
    uint32_t coalesced = geometry->kept_innermost ? 1 : caps->subgroup_size;
    uint32_t team = 1;

    while (team < largest && (uint64_t)team * 2 < loads &&
           (team < coalesced || loads / team > THREAD_LOADS_MAX ||
            items * team < (uint64_t)caps->compute_units * THREADS_PER_UNIT))
        team *= 2;
    return team;
}

static uint32_t default_splits(const struct geometry *geometry, const struct caps *caps,
                               uint32_t width, uint32_t threads, uint32_t team) {
    uint64_t groups = ceil_div(item_count(geometry, width), threads / team);
    uint64_t each = load_count(geometry, width) / team;
    uint32_t splits = 1;

    if (each > THREAD_LOADS_TO_SPLIT && groups < 2 * (uint64_t)caps->compute_units)
        while (groups * splits < 4 * (uint64_t)caps->compute_units &&
               ceil_div(each, splits) > REDUCE_LOADS)
            splits *= 2;
    while (each / splits > THREAD_LOADS_MAX)
        splits *= 2;
    return splits;
}

struct offering {
    const struct problem *problem;
    const struct caps *caps;
    struct variants *variants;
    struct geometry geometry;
};

static void offer_one(const struct offering *offering, uint32_t width, uint32_t threads,
                      uint32_t team, uint32_t splits) {
    const struct caps *caps = offering->caps;
    uint64_t loads = load_count(&offering->geometry, width);
    uint64_t sharers = (uint64_t)team * splits;
    bool is_default = offering->variants->count == 0;

    if (!is_default &&
        (team == 0 || team > threads || splits == 0 || sharers >= 2 * loads ||
         loads / sharers > THREAD_LOADS_MAX || threads < caps->subgroup_size ||
         threads * partial_bytes(offering->problem, width) >= caps->max_shared_bytes))
        return;
    offer_variant(offering->variants, caps,
                  (struct variant){
                      .algorithm = splits > 1 ? ALGORITHM_SPLIT : ALGORITHM_WHOLE,
                      .workgroup = {threads},
                      .knobs = {width, team, splits},
                      .baked = !is_default,
                  });
}

/* Teams up to `spread` times smaller and larger than the estimate, each whole and split. */
static void offer_around(const struct offering *offering, uint32_t width, uint32_t threads,
                         uint32_t spread) {
    uint32_t estimate = default_team(&offering->geometry, offering->caps, width, threads);

    for (uint32_t team = MAX(estimate / spread, 1); team <= MIN(estimate * spread, threads);
         team *= 2) {
        uint32_t splits = default_splits(&offering->geometry, offering->caps, width, threads, team);
        offer_one(offering, width, threads, team, splits);
        offer_one(offering, width, threads, team, splits / 4);
        if (splits > 1 && team >= estimate)
            offer_one(offering, width, threads, team, 1);
    }
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    struct offering offering = {problem, caps, variants, measure(problem)};
    bool is_cramped = problem->kernel == &moments_kernel && caps->registers != 0 &&
                      caps->registers < WIDE_MOMENTS_REGISTERS;
    uint32_t widest = MIN(offering.geometry.widest, is_cramped ? 4 : 8);
    uint32_t threads = DEFAULT_THREADS;

    while (threads > caps->max_invocations ||
           threads * partial_bytes(problem, widest) >= caps->max_shared_bytes)
        threads /= 2;
    uint32_t team = default_team(&offering.geometry, caps, widest, threads);
    offer_one(&offering, widest, threads, team,
              default_splits(&offering.geometry, caps, widest, threads, team));
    if (effort == EFFORT_OFF)
        return;

    bool heavy = effort == EFFORT_HEAVY;
    for (threads = 64; threads <= 1024; threads *= heavy ? 2 : 4) {
        offer_around(&offering, widest, threads, heavy ? 8 : 2);
        if (widest == 8)
            offer_around(&offering, 4, threads, heavy ? 4 : 1);
    }
}

static struct reduce_parameters make_parameters(const struct launch *launch,
                                                const struct geometry *geometry) {
    const struct reduce_attributes *attributes = launch->problem->attributes;
    const uint32_t *knobs = launch->variant->knobs;
    enum dtype dtype = launch->problem->inputs[0].dtype;
    uint64_t identity = 0;

    scalar_store(dtype, &identity, 0, reduce_identity(attributes->reduction, dtype));
    identity = register_bits(dtype, identity);
    struct reduce_parameters parameters = {
        .team_bits = __builtin_ctz(knobs[KNOB_TEAM]),
        .depth = load_count(geometry, knobs[KNOB_WIDTH]),
        .splits = knobs[KNOB_SPLITS],
        .rank = geometry->reduced.rank,
        .count = view_count(&geometry->reduced),
        .identity_low = (uint32_t)identity,
        .identity_high = (uint32_t)(identity >> 32),
        .epsilon = float_to_bits(attributes->epsilon),
    };

    parameters.split_depth = ceil_div(parameters.depth, parameters.splits);
    for (int axis = 0; axis < geometry->reduced.rank; axis++) {
        uint32_t width = axis == 0 && !geometry->kept_innermost ? knobs[KNOB_WIDTH] : 1;
        AT(parameters.dims, axis) = geometry->reduced.dims[axis] / width;
        AT(parameters.strides, axis) = geometry->reduced.strides[axis] * width;
    }
    return parameters;
}

static void track_tensors(struct launch *launch, const struct geometry *geometry,
                          struct reduce_parameters *parameters) {
    const struct problem *problem = launch->problem;
    const struct reduce_attributes *attributes = problem->attributes;

    launch_track(launch, 1, &geometry->kept);
    if (problem->input_count > 1)
        launch_track(launch, 2, &problem->inputs[1]);
    if (reads_other(problem))
        parameters->other_stride =
            launch_free_axis(launch, 2, geometry->outermost) *
            (geometry->kept_innermost ? 1 : launch->variant->knobs[KNOB_WIDTH]);
    if (attributes->term == TERM_MOMENTS)
        parameters->input_pair = problem->inputs[0].strides[0];
    if (problem->kernel == &moments_kernel) {
        struct view means = first_of_pairs(&problem->output);
        parameters->output_pair = launch_free_axis(launch, 0, 0);
        launch_track(launch, 0, &means);
    }
}

static int prepare(struct launch *launch, struct error *err) {
    const struct reduce_attributes *attributes = launch->problem->attributes;
    struct geometry geometry = measure(launch->problem);
    struct reduce_parameters parameters = make_parameters(launch, &geometry);
    uint32_t width = launch->variant->knobs[KNOB_WIDTH];
    uint32_t team = launch->variant->knobs[KNOB_TEAM];
    uint32_t constants[] = {
        attributes->reduction,   attributes->term,          width,
        geometry.kept_innermost, geometry.reduced.rank > 1, launch->caps->subgroup_size,
    };

    memcpy(launch->constants, constants, sizeof constants);
    track_tensors(launch, &geometry, &parameters);
    launch_parameters(launch, &parameters, sizeof parameters);
    launch_frame(launch, geometry.order, false, geometry.kept_innermost ? width : 1);

    uint64_t items = launch_item_count(launch);
    uint64_t blocks = ceil_div(items, launch->variant->workgroup[0] / team);
    launch->group_count = blocks * parameters.splits;
    launch->loop_turns = (parameters.split_depth + parameters.splits) / team + 2 * (uint64_t)team;
    if (parameters.splits > 1) {
        launch_own_memory(launch, SLOT_SCRATCH, SPACE_ARENA,
                          items * parameters.splits * partial_bytes(launch->problem, width));
        launch_own_memory(launch, SLOT_COUNTERS, SPACE_COUNTERS, blocks * sizeof(uint32_t));
    }
    return 0;
}

static bool beats(uint32_t reduction, enum dtype dtype, union scalar x, union scalar y) {
    union scalar ordered[3] = {reduction == REDUCE_ARGMIN ? x : y,
                               reduction == REDUCE_ARGMIN ? y : x};

    return scalar_apply(OP_LESS, dtype, DTYPE_BOOL, ordered).u ||
           (dtype_is_float(dtype) && isnan(x.f) && !isnan(y.f));
}

static union scalar fold_one(const struct reduce_attributes *attributes,
                             const struct host_tensor *block, double centre) {
    static const uint32_t opcodes[] = {
        [REDUCE_SUM] = OP_ADD, [REDUCE_MEAN] = OP_ADD, [REDUCE_PRODUCT] = OP_MUL,
        [REDUCE_MIN] = OP_MIN, [REDUCE_MAX] = OP_MAX,
    };
    const struct view *view = &block->view;
    uint32_t reduction = attributes->reduction;
    union scalar result = reduce_identity(reduction, view->dtype);
    union scalar position = {0};
    struct walk walk;

    for (walk_start(&walk, &view, 1); !walk.done; walk_next_run(&walk)) {
        for (int64_t i = 0; i < walk.run; i++) {
            union scalar element = scalar_load(view->dtype, block->data, walk_index(&walk, 0, i));
            if (attributes->term == TERM_SHIFTED_EXP)
                element.f = exp(element.f - centre);
            else if (attributes->term != TERM_PLAIN)
                element.f = (element.f - centre) * (element.f - centre);
            if (reduction < REDUCE_ARGMIN) {
                result = scalar_apply(opcodes[reduction], view->dtype, view->dtype,
                                      (union scalar[3]){result, element});
            } else if (beats(reduction, view->dtype, element, result)) {
                result = element;
                position.i = i;
            }
        }
    }
    if (reduction == REDUCE_MEAN)
        result.f /= (double)view_count(view);
    return reduction < REDUCE_ARGMIN ? result : position;
}

static int fold(const void *data, const struct host_tensor *inputs,
                const struct host_tensor *output, struct error *err) {
    const struct reduce_attributes *attributes = data;
    bool centred = TERM_HAS_CENTRE(attributes->term);
    struct host_tensor block = inputs[0];
    struct view kept = inputs[0].view;
    const struct view *views[] = {&output->view, &kept, centred ? &inputs[1].view : &kept};
    struct walk walk;

    for (int axis = 0; axis < kept.rank; axis++) {
        block.view.dims[axis] /= output->view.dims[axis];
        kept.dims[axis] = output->view.dims[axis];
    }
    for (walk_start(&walk, views, COUNT_OF(views)); !walk.done; walk_next_run(&walk)) {
        for (int64_t i = 0; i < walk.run; i++) {
            union scalar centre = {.f = 0};
            if (centred)
                centre = scalar_load(inputs[1].view.dtype, inputs[1].data, walk_index(&walk, 2, i));
            block.view.offset = (int32_t)walk_index(&walk, 1, i);
            scalar_store(output->view.dtype, output->data, walk_index(&walk, 0, i),
                         fold_one(attributes, &block, centre.f));
        }
    }
    return 0;
}

#define REDUCING_KERNEL(family, input, output)                                       \
    {                                                                                \
        .name = (family), .shaders = {&reduce_shader, &reduce_split_shader},         \
        .program_operands = SLOTS - 1 - SLOT_COUNTERS,                               \
        .input_narrowing = {input, NARROW_LIKE_INPUT}, .output_narrowing = (output), \
        .describe = describe, .offer = offer, .prepare = prepare, .fold = fold,      \
    }

const struct kernel reduce_kernel = REDUCING_KERNEL("reduce", NARROW_LIKE_INPUT, NARROW_LIKE_INPUT);
const struct kernel reduce_total_kernel =
    REDUCING_KERNEL("reduce_total", NARROW_LIKE_INPUT, NARROW_NEVER);
const struct kernel reduce_scores_kernel =
    REDUCING_KERNEL("reduce_scores", NARROW_NEVER, NARROW_NEVER);
const struct kernel moments_kernel = {
    .name = "moments",
    .shaders = {&reduce_shader, &reduce_split_shader},
    .input_narrowing = {NARROW_LIKE_INPUT},
    .output_narrowing = NARROW_NEVER,
    .describe = describe,
    .offer = offer,
    .prepare = prepare,
};
