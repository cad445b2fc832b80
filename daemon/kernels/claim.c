#include "kernels/claim.h"

#include "kernels/host.h"
#include "kernels/launch.h"
#include "shaders/scatter/parameters.h"

extern const struct shader claim_shader;

/* The output's elements at index 0, in the shape of the indices. */
static struct view output_track(const struct view *output, const struct view *indices, int axis) {
    struct view track = *output;

    track.dims[axis] = indices->dims[axis];
    track.strides[axis] = 0;
    return track;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    key->global_size[0] = (uint32_t)view_count(&problem->inputs[1]);
    *flops = key->global_size[0];
}

static int prepare(struct launch *launch, struct error *err) {
    int axis = ((const struct claim_attributes *)launch->problem->attributes)->axis;
    const struct view *output = &launch->problem->output;
    const struct view *indices = &launch->problem->inputs[1];
    struct view target = output_track(output, indices, axis);
    struct view coordinate = view_coordinate(indices, axis);
    struct claim_parameters parameters = {output->dims[axis], output->strides[axis]};
    int order[LIMIT_RANK] = {0};

    launch_track(launch, 0, &target);
    launch_track(launch, CLAIM_INDEX_SLOT, indices);
    launch_track(launch, CLAIM_COORDINATE_TRACK, &coordinate);
    launch_status(launch, CLAIM_STATUS_SLOT);
    launch_parameters(launch, &parameters, sizeof parameters);
    view_order(indices, order);
    launch_frame(launch, order, false, 1);
    launch->group_count = ceil_div(launch_item_count(launch), launch->variant->workgroup[0]);
    return 0;
}

static int fold(const void *data, const struct host_tensor *inputs,
                const struct host_tensor *output, struct error *err) {
    int axis = ((const struct claim_attributes *)data)->axis;
    const struct host_tensor *indices = &inputs[1];
    struct view target = output_track(&output->view, &indices->view, axis);
    struct view coordinate = view_coordinate(&indices->view, axis);
    const struct view *views[] = {&indices->view, &target, &coordinate};
    struct walk walk;

    host_copy(output, &inputs[0]);
    for (walk_start(&walk, views, COUNT_OF(views)); !walk.done; walk_next_run(&walk)) {
        for (int64_t i = 0; i < walk.run; i++) {
            int64_t position;
            if (host_position(indices, walk_index(&walk, 0, i), output->view.dims[axis], &position,
                              err) < 0)
                return -1;
            int32_t *claim = (int32_t *)output->data + walk_index(&walk, 1, i) +
                             position * output->view.strides[axis];
            *claim = MAX(*claim, (int32_t)walk_index(&walk, 2, i));
        }
    }
    return 0;
}

const struct kernel claim_kernel = {
    .name = "claim",
    .shaders = {&claim_shader},
    .updates_input = true,
    .fault = "an index is out of range",
    .describe = describe,
    .prepare = prepare,
    .fold = fold,
};
