#include "kernels/scan.h"

#include "kernels/host.h"
#include "kernels/launch.h"
#include "kernels/scalar.h"
#include "shaders/include/opcodes.h"
#include "shaders/scan/parameters.h"

extern const struct shader scan_shader;

/* Shorter stretches save less than it costs to pass their totals on. */
enum {
    STRETCH_MIN = 8
};

static union scalar identity(const struct scan_attributes *attributes, enum dtype dtype) {
    return scalar_cast((union scalar){.i = attributes->opcode == OP_MUL}, DTYPE_I64, dtype);
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct view *output = &problem->output;

    key->global_size[0] = output->dims[output->rank - 1];
    key->global_size[1] = view_count(output) / key->global_size[0];
    *flops = 2 * (double)view_count(output);
}

static int prepare(struct launch *launch, struct error *err) {
    const struct scan_attributes *attributes = launch->problem->attributes;
    const struct view *input = &launch->problem->inputs[0];
    uint32_t threads = launch->variant->workgroup[0];
    uint32_t length = input->dims[input->rank - 1];
    uint32_t team = 1;
    uint64_t start = 0;
    int order[LIMIT_RANK];

    while (team < threads && 2 * team * STRETCH_MIN <= length)
        team *= 2;
    scalar_store(input->dtype, &start, 0, identity(attributes, input->dtype));
    start = register_bits(input->dtype, start);
    struct scan_parameters parameters = {team, ceil_div(length, team), (uint32_t)start,
                                         (uint32_t)(start >> 32)};

    for (int axis = 0; axis < LIMIT_RANK; axis++)
        order[axis] = axis;
    launch->constants[0] = attributes->opcode;
    launch->constants[1] = attributes->exclusive;
    launch_parameters(launch, &parameters, sizeof parameters);
    launch_track(launch, 1, input);
    launch_frame(launch, order, true, 1);
    launch->group_count = ceil_div(launch->frame.rows, threads / team);
    launch->loop_turns = 2 * (uint64_t)parameters.stretch + team;
    return 0;
}

static int fold(const void *data, const struct host_tensor *inputs,
                const struct host_tensor *output, struct error *err) {
    const struct scan_attributes *attributes = data;
    const struct view *view = &inputs->view;
    int64_t length = view->dims[view->rank - 1];
    int64_t index = 0;
    union scalar total = {0};
    struct walk walk;

    for (walk_start(&walk, &view, 1); !walk.done; walk_next_run(&walk)) {
        for (int64_t i = 0; i < walk.run; i++, index++) {
            union scalar pair[3] = {
                index % length == 0 ? identity(attributes, view->dtype) : total,
                scalar_load(view->dtype, inputs->data, walk_index(&walk, 0, i)),
            };
            total = scalar_apply(attributes->opcode, view->dtype, view->dtype, pair);
            scalar_store(view->dtype, output->data, index, attributes->exclusive ? pair[0] : total);
        }
    }
    return 0;
}

/* It runs no program, whose own loops would multiply with its loop over the stretch. */
const struct kernel scan_kernel = {
    .name = "scan",
    .shaders = {&scan_shader},
    .describe = describe,
    .prepare = prepare,
    .fold = fold,
};
