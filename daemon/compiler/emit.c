/* Makes a dispatch of each group, and the copies that layouts, types and a client's memory need. */
#include "compiler/compilation.h"
#include "kernels/convolution.h"
#include "kernels/elementwise.h"
#include "ops/core/evaluate.h"

enum {
    LABEL_NAME_MAX = 200,
    LABEL_TYPE_MAX = 32,
    /* For more results, their threads' reads across the bus take longer than a copy's barrier. */
    INDEXED_IN_PLACE_MAX = 1 << 16,
    /* And for more, scattered reads of the device's memory do. */
    STRIDED_ELEMENTS_MAX = 1 << 18,
};

/* What a reader needs of a tensor. */
struct need {
    enum layout layout;
    enum dtype dtype;            /* DTYPE_NONE: any */
    bool takes_inputs;           /* it may read a job's input in place */
    bool takes_counts;           /* it may have no storage: an iota */
    struct narrow_reader reader; /* that asks for the type */
};

static const struct need any_source = {.takes_inputs = true, .takes_counts = true};

struct copy {
    struct view view;
    struct copy *next;
};

static struct view view_for(struct compilation *c, struct value *value, struct need need);

static void *keep(struct compilation *c, const void *data, size_t bytes) {
    return arena_copy(c->plan->memory, data, bytes);
}

/* A copy of halves changes nothing, and an output's type is the model's to choose. */
static bool narrows(const struct compilation *c, const struct problem *problem) {
    const struct program *program = &problem->program;
    bool copies_halves = problem->kernel == &elementwise_kernel && program->step_count == 0 &&
                         program->operands[0].dtype == DTYPE_F16;

    return problem->output.dtype == DTYPE_F16 && lies_in(c, &problem->output, SPACE_ARENA) &&
           !copies_halves;
}

/* `site` is to be kept wide if the results do not fit. */
static struct dispatch *add_dispatch(struct compilation *c, struct problem *problem,
                                     const char *label, site_id site) {
    struct builder *b = &c->builder;
    struct variant variant;
    struct dispatch dispatch;

    problem->narrows = narrows(c, problem);
    enum match match = choose_variant(c, problem, &variant);
    if (kernel_dispatch(c->plan, problem, &variant, b->caps, &dispatch, b->err) < 0) {
        if (!c->note_refusal)
            fail_with_error(b);
        c->note_refusal(c);
        return ARENA_NEW(b->arena, struct dispatch, 1);
    }
    dispatch.tuned = match == MATCH_EXACT;
    if (c->options.bakes && dispatch_may_bake(&dispatch) &&
        kernel_bake(c->plan, b->caps, &dispatch, b->err) < 0)
        fail_with_error(b);
    dispatch.label = label;
    dispatch.result_site = site;
    dispatch.operand_site = site_of(b->node, SITE_OPERANDS);
    if (!ARRAY_PUSH(NULL, &c->plan->dispatches, dispatch))
        fail(b, ERROR_NO_MEMORY, "out of host memory");
    return &c->plan->dispatches.items[c->plan->dispatches.count - 1];
}

/* Returns the last dispatch. Any others are made like it by bind_wholes(). */
static struct dispatch *add_problem(struct compilation *c, struct problem *problem,
                                    const struct value *anchor, const char *label, site_id site) {
    struct problems parts = split_problem(c, problem, anchor);
    size_t first = c->plan->dispatches.count;
    struct dispatch *last = NULL;

    ARRAY_FOREACH (part, &parts)
        last = add_dispatch(c, part, label, site);
    if (last)
        ARRAY_PUSH(c->builder.arena, &c->splits, (struct split){first, c->plan->dispatches.count});
    return last ?: add_dispatch(c, problem, label, site);
}

static site_id result_site(const struct value *value) {
    return site_of(value->origin, SITE_RESULTS);
}

static struct dispatch *add_elementwise(struct compilation *c, const struct view *output,
                                        const struct program *program, const char *label,
                                        site_id site) {
    static const struct elementwise_attributes whole = {.reads_host = true};
    static const struct elementwise_attributes chunk = {.reads_host = true, .trickles = true};
    struct problem problem = {
        .kernel = &elementwise_kernel, .output = *output, .program = *program};

    if (program->operand_count > 0 && lies_in(c, program->operands, SPACE_INPUT)) {
        problem.attributes = moves_in_chunks(c, program->operands->storage) ? &chunk : &whole;
        problem.attribute_bytes = sizeof whole;
    }
    return add_problem(c, &problem, NULL, label, site);
}

/* The repeat in each of whose turns the value is computed, or NULL. */
static struct repeat *repeat_of(struct compilation *c, const struct value *value) {
    if (!value->turn)
        return NULL;

    struct placement *placement = placement_of(c, value->turn);
    if (!placement->repeat)
        placement->repeat = ARENA_NEW(c->plan->memory, struct repeat, 1);
    return placement->repeat;
}

static void copy_view(struct compilation *c, const struct view *to, const struct view *from,
                      site_id site, const struct repeat *repeat) {
    struct program program = {.operand_count = 1, .operands = keep(c, from, sizeof *from)};
    const char *label = "copy";

    if (lies_in(c, to, SPACE_OUTPUT))
        label = "write output";
    else if (lies_in(c, from, SPACE_INPUT))
        label = "read input";
    else if (c->builder.node)
        label = arena_printf(c->plan->memory, "copy for %.200s", c->builder.node->name);
    add_elementwise(c, to, &program, label, site)->repeat = repeat;
}

/* A reshape that strides cannot express is done by the copy itself where `to` allows. */
static void copy_value(struct compilation *c, struct view to, struct value *value, site_id site) {
    if (value->kind == VALUE_RESHAPE && !value->folded && !placement_of(c, value)->has_view &&
        view_reshape(&to, &value->inputs[0]->shape, &to))
        value = value->inputs[0];

    struct need need = any_source;
    need.takes_inputs = value->kind != VALUE_BROADCAST;
    struct view from = view_for(c, value, need);
    if (!view_same(&from, &to))
        copy_view(c, &to, &from, site, repeat_of(c, value));
}

/* For a dispatch in a repeat, which cannot read a job's input. */
static struct view view_in_turn(struct compilation *c, struct value *value) {
    return view_for(c, value, (struct need){.takes_counts = true});
}

/* What a kernel updates in a repeat is copied afresh in each turn, even if it never changes. */
static void copy_for_update(struct compilation *c, const struct view *to,
                            const struct group *group) {
    struct value *value = group->anchor->inputs[0];

    if (!group->anchor->turn) {
        copy_value(c, *to, value, result_site(group->root));
        return;
    }
    struct view from = view_in_turn(c, value);
    copy_view(c, to, &from, result_site(group->root), repeat_of(c, group->anchor));
}

static void materialise_reshape(struct compilation *c, struct value *value) {
    struct placement *placement = placement_of(c, value);
    struct arrangement arrangement = placement->wish;
    struct view view = arrange(c, &value->shape, placement->stored, arrangement);

    if (!view_reshape(&view, &value->inputs[0]->shape, &view))
        arrangement.chosen = false;
    view = arena_view(c, &value->shape, placement->stored, arrangement);
    copy_value(c, view, value, result_site(value));
    placement->view = view;
    placement->has_view = true;
}

static bool satisfies(const struct compilation *c, const struct view *view, struct need need) {
    if ((need.dtype != DTYPE_NONE && view->dtype != need.dtype) ||
        (!need.takes_counts && view->storage == NO_STORAGE) ||
        (!need.takes_inputs && lies_in(c, view, SPACE_INPUT)))
        return false;
    if (need.layout == LAYOUT_CHANNELS || need.layout == LAYOUT_ROWS)
        return view_is_aligned(view, need.layout == LAYOUT_CHANNELS ? 1 : view->rank - 1, 4);
    if (need.layout != LAYOUT_DENSE)
        return true;

    struct view flat;
    return view_reshape(view, &SHAPE(view_count(view)), &flat) && flat.offset == 0 &&
           (flat.strides[0] == 1 || flat.dims[0] <= 1);
}

/* A new home for the value, as `need` asks. */
static struct view make_copy(struct compilation *c, struct value *value, struct need need) {
    const struct placement *placement = placement_of(c, value);
    struct arrangement arrangement = arrangement_for(need.layout, value->shape.rank);

    if (value->folded)
        return store_constant(c, value, need.dtype ? need.dtype : value->dtype, arrangement,
                              need.reader);
    if (!arrangement.chosen)
        arrangement = placement->wish;
    struct view view =
        arena_view(c, &value->shape, need.dtype ? need.dtype : placement->stored, arrangement);
    copy_value(c, view, value, need.dtype ? need.reader.site : result_site(value));
    return view;
}

/* Repeats are not copied, and a part of a weight that differs with each shape is not stored. */
static bool view_through_source(struct compilation *c, struct value *value, struct need need,
                                struct view *ret) {
    if (value->kind != VALUE_BROADCAST && !(value->folded && value->varies && value_is_view(value)))
        return false;

    struct need inner = need;
    if (value->kind != VALUE_BROADCAST && value->kind != VALUE_SLICE)
        inner.layout = LAYOUT_ANY;
    *ret = view_for(c, value->inputs[0], inner);
    return apply_view(value, ret, ret) && satisfies(c, ret, need);
}

static struct view view_for(struct compilation *c, struct value *value, struct need need) {
    struct placement *placement = placement_of(c, value);
    struct view view;

    if (value->kind == VALUE_RESHAPE && !value->folded && !placement->has_view)
        materialise_reshape(c, value);
    if (placement->has_view && satisfies(c, &placement->view, need))
        return placement->view;
    /* A copy that was narrowed for the matrix units is no use to other readers. */
    for (const struct copy *copy = placement->copies; copy; copy = copy->next)
        if (satisfies(c, &copy->view, need) &&
            (need.dtype || dtype_size(copy->view.dtype) >= dtype_size(placement->stored)))
            return copy->view;
    if (view_through_source(c, value, need, &view))
        return view;

    struct copy copy = {.view = make_copy(c, value, need)};
    copy.next = placement->copies;
    placement->copies = arena_copy(c->builder.arena, &copy, sizeof copy);
    return copy.view;
}

static void derive_view(struct compilation *c, struct value *value) {
    struct placement *placement = placement_of(c, value);
    struct view source = view_for(c, value->inputs[0], any_source);

    placement->has_view = apply_view(value, &source, &placement->view);
}

static void emit_concat(struct compilation *c, const struct value *concat) {
    int64_t start = 0;

    for (uint32_t i = 0; i < concat->input_count; i++) {
        int64_t size = concat->inputs[i]->shape.dims[concat->axis];
        copy_value(c, view_slice(&placement_of(c, concat)->view, concat->axis, start, 1, size),
                   concat->inputs[i], result_site(concat));
        start += size;
    }
}

static char *append(char *end, const char *text, size_t most) {
    return mempcpy(end, text, strnlen(text, most));
}

/* "name (Conv+Add+Relu)" */
static const char *group_label(struct compilation *c, const struct group *group) {
    const struct node *previous = (group->anchor ? group->anchor : group->steps[0])->origin;
    char label[LABEL_NAME_MAX + (PROGRAM_STEPS + 1) * (LABEL_TYPE_MAX + 1) + sizeof " )"];

    if (!previous)
        return "";
    char *end = stpcpy(append(label, previous->name, LABEL_NAME_MAX), " (");
    end = append(end, previous->op_type, LABEL_TYPE_MAX);
    for (uint32_t i = 0; i < group->step_count; i++) {
        const struct node *node = group->steps[i]->origin;
        if (node && node != previous)
            end = append(stpcpy(end, "+"), node->op_type, LABEL_TYPE_MAX);
        previous = node;
    }
    return keep(c, label, stpcpy(end, ")") + 1 - label);
}

/* Only a dispatch that waits for no other can be in the head, and it reads each element once. */
static bool reads_inputs_alone(const struct compilation *c, const struct group_sources *sources) {
    for (uint32_t i = 0; i < sources->operand_count; i++) {
        const struct value *operand = sources->operands[i];
        const struct placement *placement = placement_of(c, operand);
        if (!operand->folded && (!placement->has_view || operand->kind == VALUE_BROADCAST ||
                                 !lies_in(c, &placement->view, SPACE_INPUT)))
            return false;
    }
    return true;
}

/* A small lookup in constants waits for nothing else, so it can be in the head too. */
static bool reads_indices_in_place(const struct group *group, uint32_t input) {
    const struct value *anchor = group->anchor;
    struct group_sources sources;

    if (!(anchor->kernel.family->index_inputs >> input & 1) ||
        value_count(anchor) > INDEXED_IN_PLACE_MAX)
        return false;
    for (uint32_t i = 0; i < anchor->input_count; i++)
        if (i != input && !anchor->inputs[i]->folded)
            return false;
    find_sources(group, &sources);
    for (uint32_t i = 0; i < sources.operand_count; i++)
        if (!sources.operands[i]->folded)
            return false;
    return true;
}

static void add_loader(struct compilation *c, const struct absorbed_group *absorbed,
                       struct problem *problem, struct view *inputs) {
    problem->loader = keep(c, &absorbed->loader, sizeof absorbed->loader);
    for (uint32_t i = 0; i < absorbed->loader.program.operand_count; i++)
        inputs[problem->input_count++] =
            view_for(c, absorbed->operands[i],
                     (struct need){absorbed->has_lists ? LAYOUT_DENSE : LAYOUT_ANY});
}

static bool adds_activation(const struct compilation *c, const struct group *group) {
    for (uint32_t i = 0; i < group->step_count; i++) {
        const struct value *step = group->steps[i];
        for (uint32_t j = 0; j < step->input_count && step->opcode == OP_ADD; j++) {
            const struct placement *term = placement_of(c, step->inputs[j]);
            if (term->group != group && term->stored == DTYPE_F16)
                return true;
        }
    }
    return false;
}

static struct view input_view(struct compilation *c, const struct group *group, uint32_t input,
                              struct problem *problem) {
    const struct value *anchor = group->anchor;
    const struct kernel *family = anchor->kernel.family;
    struct narrow_reader reader = {site_of(anchor->origin, SITE_OPERANDS),
                                   adds_activation(c, group)};
    struct need need = {family->input_layouts[input], required_type(c, anchor, input),
                        reads_indices_in_place(group, input), .reader = reader};
    struct view view;

    if (input == 0 && group->absorbed)
        return group->absorbed->source;
    if (input == 0 && family->updates_input) {
        copy_for_update(c, &problem->output, group);
        return problem->output;
    }
    if (input == 1 && family->updates_input && group->seed)
        return view_for(c, group->seed, (struct need){.takes_counts = true});
    if (input == 1 && family == &matmul_kernel && store_in_blocks(c, anchor, reader, &view)) {
        problem->blocked = true;
        return view;
    }
    if (family->reads_strided && value_count(anchor) <= STRIDED_ELEMENTS_MAX)
        need.layout = LAYOUT_ANY;
    /* It may have been paired for the matrix units' sake. */
    if (input == 0 && problem->paired && reads_halves(c, anchor, 0))
        need.dtype = DTYPE_F16;
    return view_for(c, anchor->inputs[input], need);
}

static struct dispatch *add_kernel(struct compilation *c, const struct group *group,
                                   const struct view *output, const struct program *program) {
    const struct value *anchor = group->anchor;
    struct view inputs[KERNEL_INPUTS] = {0};
    struct problem problem = {
        .kernel = anchor->kernel.family,
        .attributes = keep(c, anchor->kernel.attributes, anchor->kernel.attribute_bytes),
        .attribute_bytes = anchor->kernel.attribute_bytes,
        .input_count = anchor->input_count,
        .output = *output,
        .program = *program,
        .paired = group->partner != NULL,
        .wide_sums = placement_of(c, anchor)->reads_wide,
    };

    for (uint32_t i = 0; i < anchor->input_count; i++)
        inputs[i] = input_view(c, group, i, &problem);
    split_for_append(group, &problem.output, inputs);
    if (group->absorbed)
        add_loader(c, group->absorbed, &problem, inputs);
    problem.has_weights = anchor->input_count > 1 && lies_in(c, &inputs[1], SPACE_WEIGHT);
    problem.inputs = keep(c, inputs, problem.input_count * sizeof inputs[0]);
    return add_problem(c, &problem, anchor, group_label(c, group), result_site(group->root));
}

static void emit_group(struct compilation *c, const struct group *group) {
    const struct view *output = &placement_of(c, group->root)->view;
    struct group_sources sources;
    struct view operands[SLOTS];

    if (group->absorbed_uses == group->root->use_count)
        return;
    c->builder.node = (group->anchor ? group->anchor : group->root)->origin;
    find_sources(group, &sources);
    struct need need = any_source;
    need.takes_inputs = !group->anchor && reads_inputs_alone(c, &sources);
    for (uint32_t i = 0; i < sources.operand_count; i++)
        operands[i] = sources.operands[i] == group->partner
                          ? view_dense(NO_STORAGE, DTYPE_F32, &group->partner->shape)
                          : view_for(c, sources.operands[i], need);

    struct program program = encode_program(group, &sources);
    program.operands = keep(c, operands, sources.operand_count * sizeof operands[0]);
    struct dispatch *dispatch =
        group->anchor
            ? add_kernel(c, group, output, &program)
            : add_elementwise(c, output, &program, group_label(c, group), result_site(group->root));
    dispatch->repeat = repeat_of(c, group->root);
    dispatch->widened = placement_of(c, group->root)->misfits ||
                        (group->anchor && placement_of(c, group->anchor)->reads_misfits);
}

static void emit_source(struct compilation *c, const struct value *value) {
    struct placement *placement = placement_of(c, value);

    if (placement->has_view)
        return;

    uint64_t bytes = value_count(value) * dtype_size(value->dtype);
    storage_id storage =
        value->kind == VALUE_INPUT ? add_storage(c, SPACE_INPUT, value->port, bytes) : NO_STORAGE;

    placement->view = view_dense(storage, value->dtype, &value->shape);
    placement->has_view = true;
}

static void emit_state(struct compilation *c, const struct value *state) {
    struct placement *placement = placement_of(c, state);

    placement->view = arena_view(c, &state->shape, placement->stored,
                                 placement->wish.chosen ? placement->wish : placement->natural);
    placement->has_view = true;
    copy_value(c, placement->view, state->inputs[0], result_site(state));
}

/* Where a value lies that must outlast the change of the states. */
static struct view view_beside_states(struct compilation *c, struct value *value) {
    struct view view = view_in_turn(c, value);
    const struct value *source = value;

    while (value_is_view(source))
        source = source->inputs[0];
    if (source->kind != VALUE_CARRIED)
        return view;

    struct view copy = arena_view(c, &value->shape, view.dtype, (struct arrangement){0});
    copy_view(c, &copy, &view, result_site(source), repeat_of(c, source));
    return copy;
}

/* Ends the turn by copying the successors over the states. */
static void emit_repeat(struct compilation *c, const struct value *value) {
    struct value *const *states = value->inputs;
    uint32_t state_count = value->repeat.state_count;
    struct repeat *repeat = repeat_of(c, states[0]);
    struct view *views = ARENA_NEW(c->builder.arena, struct view, value->input_count);

    for (uint32_t i = state_count; i < value->input_count; i++)
        if (i >= 2 * state_count || value->inputs[i] != states[i - state_count])
            views[i] = view_beside_states(c, value->inputs[i]);
    for (uint32_t i = 0; i < state_count; i++)
        if (value->inputs[state_count + i] != states[i])
            copy_view(c, &placement_of(c, states[i])->view, &views[state_count + i],
                      result_site(states[i]), repeat);
    placement_of(c, value)->results = views;
    *repeat =
        (struct repeat){.end = (uint32_t)c->plan->dispatches.count, .turns = value->repeat.turns};
    c->plan->turns += repeat->turns;
}

static void emit_result(struct compilation *c, const struct value *value) {
    placement_of(c, value)->view = placement_of(c, value->inputs[1])->results[value->port];
    placement_of(c, value)->has_view = true;
}

static void emit_output(struct compilation *c, size_t port) {
    struct value *value = c->graph.outputs.items[port];
    const struct placement *placement = placement_of(c, value);

    if (value_count(value) > 0 &&
        !(placement->has_view && lies_in(c, &placement->view, SPACE_OUTPUT)))
        copy_value(c, output_view(c, port, value), value, result_site(value));
}

/* A dispatch for each group and port, and a few copies. */
static void reserve_dispatches(struct compilation *c) {
    size_t count = c->plan->inputs.count + c->plan->outputs.count;

    ARRAY_FOREACH (value, &c->graph.values)
        count += is_stored(c, *value);
    if (plan_reserve(c->plan, count + count / 8, c->builder.err) < 0)
        fail_with_error(&c->builder);
}

void emit_dispatches(struct compilation *c) {
    reserve_dispatches(c);
    ARRAY_FOREACH (item, &c->graph.values) {
        struct value *value = *item;
        c->builder.node = value->origin;
        if (value->folded)
            continue;
        if (value->kind == VALUE_INPUT || value->kind == VALUE_IOTA)
            emit_source(c, value);
        else if (value_is_view(value))
            derive_view(c, value);
        else if (value->kind == VALUE_CONCAT)
            emit_concat(c, value);
        else if (value->kind == VALUE_CARRIED)
            emit_state(c, value);
        else if (value->kind == VALUE_REPEAT)
            emit_repeat(c, value);
        else if (value->kind == VALUE_RESULT)
            emit_result(c, value);
        else if (is_stored(c, value))
            emit_group(c, placement_of(c, value)->group);
    }
    c->builder.node = NULL;
    for (size_t port = 0; port < c->graph.outputs.count; port++)
        emit_output(c, port);
}
