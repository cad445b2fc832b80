#include "kernels/elementwise.h"

#include "kernels/launch.h"

extern const struct shader elementwise_shader;

enum {
    KNOB_LANES
};

/* An axis this short is walked by one thread, so the next one out is what threads share. */
enum {
    SHORT_AXIS = 8
};

enum {
    TRICKLING_THREADS = 16384, /* enough to keep the bus busy */
    TRICKLING_WORKGROUP = 1024,
};

static bool trickles(const struct problem *problem) {
    const struct elementwise_attributes *attributes = problem->attributes;

    return attributes && attributes->trickles;
}

static void frame_order(const struct problem *problem, int order[LIMIT_RANK]) {
    const struct elementwise_attributes *attributes = problem->attributes;
    const struct view *output = &problem->output;

    view_order(output, order);
    if (attributes && attributes->reads_host && output->rank > 0 &&
        output->dims[order[output->rank - 1]] > SHORT_AXIS)
        view_order(&problem->program.operands[0], order);
}

/* The frame as it would be laid out, to see what its rows are like. */
static struct frame_parameters frame_of(const struct problem *problem) {
    struct launch launch = {0};
    int order[LIMIT_RANK] = {0};

    launch_track(&launch, 0, &problem->output);
    for (uint32_t i = 0; i < problem->program.operand_count; i++)
        launch_track(&launch, 1 + (int)i, &problem->program.operands[i]);
    frame_order(problem, order);
    launch_frame(&launch, order, false, 1);
    return launch.frame;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct view *output = &problem->output;
    int order[LIMIT_RANK] = {0};

    frame_order(problem, order);
    int axis = output->rank > 0 ? order[output->rank - 1] : 0;
    key_detail(key, " strides=%d", MIN(abs(output->strides[axis]), 2));
    for (uint32_t i = 0; i < problem->program.operand_count; i++)
        key_detail(key, ",%d", MIN(abs(problem->program.operands[i].strides[axis]), 2));
    if (trickles(problem))
        key_detail(key, " trickles");
    *flops = (double)view_count(output) * problem->program.step_count;
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    struct frame_parameters frame = frame_of(problem);
    uint32_t columns = problem_is_wide(problem) ? 1 : frame.dims[0][0];
    uint32_t most = columns >= 8 ? 8 : 4;
    /* Lanes that cannot be stored as one vector scatter the stores of neighbouring threads. */
    bool vectors = frame_is_aligned(&frame, 0, 4);
    uint32_t lanes[] = {vectors ? 4 : 1, vectors ? 1 : 4, most};

    if (trickles(problem)) {
        offer_workgroups(variants, caps, EFFORT_OFF,
                         (struct variant){.knobs = {columns < 3 ? 1 : lanes[0]}},
                         TRICKLING_WORKGROUP, false);
        return;
    }
    if (columns < 3) {
        offer_workgroups(variants, caps, effort, (struct variant){.knobs = {1}}, 128, true);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        offer_workgroups(variants, caps, effort, (struct variant){.knobs = {lanes[i]}}, 128, true);
}

static int prepare(struct launch *launch, struct error *err) {
    int order[LIMIT_RANK] = {0};

    frame_order(launch->problem, order);
    launch_frame(launch, order, false, launch->variant->knobs[KNOB_LANES]);
    launch->group_count = ceil_div(launch_item_count(launch), launch->variant->workgroup[0]);
    launch->constants[0] = trickles(launch->problem);
    if (trickles(launch->problem)) {
        launch->group_count =
            MIN(launch->group_count, TRICKLING_THREADS / launch->variant->workgroup[0]);
        launch->loop_turns = ceil_div(launch_item_count(launch), TRICKLING_THREADS);
    }
    return 0;
}

const struct kernel elementwise_kernel = {
    .name = "elementwise",
    .shaders = {&elementwise_shader},
    .program_operands = SLOTS - 1,
    .describe = describe,
    .offer = offer,
    .prepare = prepare,
};
