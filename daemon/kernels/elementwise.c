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

static void frame_order(const struct problem *problem, int order[LIMIT_RANK]) {
    const struct elementwise_attributes *attributes = problem->attributes;
    const struct view *output = &problem->output;

    view_order(output, order);
    if (attributes && attributes->reads_host && output->rank > 0 &&
        output->dims[order[output->rank - 1]] > SHORT_AXIS)
        view_order(&problem->program.operands[0], order);
}

/* The length of the frame's rows, as far as it matters for the number of lanes. */
static int64_t column_count(const struct problem *problem) {
    const struct view *output = &problem->output;
    int order[LIMIT_RANK] = {0};
    int64_t columns = 1;

    frame_order(problem, order);
    for (int i = output->rank - 1; i >= 0 && columns < SHORT_AXIS; i--) {
        if (columns > 1 && output->strides[order[i]] != columns)
            break;
        columns *= output->dims[order[i]];
    }
    return columns;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct view *output = &problem->output;
    int order[LIMIT_RANK] = {0};

    frame_order(problem, order);
    int axis = output->rank > 0 ? order[output->rank - 1] : 0;
    key_detail(key, " strides=%d", MIN(abs(output->strides[axis]), 2));
    for (uint32_t i = 0; i < problem->program.operand_count; i++)
        key_detail(key, ",%d", MIN(abs(problem->program.operands[i].strides[axis]), 2));
    *flops = (double)view_count(output) * problem->program.step_count;
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    int64_t columns = problem_is_wide(problem) ? 1 : column_count(problem);
    uint32_t lanes[] = {columns >= 3 ? 4 : 1, columns >= 8 ? 8 : 1, 1};

    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        offer_workgroups(variants, caps, effort, (struct variant){.knobs = {lanes[i]}}, 128, true);
}

static int prepare(struct launch *launch, struct error *err) {
    int order[LIMIT_RANK] = {0};

    frame_order(launch->problem, order);
    launch_frame(launch, order, false, launch->variant->knobs[KNOB_LANES]);
    launch->group_count = ceil_div(launch_item_count(launch), launch->variant->workgroup[0]);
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
