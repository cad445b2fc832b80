#include "ops/core/evaluate.h"

#include "kernels/host.h"
#include "kernels/scalar.h"

bool apply_view(const struct value *value, const struct view *source, struct view *ret) {
    switch (value->kind) {
    case VALUE_PERMUTE:
        *ret = view_permute(source, value->axes);
        return true;
    case VALUE_SLICE:
        *ret = view_slice(source, (int)value->slice.axis, value->slice.start, value->slice.step,
                          value->shape.dims[value->slice.axis]);
        return true;
    case VALUE_BROADCAST:
        *ret = view_broadcast(source, &value->shape);
        return true;
    default:
        return view_reshape(source, &value->shape, ret);
    }
}

/* The view of a constant that a chain of views amounts to, or NULL. */
static const struct constant *viewed_constant(const struct value *value, struct view *ret) {
    if (value->kind == VALUE_CONSTANT) {
        *ret = view_dense(NO_STORAGE, value->dtype, &value->shape);
        return value->constant;
    }
    const struct constant *constant =
        value_is_view(value) ? viewed_constant(value->inputs[0], ret) : NULL;
    return constant && apply_view(value, ret, ret) ? constant : NULL;
}

bool is_read_by_rows(const struct value *value, int axis) {
    struct view view;
    const struct constant *constant = viewed_constant(value, &view);

    if (!constant || constant->data || axis >= view.rank)
        return false;
    for (int other = 0; other < view.rank; other++)
        if (other != axis && view.dims[other] > 1 &&
            (int64_t)abs(view.strides[other]) * (view.dims[other] - 1) >= abs(view.strides[axis]))
            return false;
    return true;
}

/* Reads only the part of the file that the view spans. */
static int read_constant(struct arena *arena, const struct constant *constant, struct view view,
                         struct host_tensor *ret, struct error *err) {
    if (constant->data) {
        *ret = (struct host_tensor){view, (void *)constant->data};
        return 0;
    }

    size_t size = dtype_size(view.dtype);
    int32_t first = view.offset;
    for (int axis = 0; axis < view.rank; axis++)
        first += (view.dims[axis] - 1) * MIN(view.strides[axis], 0);
    view.offset -= first;
    *ret = (struct host_tensor){view, arena_alloc(arena, view_extent(&view), size)};
    if (!ret->data)
        return error_no_memory(err);
    return constant_read(constant, first * size, view_extent(&view) * size, ret->data, err);
}

int evaluate_rows(struct arena *arena, const struct value *value, int axis, int64_t first,
                  int64_t count, struct host_tensor *ret, struct error *err) {
    struct view view;
    const struct constant *constant = viewed_constant(value, &view);

    if (!constant)
        return error_set(err, ERROR_INTERNAL, "the value does not lie in the file");
    return read_constant(arena, constant, view_slice(&view, axis, first, 1, count), ret, err);
}

static void compute_elementwise(const struct value *value, const struct host_tensor *inputs,
                                const struct host_tensor *output) {
    const struct view *views[4] = {&output->view};
    enum dtype from = inputs[value->input_count - 1].view.dtype;
    struct walk walk;

    for (uint32_t i = 0; i < value->input_count; i++)
        views[i + 1] = &inputs[i].view;
    for (walk_start(&walk, views, value->input_count + 1); !walk.done; walk_next_run(&walk)) {
        for (int64_t at = 0; at < walk.run; at++) {
            union scalar arguments[3] = {0};
            for (uint32_t i = 0; i < value->input_count; i++)
                arguments[i] =
                    scalar_load(inputs[i].view.dtype, inputs[i].data, walk_index(&walk, i + 1, at));
            scalar_store(value->dtype, output->data, walk_index(&walk, 0, at),
                         scalar_apply(value->opcode, from, value->dtype, arguments));
        }
    }
}

static void compute_concat(const struct value *value, const struct host_tensor *inputs,
                           const struct host_tensor *output) {
    int64_t start = 0;

    for (uint32_t i = 0; i < value->input_count; i++) {
        int64_t size = inputs[i].view.dims[value->axis];
        struct host_tensor part = {view_slice(&output->view, value->axis, start, 1, size),
                                   output->data};
        host_copy(&part, &inputs[i]);
        start += size;
    }
}

static int compute(struct arena *arena, const struct value *value, const struct host_tensor *output,
                   struct error *err) {
    struct host_tensor few[KERNEL_INPUTS] = {0};
    struct host_tensor *inputs = value->input_count <= COUNT_OF(few)
                                     ? few
                                     : ARENA_NEW(arena, struct host_tensor, value->input_count);

    if (!inputs)
        return error_no_memory(err);
    for (uint32_t i = 0; i < value->input_count; i++)
        if (evaluate(arena, value->inputs[i], &inputs[i], err) < 0)
            return -1;

    if (value->kind == VALUE_KERNEL)
        return value->kernel.family->fold(value->kernel.attributes, inputs, output, err);
    if (value->kind == VALUE_ELEMENTWISE)
        compute_elementwise(value, inputs, output);
    else if (value->kind == VALUE_CONCAT)
        compute_concat(value, inputs, output);
    else
        for (int32_t i = 0; i < output->view.dims[0]; i++)
            ((int32_t *)output->data)[i] = i;
    return 0;
}

static int allocate(struct arena *arena, const struct value *value, struct host_tensor *ret,
                    struct error *err) {
    ret->view = view_dense(NO_STORAGE, value->dtype, &value->shape);
    ret->data = arena_alloc(arena, value_count(value), dtype_size(value->dtype));
    return ret->data ? 0 : error_no_memory(err);
}

static int evaluate_view(struct arena *arena, const struct value *value, struct host_tensor *ret,
                         struct error *err) {
    struct host_tensor source;

    if (evaluate(arena, value->inputs[0], &source, err) < 0)
        return -1;
    ret->data = source.data;
    if (apply_view(value, &source.view, &ret->view))
        return 0;

    if (allocate(arena, value->inputs[0], ret, err) < 0)
        return -1;
    host_copy(ret, &source);
    ret->view = view_dense(NO_STORAGE, value->dtype, &value->shape);
    return 0;
}

int evaluate(struct arena *arena, const struct value *value, struct host_tensor *ret,
             struct error *err) {
    struct view view;
    const struct constant *constant = viewed_constant(value, &view);

    if (constant)
        return read_constant(arena, constant, view, ret, err);
    if (value_is_view(value))
        return evaluate_view(arena, value, ret, err);
    return allocate(arena, value, ret, err) < 0 ? -1 : compute(arena, value, ret, err);
}

/* Sizes are picked from shapes and joined again by these, so they are worth a short cut. */
static bool copy_whole_runs(const struct value *value, char *data) {
    bool outermost =
        value->kind == VALUE_RESHAPE || (value->kind == VALUE_CONCAT && value->axis == 0) ||
        (value->kind == VALUE_SLICE && value->slice.axis == 0 && value->slice.step == 1);
    size_t size = dtype_size(value->dtype);

    for (uint32_t i = 0; i < value->input_count && outermost; i++)
        outermost = value->inputs[i]->kind == VALUE_CONSTANT && value->inputs[i]->constant->data;
    for (uint32_t i = 0; i < value->input_count && outermost; i++) {
        const char *source = value->inputs[i]->constant->data;
        size_t bytes = value_count(value->kind == VALUE_CONCAT ? value->inputs[i] : value) * size;
        if (value->kind == VALUE_SLICE)
            source += value->slice.start * shape_span(&value->shape, 1, value->shape.rank) * size;
        data = mempcpy(data, source, bytes);
    }
    return outermost;
}

int evaluate_dense(struct arena *arena, const struct value *value, void *data, struct error *err) {
    if (copy_whole_runs(value, data))
        return 0;

    struct host_tensor output = {view_dense(NO_STORAGE, value->dtype, &value->shape), data};
    struct host_tensor source;
    if (value->kind != VALUE_CONSTANT && !value_is_view(value))
        return compute(arena, value, &output, err);
    if (evaluate(arena, value, &source, err) < 0)
        return -1;
    host_copy(&output, &source);
    return 0;
}
