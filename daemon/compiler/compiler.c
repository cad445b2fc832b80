/* Traces one segment of a graph, and takes it through the passes and stages. */
#include "compiler/compilation.h"
#include "compiler/passes.h"
#include "ops/core/repeat.h"
#include "ops/core/small_types.h"

/* Known values up to this size pass from one segment to the next on the host. */
enum {
    KNOWN_OUTPUT_ELEMENTS = 1024
};

typedef ARRAY(struct segment_tensor) segment_tensor_list;

static bool has_fixed_sizes(const struct model *model) {
    for (size_t i = 0; i < model->graph->required_input_count; i++) {
        const struct declaration *input = model->symbols.items[model->graph->inputs[i]].declaration;
        if (!input || !input->has_shape)
            return false;
        for (int axis = 0; axis < input->shape.rank; axis++)
            if (input->shape.dims[axis] < 0)
                return false;
    }
    return true;
}

struct value *enter_segment(struct compilation *c, const struct segment_tensor *tensor) {
    struct builder *b = &c->builder;
    struct value draft = {
        .kind = VALUE_INPUT,
        .dtype = dtype_codes(tensor->dtype),
        .shape = tensor->shape,
        .port = (uint32_t)c->plan->inputs.count,
        .is_state = tensor->replaced_by > 0,
    };

    if (tensor->data)
        return from_codes(b, literal(b, draft.dtype, draft.shape, tensor->data), tensor->dtype);
    ARRAY_PUSH(c->plan->memory, &c->plan->inputs, (struct port){tensor->dtype, tensor->shape});
    return from_codes(b, add_value(b, &draft), tensor->dtype);
}

void leave_segment(struct compilation *c, struct value *value) {
    ARRAY_PUSH(c->plan->memory, &c->plan->outputs, (struct port){value_type(value), value->shape});
    ARRAY_PUSH(c->builder.arena, &c->graph.outputs, to_codes(&c->builder, value));
}

static void start_trace(struct compilation *c, const struct segment_request *request) {
    struct builder *b = &c->builder;
    struct value **fetched = ARENA_NEW(b->arena, struct value *, request->fetched_count);

    b->fixed_sizes = request->first_node == 0 && request->fetched_count == 0 &&
                     request->graph == request->model->graph && has_fixed_sizes(request->model);
    b->trace = ARENA_NEW(b->arena, struct trace, 1);
    b->trace->model = request->model;
    b->trace->symbols = ARENA_NEW(b->arena, struct value *, request->model->symbols.count);
    b->trace->next_node = request->first_node;
    b->trace->fetched = fetched;
    b->trace->fetched_count = request->fetched_count;

    b->varying = true;
    for (size_t i = 0; i < request->input_count; i++) {
        struct value *value = enter_segment(c, &request->inputs[i]);
        if (request->inputs[i].symbol != NO_SYMBOL)
            b->trace->symbols[request->inputs[i].symbol] = value;
    }
    for (size_t i = 0; i < request->fetched_count; i++)
        fetched[i] = enter_segment(c, &request->fetched[i]);
    b->varying = false;
}

static void put_out(struct compilation *c, segment_tensor_list *list, symbol_id symbol,
                    struct value *value, bool may_stay_on_host) {
    struct arena *memory = c->plan->memory;
    struct segment_tensor tensor = {symbol, value_type(value), value->shape};
    struct value *codes = to_codes(&c->builder, value);

    if (may_stay_on_host && codes->known && value_count(codes) <= KNOWN_OUTPUT_ELEMENTS)
        tensor.data = arena_copy(memory, known_data(&c->builder, codes),
                                 value_count(codes) * dtype_size(codes->dtype));
    else
        leave_segment(c, value);
    ARRAY_PUSH(memory, list, tensor);
}

/* Hands on each symbol once, unless it is a constant that the next segment can find itself. */
static void hand_on(struct compilation *c, segment_tensor_list *list, symbol_id symbol,
                    bool given) {
    struct trace *trace = c->builder.trace;

    if (symbol == NO_SYMBOL || !trace->symbols[symbol] ||
        (!given && trace->model->symbols.items[symbol].constant))
        return;
    put_out(c, list, symbol, TAKE(trace->symbols[symbol]), true);
}

static bool is_defined_by(const struct graph *graph, symbol_id symbol) {
    for (size_t i = 0; i < graph->input_count; i++)
        if (graph->inputs[i] == symbol)
            return true;
    return false;
}

static void hand_on_live_values(struct compilation *c, const struct segment_request *request,
                                segment_tensor_list *list) {
    const struct graph *graph = request->graph;
    const struct trace *trace = c->builder.trace;
    const struct symbol *symbols = request->model->symbols.items;

    /* What a subgraph captures has its last use counted in another graph, so it all goes on. */
    for (size_t i = 0; i < request->input_count; i++) {
        symbol_id symbol = request->inputs[i].symbol;
        bool counted_here = graph == request->model->graph || is_defined_by(graph, symbol);
        if (symbol != NO_SYMBOL &&
            (!counted_here || symbols[symbol].last_use >= (int64_t)trace->next_node))
            hand_on(c, list, symbol, true);
    }
    for (size_t i = request->first_node; i < trace->next_node; i++) {
        for (size_t j = 0; j < graph->nodes[i].output_count; j++) {
            symbol_id symbol = graph->nodes[i].outputs[j];
            if (symbol != NO_SYMBOL && symbols[symbol].last_use >= (int64_t)trace->next_node)
                hand_on(c, list, symbol, false);
        }
    }
}

static void put_out_result(struct compilation *c, segment_tensor_list *list, symbol_id symbol) {
    struct builder *b = &c->builder;
    const struct declaration *declared = b->trace->model->symbols.items[symbol].declaration;

    put_out(c, list, symbol, with_declared_type(b, symbol_value(b, symbol), declared), false);
}

static void trace_turns(struct compilation *c, const struct segment_request *request,
                        struct segment *segment) {
    const struct graph *body = request->graph;
    segment_tensor_list outputs = {0};

    start_trace(c, request);
    struct value **values = lower_turns(&c->builder, body, request->turns);
    for (size_t i = 0; i <= body->output_count; i++)
        put_out(c, &outputs, i < body->output_count ? body->outputs[i] : NO_SYMBOL, values[i],
                false);
    segment->output_count = outputs.count;
    segment->outputs = outputs.items;
}

static void trace_segment(struct compilation *c, const struct segment_request *request,
                          struct segment *segment) {
    struct builder *b = &c->builder;
    const struct graph *graph = request->graph;
    segment_tensor_list outputs = {0};

    start_trace(c, request);
    struct value **of_step = request->step.sampler ? trace_step(c, request) : NULL;
    enum trace_stop stop = of_step ? TRACE_FINISHED : trace_graph(b, graph);
    if (of_step) {
        for (size_t i = 0; i < graph->output_count; i++)
            put_out(c, &outputs, graph->outputs[i], of_step[i], false);
    } else if (stop == TRACE_FINISHED) {
        for (size_t i = 0; i < graph->output_count; i++)
            put_out_result(c, &outputs, graph->outputs[i]);
    } else {
        hand_on_live_values(c, request, &outputs);
        segment->end = stop == TRACE_READBACK ? SEGMENT_READBACK : SEGMENT_CONTROL;
    }
    /* See keep_across_readback(). */
    if (stop == TRACE_READBACK && graph->nodes[b->trace->next_node].output_count > 0)
        hand_on(c, &outputs, graph->nodes[b->trace->next_node].outputs[0], false);
    ARRAY_FOREACH (readback, &b->trace->readbacks)
        put_out(c, &outputs, NO_SYMBOL, *readback, false);

    segment->next_node = b->trace->next_node;
    segment->readback_count = b->trace->readbacks.count;
    segment->output_count = outputs.count;
    segment->outputs = outputs.items;
}

static void plan_exhausted(void *context, bool past_limit) {
    fail(context, past_limit ? ERROR_LIMIT : ERROR_NO_MEMORY, "out of host memory for the plan");
}

void guard_plan_memory(struct compilation *c) {
    arena_on_failure(c->plan->memory, plan_exhausted, &c->builder);
}

void make_dispatches(struct compilation *c, const struct segment_request *request,
                     enum segment_end end) {
    struct builder *b = &c->builder;

    if (!c->options.no_fusion)
        run_passes(b, &c->graph, c->options.print_after);
    attend_to_caches(c);
    if (!c->options.no_fusion && end == SEGMENT_FINISHED)
        overlap_upload(c);

    c->placements = ARENA_NEW(b->arena, struct placement, c->graph.values.count);
    form_groups(c);
    if (c->options.precision == PRECISION_FP16)
        mark_exact_values(c, request, end);
    choose_types(c);
    place_state(c, request, end);
    choose_layouts(c);
    if (!c->options.no_fusion) {
        pair_products(c);
        choose_loaders(c);
    }
    emit_dispatches(c);
}

static void run_stages(struct compilation *c, const struct segment_request *request,
                       const struct segment *segment) {
    make_dispatches(c, request, segment->end);
    pack_weights(c);
    bind_wholes(c);
    place_arena(c, sort_into_levels(c));
    bind_windows(c);
    plan_number_marks(c->plan);
}

static int run_guarded(struct segment *segment, const struct segment_request *request,
                       bool makes_plan, struct arena *arena, struct error *err) {
    struct compilation *c = segment->compilation;
    jmp_buf escape;

    builder_init(&c->builder, arena, c->options.caps, &escape, err);
    if (setjmp(escape) != 0)
        return -1;
    guard_plan_memory(c);
    (request->turns > 0 ? trace_turns : trace_segment)(c, request, segment);
    value_graph_sort(&c->graph, arena);
    if (makes_plan)
        run_stages(c, request, segment);
    arena_on_failure(c->plan->memory, NULL, NULL);
    return 0;
}

static int make_segment(const struct segment_request *request,
                        const struct compile_options *options, bool makes_plan,
                        struct segment **ret, struct error *err) {
    AUTO(arena) *arena = arena_new(LIMIT_COMPILER_BYTES);
    AUTO(segment) *segment = calloc(1, sizeof *segment);

    if (!arena || !segment)
        return error_no_memory(err);
    segment->plan = plan_new();
    segment->compilation = calloc(1, sizeof *segment->compilation);
    if (!segment->plan || !segment->compilation)
        return error_no_memory(err);

    segment->compilation->options = *options;
    segment->compilation->plan = segment->plan;
    if (run_guarded(segment, request, makes_plan, TAKE(arena), err) < 0)
        return -1;
    *ret = TAKE(segment);
    return 0;
}

int compile(const struct segment_request *request, const struct compile_options *options,
            struct segment **ret, struct error *err) {
    return make_segment(request, options, true, ret, err);
}

int trace_only(const struct segment_request *request, const struct compile_options *options,
               struct segment **ret, struct error *err) {
    return make_segment(request, options, false, ret, err);
}

void segment_free(struct segment *segment) {
    if (!segment)
        return;
    if (segment->compilation)
        arena_free(segment->compilation->builder.arena);
    free(segment->compilation);
    plan_free(segment->plan);
    free(segment);
}
