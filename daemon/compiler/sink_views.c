/* f(view(x), y) becomes view(f(x, inverse(y))), for reshapes and transposes. That brings f next to
 * whatever computes x, where it can fuse. */
#include "compiler/passes.h"

enum {
    CHAIN_MAX = 4
};

static bool is_invertible(const struct value *value) {
    return value->kind == VALUE_RESHAPE || value->kind == VALUE_PERMUTE;
}

/* The computed value under a short chain of such views, or NULL. */
static const struct value *computed_source(const struct value *value) {
    int length = 0;

    for (; is_invertible(value) && length < CHAIN_MAX; length++)
        value = value->inputs[0];
    bool computed = value->kind == VALUE_KERNEL || value->kind == VALUE_ELEMENTWISE;
    return length > 0 && computed && !value->folded ? value : NULL;
}

static struct value *redo(struct builder *b, const struct value *view, struct value *x) {
    return view->kind == VALUE_RESHAPE ? reshape(b, x, view->shape) : permute(b, x, view->axes);
}

/* NULL when it would spell out a broadcast. */
static struct value *undo(struct builder *b, const struct value *view, struct value *x) {
    if (x == view)
        return view->inputs[0];
    if (view->kind == VALUE_PERMUTE) {
        int axes[LIMIT_RANK] = {0};
        for (int axis = 0; axis < view->shape.rank; axis++)
            axes[view->axes[axis]] = axis;
        return permute(b, x, axes);
    }
    x = reshape(b, x, view->inputs[0]->shape);
    return x->kind == VALUE_RESHAPE && x->inputs[0]->kind == VALUE_BROADCAST ? NULL : x;
}

/* Applies the operation under up to `levels` views. */
static struct value *apply_under(struct builder *b, const struct value *operation,
                                 const struct value *view, struct value *const *arguments,
                                 int levels) {
    if (levels == 0 || !is_invertible(view)) {
        struct value *result = elementwise(b, operation->opcode, operation->dtype, arguments);
        result->index = MAX(result->index, operation->index);
        return result;
    }

    struct value *undone[3] = {0};
    for (uint32_t i = 0; i < operation->input_count; i++) {
        undone[i] = undo(b, view, arguments[i]);
        if (!undone[i])
            return NULL;
    }
    struct value *inner = apply_under(b, operation, view->inputs[0], undone, levels - 1);
    return inner ? redo(b, view, inner) : NULL;
}

struct value *sink_views(struct builder *b, struct value *value) {
    if (is_invertible(value) && value->inputs[0]->kind == value->kind)
        return redo(b, value, value->inputs[0]);
    if (value->kind != VALUE_ELEMENTWISE)
        return NULL;

    /* The argument computed last is the one worth fusing with. */
    const struct value *view = NULL;
    uint32_t latest = 0;
    for (uint32_t i = 0; i < value->input_count; i++) {
        const struct value *argument = value->inputs[i];
        const struct value *source = computed_source(argument);
        bool computed = argument->kind == VALUE_KERNEL || argument->kind == VALUE_ELEMENTWISE;
        if (!source && computed && !argument->folded)
            source = argument;
        if (source && source->index >= latest) {
            latest = source->index;
            view = source == argument ? NULL : argument;
        }
    }
    if (!view)
        return NULL;

    /* Even where it cannot go all the way, passing a reshape may save the copy that it needs. */
    struct value *sunk = apply_under(b, value, view, value->inputs, CHAIN_MAX);
    if (!sunk && view->kind == VALUE_RESHAPE)
        sunk = apply_under(b, value, view, value->inputs, 1);
    return sunk;
}
