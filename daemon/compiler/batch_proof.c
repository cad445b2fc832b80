/* Operators are lowered for concrete sizes, so the proof compares two traces: one of a single job,
 * and one of the batch.
 *
 * It follows the jobs' parts back from the batch's outputs to its inputs, through primitives that
 * treat each part by itself. That shows that no job affects another. It then builds those
 * primitives again at the size of one part, and expects the very expressions of the single job.
 * That shows that nothing depends on the size of the batch or on a job's place in it. */
#include "compiler/batch_proof.h"

#include "compiler/compilation.h"
#include "compiler/separable.h"

struct proof {
    struct builder *b;
    const struct value_graph *graph; /* the batch's */
    int64_t size;

    /* By the values' index. */
    bool *is_common;      /* it does not depend on any input */
    int64_t *strides;     /* element i is of job i / stride % size; 0 if no part is asked for */
    struct value **parts; /* one job's part */
};

static _Noreturn void give_up(struct proof *proof, const struct value *value, const char *reason) {
    proof->b->node = value->origin;
    fail_unsupported(proof->b, "%s", reason);
}

static int batch_axis(struct proof *proof, const struct value *value) {
    int axis = axis_of_parts(value, proof->strides[value->index], proof->size);

    if (axis == AXIS_MIXED)
        give_up(proof, value, "the jobs do not lie along one axis");
    return axis;
}

static void ask_for_parts(struct proof *proof, const struct value *value, int64_t stride) {
    int64_t *asked = &proof->strides[value->index];

    if (value_count(value) == 0 || stride == 0)
        give_up(proof, value, "a job's part is empty");
    if (*asked != 0 && *asked != stride)
        give_up(proof, value, "the jobs would have to lie along two axes");
    *asked = stride;
}

/* The stride of the jobs in an input, or 0 if each of them reads all of it. */
static int64_t input_stride(struct proof *proof, const struct value *value, uint32_t input) {
    int64_t stride = source_stride(value, proof->strides[value->index], proof->size, input);

    if (stride < 0)
        give_up(proof, value, "it may mix the rows of a batch");
    return stride;
}

static void find_common_values(struct proof *proof) {
    ARRAY_FOREACH (item, &proof->graph->values) {
        const struct value *value = *item;
        bool is_common = value->kind != VALUE_INPUT;

        if (value->kind == VALUE_KERNEL && value->kernel.family->random)
            give_up(proof, value, "it draws random numbers");
        for (uint32_t i = 0; i < value->input_count; i++)
            is_common &= proof->is_common[value->inputs[i]->index];
        proof->is_common[value->index] = is_common;
    }
}

static void follow_parts(struct proof *proof) {
    ARRAY_FOREACH (output, &proof->graph->outputs)
        ask_for_parts(proof, *output, value_count(*output) / proof->size);

    for (size_t index = proof->graph->values.count; index-- > 0;) {
        const struct value *value = proof->graph->values.items[index];
        for (uint32_t i = 0; i < value->input_count && proof->strides[index] != 0; i++) {
            int64_t stride = input_stride(proof, value, i);
            if (stride != 0)
                ask_for_parts(proof, value->inputs[i], stride);
            else if (!proof->is_common[value->inputs[i]->index])
                give_up(proof, value, "it mixes the rows of a batch");
        }
    }
}

/* Small results are computed while tracing, so a repeated number may have become a constant. */
static struct value *part_of_constant(struct proof *proof, const struct value *value,
                                      struct shape shape) {
    size_t run = proof->strides[value->index] * dtype_size(value->dtype);
    size_t bytes = shape_count(&shape) * dtype_size(value->dtype);
    const uint8_t *data = value->constant->data;

    if (!data)
        give_up(proof, value, "a weight has the size of the batch");
    uint8_t *part = ARENA_NEW(proof->b->arena, uint8_t, bytes);
    for (size_t done = 0; done < bytes; done += run) {
        memcpy(part + done, data, run);
        for (int64_t job = 0; job < proof->size; job++, data += run)
            if (memcmp(part + done, data, run) != 0)
                give_up(proof, value, "a constant differs from row to row");
    }
    return literal(proof->b, value->dtype, shape, part);
}

static struct value *build_part(struct proof *proof, const struct value *value) {
    struct builder *b = proof->b;
    struct value draft = *value;

    draft.shape.dims[batch_axis(proof, value)] /= proof->size;
    draft.inputs = ARENA_NEW(b->arena, struct value *, value->input_count + 1);
    for (uint32_t i = 0; i < value->input_count; i++) {
        struct value *input = value->inputs[i];
        draft.inputs[i] = input_stride(proof, value, i) != 0 ? proof->parts[input->index] : input;
    }

    switch (value->kind) {
    case VALUE_INPUT:
        if (proof->strides[value->index] != value_count(&draft))
            give_up(proof, value, "an output's rows are not those of the inputs");
        return add_value(b, &draft);
    case VALUE_CONSTANT:
        return part_of_constant(proof, value, draft.shape);
    case VALUE_CARRIED:
    case VALUE_REPEAT:
    case VALUE_RESULT:
        give_up(proof, value, "it is in a loop");
    case VALUE_IOTA:
        give_up(proof, value, "it counts the rows of a batch");
    default:
        return rebuild(b, value, draft.inputs, draft.shape);
    }
}

static void compare(struct proof *proof, const struct value_graph *single) {
    size_t count = proof->graph->values.count;

    proof->is_common = ARENA_NEW(proof->b->arena, bool, count + 1);
    proof->strides = ARENA_NEW(proof->b->arena, int64_t, count + 1);
    proof->parts = ARENA_NEW(proof->b->arena, struct value *, count + 1);
    find_common_values(proof);
    follow_parts(proof);
    for (size_t index = 0; index < count; index++)
        if (proof->strides[index] != 0)
            proof->parts[index] = build_part(proof, proof->graph->values.items[index]);

    for (size_t i = 0; i < single->outputs.count; i++) {
        const struct value *output = proof->graph->outputs.items[i];
        if (memcmp(proof->parts[output->index]->hash, single->outputs.items[i]->hash,
                   sizeof output->hash) != 0)
            give_up(proof, output, "its result may depend on the size of the batch");
    }
}

static int compare_guarded(struct compilation *batch, const struct compilation *single,
                           uint32_t size, struct error *err) {
    jmp_buf escape;

    batch->builder.escape = &escape;
    batch->builder.err = err;
    if (setjmp(escape) != 0)
        return -1;
    compare(&(struct proof){&batch->builder, &batch->graph, size}, &single->graph);
    return 0;
}

static int widen(const struct model *model, struct segment_tensor *input, uint32_t size,
                 struct error *err) {
    const struct symbol *symbol = &model->symbols.items[input->symbol];
    const struct declaration *declared = symbol->declaration;

    if (input->shape.rank == 0 || input->data ||
        (declared && declared->has_shape && declared->shape.dims[0] >= 0))
        return error_set(err, ERROR_UNSUPPORTED, "input '%s' has no free first axis", symbol->name);
    input->shape.dims[0] = (int64_t)MIN(saturating_mul(input->shape.dims[0], size), INT64_MAX);
    return shape_check(&input->shape, input->dtype, NULL, err);
}

int prove_batch(const struct segment_request *single, uint32_t size, const struct caps *caps,
                struct error *err) {
    AUTO_FREE struct segment_tensor *inputs = calloc(single->input_count + 1, sizeof *inputs);
    struct compile_options options = {.caps = caps};
    struct segment_request batch = *single;
    AUTO(segment) *of_one = NULL;
    AUTO(segment) *of_all = NULL;

    if (!inputs)
        return error_no_memory(err);
    batch.inputs = inputs;
    for (size_t i = 0; i < single->input_count; i++) {
        inputs[i] = single->inputs[i];
        if (widen(single->model, &inputs[i], size, err) < 0)
            return -1;
    }
    if (trace_only(single, &options, &of_one, err) < 0 ||
        trace_only(&batch, &options, &of_all, err) < 0)
        return -1;
    if (of_one->end != SEGMENT_FINISHED || of_all->end != SEGMENT_FINISHED)
        return error_set(err, ERROR_UNSUPPORTED, "a shape or a branch depends on data");
    return compare_guarded(of_all->compilation, of_one->compilation, size, err);
}
