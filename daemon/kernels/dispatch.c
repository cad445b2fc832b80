/* Turns a problem and a variant into a dispatch: slots, specialisation constants, parameters. */
#include <inttypes.h>

#include "kernels/launch.h"
#include "kernels/step_down.h"

static void bind(struct launch *launch, uint32_t slot, const struct view *view) {
    launch->slots[slot].storage = view->storage;
    launch->slots[slot].dtype = view->dtype;
}

static void specify_loader(struct launch *launch, const struct program *program) {
    uint32_t first_slot = 1 + launch->problem->input_count - program->operand_count;
    uint32_t *constants = launch->constants;

    constants[LOADER_FORM_CONSTANT] =
        program->step_count | program->operand_count << 8 | first_slot << 16;
    memcpy(constants + LOADER_STEP_CONSTANTS, program->steps, LOADER_STEPS * sizeof(uint32_t));
    for (int i = 0; i < LOADER_IMMEDIATES; i++)
        constants[LOADER_IMMEDIATE_CONSTANTS + i] = (uint32_t)program->immediates[i];
}

static void start_launch(struct launch *launch) {
    const struct problem *problem = launch->problem;
    const struct program *program = &problem->program;

    launch->shader = problem->kernel->shaders[launch->variant->algorithm % KERNEL_SHADERS];
    launch->lanes = 1;
    if (problem->narrows)
        launch->range_checks =
            CHECK_OVERFLOW | (problem->kernel->sums_to_one ? 0 : CHECK_UNDERFLOW);
    if (problem->loader)
        specify_loader(launch, &problem->loader->program);
    launch_moves_only(launch);
    for (uint32_t slot = 0; slot < SLOTS; slot++)
        bind(launch, slot, &(struct view){.storage = NO_STORAGE, .dtype = DTYPE_F32});

    bind(launch, 0, &problem->output);
    launch_track(launch, 0, &problem->output);
    for (uint32_t i = problem->kernel->updates_input; i < problem->input_count; i++) {
        bind(launch, 1 + i, &problem->inputs[i]);
        launch->needs_f64 |= problem->inputs[i].dtype == DTYPE_F64;
    }
    for (uint32_t i = 0; i < program->operand_count; i++) {
        bind(launch, SLOTS - 1 - i, &program->operands[i]);
        launch_track(launch, SLOTS - 1 - (int)i, &program->operands[i]);
    }
    for (uint32_t i = 0; i < program->immediate_count; i++) {
        AT(launch->frame.immediates, 2 * i) = (uint32_t)program->immediates[i];
        AT(launch->frame.immediates, 2 * i + 1) = (uint32_t)(program->immediates[i] >> 32);
    }
}

static uint32_t slot_access(const struct launch *launch, uint32_t index) {
    const struct slot *slot = &launch->slots[index];
    const struct frame_parameters *frame = &launch->frame;
    uint32_t stride = AT(frame->strides, FRAME_AXES * index);

    if (slot->tracked && slot->storage == NO_STORAGE)
        return ACCESS_INDEX;
    if (!slot->tracked || launch->lanes == 1)
        return ACCESS_STRIDED;
    if (stride != 1)
        return stride == 0 && index != 0 ? ACCESS_SPLAT : ACCESS_STRIDED;

    uint32_t alignment = dtype_size(slot->dtype) == 2 ? launch->lanes : 4;
    bool aligned = frame_is_aligned(frame, index, alignment) && slot->free_strides % alignment == 0;
    /* A vector that hangs over the end of its buffer may read as all zeros. */
    int64_t extent = view_extent(&slot->track) + slot->free_reach;
    uint64_t reach = round_up(extent, alignment) * dtype_size(slot->dtype);
    bool inside = index == 0 || reach <= launch->plan->storages.items[slot->storage].bytes;
    return aligned && inside ? ACCESS_VECTOR : ACCESS_STRIDED;
}

static int pick_build(const struct launch *launch, const struct spirv **ret, struct error *err) {
    const struct shader *shader = launch->shader;

    if (launch->needs_f64 && !caps_have(launch->caps, FEATURE_F64))
        return error_set(err, ERROR_UNSUPPORTED, "this device has no float64 arithmetic");
    for (size_t i = shader->build_count; i-- > 0;) {
        uint32_t needs = shader->builds[i].needs;
        if (caps_have(launch->caps, needs) && launch->needs_f64 == ((needs & FEATURE_F64) != 0)) {
            *ret = &shader->builds[i];
            return 0;
        }
    }
    return error_set(err, ERROR_UNSUPPORTED, "%s is not supported %s",
                     launch->problem->kernel->name,
                     launch->needs_f64 ? "in float64" : "on this device");
}

/* Of the unbaked pipeline. */
static int specialise(const struct launch *launch, uint32_t *constants, struct pipeline_key *key,
                      struct error *err) {
    const struct program *program = &launch->problem->program;

    memset(constants, 0, CONSTANT_WORDS * sizeof *constants);
    memcpy(constants, launch->variant->workgroup, sizeof launch->variant->workgroup);
    constants[CONSTANT_LANES] = launch->lanes;
    constants[CONSTANT_RAGGED] = launch->frame.dims[0][0] % launch->lanes != 0;
    constants[CONSTANT_RANK] = launch->frame.rank > 4 ? FRAME_AXES : launch->frame.rank > 2 ? 4 : 2;
    constants[CONSTANT_RANGE_CHECKS] = launch->range_checks;
    constants[CONSTANT_STEP_COUNT] = program->step_count;
    constants[CONSTANT_OPERAND_COUNT] = program->operand_count;
    for (uint32_t slot = 0; slot < SLOTS; slot++)
        constants[CONSTANT_SLOTS + slot] = launch->slots[slot].dtype | slot_access(launch, slot)
                                                                           << 8;
    memcpy(constants + CONSTANT_STEPS, program->steps, program->step_count * sizeof(uint32_t));
    memcpy(constants + CONSTANT_KERNEL, launch->constants, sizeof launch->constants);

    key->constants = constants;
    key->constant_count = CONSTANT_WORDS;
    key->subgroup = launch->variant->subgroup;
    return pick_build(launch, &key->spirv, err);
}

static int keep_pipeline(struct plan *plan, const struct launch *launch, struct pipeline_key *key,
                         struct error *err) {
    uint32_t *constants = ARENA_NEW(plan->memory, uint32_t, CONSTANT_WORDS);

    return constants ? specialise(launch, constants, key, err) : error_no_memory(err);
}

static int add_parameters_to_key(struct plan *plan, const struct dispatch *dispatch,
                                 struct pipeline_key *key, struct error *err) {
    size_t count = CONSTANT_WORDS + dispatch->parameter_words;
    uint32_t *constants = ARENA_NEW(plan->memory, uint32_t, count);

    if (!constants)
        return error_no_memory(err);
    memcpy(constants, key->constants, CONSTANT_WORDS * sizeof *constants);
    memcpy(constants + CONSTANT_WORDS, plan->literals.items + dispatch->parameters,
           dispatch->parameter_words * sizeof *constants);
    constants[CONSTANT_BAKED] = true;
    key->constants = constants;
    key->constant_count = count;
    return 0;
}

int kernel_bake(struct plan *plan, const struct caps *caps, struct dispatch *dispatch,
                struct error *err) {
    struct pipeline_key key = dispatch->pipeline;

    if (add_parameters_to_key(plan, dispatch, &key, err) < 0)
        return -1;
    if (caps->spills && caps->spills->find(caps->spills, &key) > dispatch->spills)
        return 0;
    dispatch->pipeline = key;
    dispatch->variant.baked = 1;
    return 0;
}

int unbaked_pipeline(const struct plan *plan, const struct problem *problem,
                     const struct variant *variant, const struct caps *caps,
                     uint32_t constants[CONSTANT_WORDS], struct pipeline_key *ret,
                     struct error *err) {
    struct launch launch = {.plan = plan, .problem = problem, .variant = variant, .caps = caps};

    start_launch(&launch);
    if (problem->kernel->prepare(&launch, err) < 0)
        return -1;
    return specialise(&launch, constants, ret, err);
}

static int assign_slots(struct plan *plan, const struct launch *launch, struct dispatch *dispatch,
                        struct error *err) {
    dispatch->written_slots = 1;
    dispatch->status = NO_STORAGE;
    for (uint32_t i = 0; i < SLOTS; i++) {
        const struct slot *slot = &launch->slots[i];
        dispatch->slots[i] = slot->storage;
        if (slot->bytes > 0) {
            if (plan_add_storage(plan, slot->space, 0, slot->bytes, &dispatch->slots[i], err) < 0)
                return -1;
            dispatch->written_slots |= 1U << i;
            if (slot->space == SPACE_STATUS)
                dispatch->status = dispatch->slots[i];
        }

        storage_id id = dispatch->slots[i];
        uint64_t bytes = id == NO_STORAGE ? 0 : plan->storages.items[id].bytes;
        if (bytes > launch->caps->max_buffer_range)
            return error_set(err, ERROR_LIMIT,
                             "a tensor of %" PRIu64 " MiB is past this device's buffer range of "
                             "%" PRIu64 " MiB; try a smaller batch or input",
                             ceil_div(bytes, MIB), launch->caps->max_buffer_range / MIB);
    }
    return 0;
}

static double distinct_bytes(const struct view *view) {
    double bytes = view->storage == NO_STORAGE ? 0 : (double)dtype_size(view->dtype);

    for (int axis = 0; axis < view->rank; axis++)
        bytes *= view->strides[axis] != 0 ? view->dims[axis] : 1;
    return bytes;
}

static void estimate_work(const struct launch *launch, struct dispatch *dispatch) {
    const struct problem *problem = launch->problem;
    struct tuning_key key = {.global_size = {(uint32_t)view_count(&problem->output), 1, 1}};

    dispatch->flops = key.global_size[0];
    if (problem->kernel->describe)
        problem->kernel->describe(problem, &key, &dispatch->flops);
    memcpy(dispatch->global_size, key.global_size, sizeof key.global_size);

    dispatch->bytes = distinct_bytes(&problem->output);
    for (uint32_t i = 0; i < problem->input_count; i++)
        dispatch->bytes += distinct_bytes(&problem->inputs[i]);
    for (uint32_t i = 0; i < problem->program.operand_count; i++)
        dispatch->bytes += distinct_bytes(&problem->program.operands[i]);
    if (launch->bytes > 0)
        dispatch->bytes = launch->bytes;
    dispatch->flops /= MAX(launch->runs, 1);
    dispatch->bytes /= MAX(launch->runs, 1);
}

static int check_extent(const struct launch *launch, struct error *err) {
    if (launch->loop_turns > launch->caps->max_loop_turns)
        return error_set(err, ERROR_LIMIT,
                         "a thread would loop %" PRIu64
                         " times, past this driver's limit of %" PRIu32,
                         launch->loop_turns, launch->caps->max_loop_turns);
    if (launch->group_count > INT32_MAX)
        return error_set(err, ERROR_LIMIT, "the operator needs too many workgroups");
    return 0;
}

static bool lacks_weights(const struct plan *plan, const struct problem *problem,
                          const struct variant *variant) {
    return problem->kernel->sampling_algorithms >> variant->algorithm % KERNEL_SHADERS & 1 &&
           plan->storages.items[problem->inputs[1].storage].space != SPACE_WEIGHT;
}

int kernel_dispatch(struct plan *plan, const struct problem *problem, const struct variant *variant,
                    const struct caps *caps, struct dispatch *ret, struct error *err) {
    struct dispatch dispatch = {.problem = *problem, .variant = *variant, .label = ""};
    struct launch launch = {
        .plan = plan, .problem = problem, .variant = &dispatch.variant, .caps = caps};
    uint32_t block[PARAMETER_BLOCK_BYTES / 4] = {0};

    if (lacks_weights(plan, problem, variant))
        kernel_choose(problem, caps, NULL, &dispatch.variant);
    if (step_down(plan, problem, caps, &dispatch.variant, &dispatch.spills, err) < 0)
        return -1;
    start_launch(&launch);
    if (problem->kernel->prepare(&launch, err) < 0 || check_extent(&launch, err) < 0)
        return -1;

    launch.frame.group_count = (uint32_t)launch.group_count;
    memcpy(block, &launch.frame, sizeof launch.frame);
    memcpy(block + FRAME_WORDS, launch.parameters, launch.parameter_bytes);
    dispatch.parameter_words = FRAME_WORDS + launch.parameter_bytes / 4;
    if (keep_pipeline(plan, &launch, &dispatch.pipeline, err) < 0 ||
        assign_slots(plan, &launch, &dispatch, err) < 0 ||
        plan_add_literal(plan, block, sizeof block, &dispatch.parameters, err) < 0 ||
        (dispatch.variant.baked &&
         add_parameters_to_key(plan, &dispatch, &dispatch.pipeline, err) < 0))
        return -1;

    dispatch.shader = launch.shader;
    dispatch.image = launch.image;
    dispatch.packing = launch.packing;
    dispatch.texels = launch.texels;
    dispatch.paths = launch.paths;
    dispatch.range_checks = launch.range_checks;
    plan->checks_range |= launch.range_checks != 0;
    dispatch.loop_turns = launch.loop_turns;
    dispatch.fault = problem->kernel->fault;
    dispatch.groups[1] = (uint32_t)MAX(ceil_div(launch.group_count, GROUPS_PER_ROW), 1);
    dispatch.groups[0] = (uint32_t)ceil_div(launch.group_count, dispatch.groups[1]);
    dispatch.groups[2] = 1;
    dispatch.runs = launch.runs;
    estimate_work(&launch, &dispatch);
    *ret = dispatch;
    return 0;
}
