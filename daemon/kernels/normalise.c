#include "kernels/normalise.h"

#include "base/half.h"
#include "kernels/launch.h"

extern const struct shader normalise_shader;

enum {
    KNOB_LANES,
    KNOB_ITEMS,
    KNOB_TEAM, /* 0: as many threads as the row's length asks for */
};

enum {
    DEFAULT_THREADS = 128,
    /* One number for all usual lengths, so that they share a pipeline. */
    DEFAULT_ITEMS = 4,
    DEFAULT_REGISTERS = 96, /* that a thread needs for so many */
    LONE_ROW_THREADS = 256,
    /* Fewer threads than this read a long row in scattered pieces. */
    COALESCED_TEAM = 8,
    PREFETCHED_ELEMENTS_MAX = 24,
    THREAD_ELEMENTS_MAX = NORMALISE_ROW_MAX / DEFAULT_THREADS,
};

static uint32_t row_length(const struct problem *problem) {
    return problem->output.dims[problem->output.rank - 1];
}

static uint32_t widest_lanes(const struct problem *problem) {
    const struct view *input = &problem->inputs[0];
    bool eight = input->dtype == DTYPE_F16 && problem->output.dtype == DTYPE_F16 &&
                 row_length(problem) % 8 == 0 && view_is_aligned(input, input->rank - 1, 8);
    return eight ? 8 : 4;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct normalise_attributes *attributes = problem->attributes;

    key->global_size[0] = row_length(problem);
    key->global_size[1] = view_count(&problem->output) / row_length(problem);
    key_detail(key, " kind=%u", attributes->kind);
    *flops = (double)view_count(&problem->output) * (6 + problem->program.step_count);
}

/* A whole subgroup if the row has that many items, and more if its threads cannot hold them. */
static uint32_t fitting_team(const struct caps *caps, uint32_t row_items, uint32_t thread_items,
                             uint32_t threads) {
    uint32_t team = 1;

    while (team < threads && team < row_items &&
           (team < caps->subgroup_size || team * thread_items < row_items))
        team *= 2;
    return team;
}

/* As a decoder's step is. Each then gets a workgroup. */
static bool is_short_of_rows(const struct problem *problem, const struct caps *caps) {
    const struct normalise_attributes *attributes = problem->attributes;
    uint64_t rows = view_count(&problem->output) / row_length(problem);

    return attributes->kind > NORMALISE_LOG_SOFTMAX && caps->vendor != VENDOR_SOFTWARE &&
           caps->max_invocations >= LONE_ROW_THREADS &&
           row_length(problem) > 2 * LONE_ROW_THREADS && 4 * rows <= caps->compute_units;
}

static struct variant default_variant(const struct problem *problem, const struct caps *caps) {
    const struct normalise_attributes *attributes = problem->attributes;
    uint32_t lanes = widest_lanes(problem);
    uint32_t threads = DEFAULT_THREADS;
    uint32_t items = DEFAULT_ITEMS;

    if (is_short_of_rows(problem, caps))
        return (struct variant){
            .workgroup = {LONE_ROW_THREADS},
            .knobs = {4, ceil_div(row_length(problem), (uint64_t)4 * LONE_ROW_THREADS),
                      LONE_ROW_THREADS}};
    /* The length of a softmax's rows often changes from job to job. */
    if (attributes->kind <= NORMALISE_LOG_SOFTMAX)
        lanes = MIN(lanes, 4);
    if (caps->registers != 0 && caps->registers < DEFAULT_REGISTERS) {
        lanes = 4;
        items /= 2;
    }
    if (threads * items * lanes < row_length(problem) && 2 * threads <= caps->max_invocations)
        threads *= 2;
    while (threads * items * lanes < row_length(problem))
        items *= 2;
    /* A norm's rows keep their length, and fewer items leave room to fetch the operands early. */
    if (attributes->kind > NORMALISE_LOG_SOFTMAX) {
        uint32_t row_items = ceil_div(row_length(problem), lanes);
        items = ceil_div(row_items, fitting_team(caps, row_items, items, threads));
    }
    return (struct variant){.workgroup = {threads}, .knobs = {lanes, items}};
}

static void offer_teams(const struct problem *problem, const struct caps *caps, enum effort effort,
                        uint32_t lanes, struct variants *variants) {
    uint32_t row_items = ceil_div(row_length(problem), lanes);
    bool heavy = effort == EFFORT_HEAVY;

    for (uint32_t team = 1; team < 2 * row_items; team *= 2) {
        uint32_t items = ceil_div(row_items, team);
        if (items * lanes > THREAD_ELEMENTS_MAX || (team < COALESCED_TEAM && items > 2))
            continue;
        for (uint32_t threads = 64; threads <= (heavy ? 1024 : 256); threads *= heavy ? 2 : 4)
            offer_variant(variants, caps,
                          (struct variant){
                              .workgroup = {MAX(MAX(threads, team), caps->subgroup_size)},
                              .knobs = {lanes, items, team},
                              .baked = true,
                          });
    }
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    offer_variant(variants, caps, default_variant(problem, caps));
    if (effort == EFFORT_OFF)
        return;
    offer_teams(problem, caps, effort, widest_lanes(problem), variants);
    if (widest_lanes(problem) == 8)
        offer_teams(problem, caps, effort, 4, variants);
}

static int prepare(struct launch *launch, struct error *err) {
    const struct problem *problem = launch->problem;
    const struct normalise_attributes *attributes = problem->attributes;
    const uint32_t *knobs = launch->variant->knobs;
    uint32_t threads = launch->variant->workgroup[0];
    uint32_t row_items = ceil_div(row_length(problem), knobs[KNOB_LANES]);
    uint32_t team =
        knobs[KNOB_TEAM] ?: fitting_team(launch->caps, row_items, knobs[KNOB_ITEMS], threads);
    struct normalise_parameters parameters = {
        .team_bits = __builtin_ctz(team),
        .epsilon = float_to_bits(attributes->epsilon),
    };
    int order[LIMIT_RANK];

    for (int axis = 0; axis < LIMIT_RANK; axis++)
        order[axis] = axis;
    launch->constants[0] = attributes->kind;
    launch->constants[1] = knobs[KNOB_ITEMS];
    launch->constants[2] = launch->caps->subgroup_size;
    /* In software it hides no latency, and takes seconds to compile. */
    launch->constants[3] = launch->caps->vendor != VENDOR_SOFTWARE &&
                           knobs[KNOB_ITEMS] * knobs[KNOB_LANES] <= PREFETCHED_ELEMENTS_MAX;
    launch_parameters(launch, &parameters, sizeof parameters);
    for (uint32_t i = 0; i < problem->input_count; i++)
        launch_track(launch, 1 + (int)i, &problem->inputs[i]);
    launch_frame(launch, order, true, knobs[KNOB_LANES]);
    launch->group_count = ceil_div(launch->frame.rows, threads / team);
    return 0;
}

#define NORMALISING_KERNEL(family, input, output, ...)                                            \
    {                                                                                             \
        .name = (family), .shaders = {&normalise_shader}, .program_operands = SLOTS - 2,          \
        .input_layouts = {LAYOUT_ROWS}, .output_layout = LAYOUT_ROWS, .input_narrowing = {input}, \
        .output_narrowing = (output), .writes_in_order = true, .reads_strided = true,             \
        .describe = describe, .offer = offer, .prepare = prepare, __VA_ARGS__                     \
    }

const struct kernel normalise_kernel =
    NORMALISING_KERNEL("normalise", NARROW_LIKE_INPUT, NARROW_ALWAYS);
const struct kernel softmax_kernel =
    NORMALISING_KERNEL("softmax", NARROW_NEVER, NARROW_ALWAYS, .sums_to_one = true);
const struct kernel log_softmax_kernel =
    NORMALISING_KERNEL("log_softmax", NARROW_NEVER, NARROW_NEVER);
