#include "compiler/loader_program.h"

#include "ops/core/evaluate.h"

static bool is_half_or_single(const struct value *value) {
    return value->dtype == DTYPE_F16 || value->dtype == DTYPE_F32;
}

static bool lists_channels(struct value *operand, int channel_axis) {
    const struct value *list = value_without_broadcast(operand);
    int64_t channels = operand->shape.dims[channel_axis];

    return is_half_or_single(list) && (list != operand || list->folded) &&
           value_count(list) == channels && list->shape.dims[channel_axis] == channels;
}

struct value *find_source_beside_lists(const struct group *group, int channel_axis) {
    struct group_sources sources;
    struct value *source = group->anchor;

    find_sources(group, &sources);
    for (uint32_t i = 0; i < sources.operand_count; i++) {
        if (lists_channels(sources.operands[i], channel_axis))
            continue;
        if (source)
            return NULL;
        source = sources.operands[i];
    }
    return source;
}

static uint32_t with_arguments(uint32_t step, const uint32_t *registers) {
    return program_step(STEP_OPCODE(step), STEP_FROM(step), STEP_TO(step),
                        registers[STEP_ARGUMENT(step, 0)], registers[STEP_ARGUMENT(step, 1)],
                        registers[STEP_ARGUMENT(step, 2)]);
}

/* Registers hold floats anyway, and what ends up as halves need not be rounded on the way. */
static void drop_casts(struct program *program, bool gives_halves) {
    const struct program given = *program;
    uint32_t registers[REGISTERS];

    program->step_count = 0;
    memset(program->steps, 0, sizeof program->steps);
    for (uint32_t i = 0; i < REGISTERS; i++)
        registers[i] = i;
    for (uint32_t i = 0; i < given.step_count; i++) {
        uint32_t step = with_arguments(given.steps[i], registers);
        bool is_idle = STEP_OPCODE(step) == OP_CAST && dtype_is_float(STEP_FROM(step)) &&
                       (STEP_TO(step) == DTYPE_F32 || (STEP_TO(step) == DTYPE_F16 && gives_halves));
        registers[REGISTER_STEPS + i] =
            is_idle ? STEP_ARGUMENT(step, 0) : REGISTER_STEPS + program->step_count;
        if (!is_idle)
            program->steps[program->step_count++] = step;
    }
}

bool encode_loader(const struct compilation *c, const struct value *kernel,
                   const struct group *steps, bool has_lists, struct absorbed_group *ret) {
    struct program *program = &ret->loader.program;
    struct group_sources sources;

    if (!steps->seed || !is_half_or_single(steps->seed) || has_wide_steps(steps))
        return false;
    find_sources(steps, &sources);
    if (sources.operand_count > LOADER_OPERANDS || sources.immediate_count > LOADER_IMMEDIATES)
        return false;
    ret->has_lists = has_lists;
    for (uint32_t i = 0; i < sources.operand_count; i++)
        ret->operands[i] =
            has_lists ? value_without_broadcast(sources.operands[i]) : sources.operands[i];
    *program = encode_program(steps, &sources);
    drop_casts(program, kernel->inputs[0]->dtype == DTYPE_F16);

    find_sources(placement_of(c, kernel)->group, &sources);
    return program->step_count <= LOADER_STEPS &&
           1 + kernel->input_count + program->operand_count + sources.operand_count <= SLOTS;
}

bool find_stored_view(const struct compilation *c, const struct value *value, struct view *ret) {
    if (value_is_view(value))
        return !value->folded && find_stored_view(c, value->inputs[0], ret) &&
               apply_view(value, ret, ret);
    *ret = placement_of(c, value)->view;
    return is_stored(c, value) &&
           c->plan->storages.items[ret->storage].bytes <= c->builder.caps->max_buffer_range;
}
