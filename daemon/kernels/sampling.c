#include "kernels/sampling.h"

enum {
    /* Eight lanes halve the threads, so they are the default only with this many a compute unit. */
    AMPLE_THREADS = 1024
};

/* The output's innermost axis in memory. */
static int column_axis(const struct problem *problem) {
    int order[LIMIT_RANK] = {0};

    view_order(&problem->output, order);
    return order[problem->output.rank - 1];
}

void sampling_offer(const struct problem *problem, uint32_t position_axes, bool bake,
                    const struct caps *caps, enum effort effort, struct variants *variants) {
    int axis = column_axis(problem);
    bool one_lane = problem_is_wide(problem) || (position_axes >> axis & 1);
    int32_t columns = one_lane ? 1 : problem->output.dims[axis];
    uint32_t four = columns >= 3 ? 4 : 1;
    uint32_t eight = columns >= 8 ? 8 : four;
    bool prefer_eight =
        dtype_size(problem->inputs[0].dtype) == 2 && columns % 8 == 0 &&
        view_count(&problem->output) / 8 >= (int64_t)caps->compute_units * AMPLE_THREADS;
    uint32_t lanes[] = {prefer_eight ? eight : four, four, eight};

    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        offer_workgroups(variants, caps, effort, (struct variant){.knobs = {lanes[i]}}, 128, bake);
}

void sampling_describe(const struct problem *problem, struct tuning_key *key) {
    int axis = column_axis(problem);

    key_detail(key, " columns=%d stride=%d", axis, MIN(abs(problem->inputs[0].strides[axis]), 2));
}
