/* Rolls, padding, windows and crops move whole rows of one tensor, and each takes a copy or two. A
 * chain of them becomes one gather, which also takes in the steps after it. Its indices come from
 * sending the numbers of the rows through the same chain on the host. */
#include "compiler/passes.h"
#include "compiler/separable.h"
#include "kernels/pad.h"
#include "ops/core/evaluate.h"
#include "ops/core/gather.h"
#include "ops/core/reduce.h"

enum {
    CHAIN_MAX = 24,
    PARTS_MAX = 8,
    SLICES_MAX = 3, /* between a part and what it is cut from */
    SOURCE_DEPTH_MAX = 5,
    /* Rows are whole vectors, and far longer than their indices. */
    WIDTH_UNIT = 4,
    WIDTH_MIN = 16,
    /* Row numbers that the host may move for one plan. */
    HOST_WORK_MAX = 1 << 25,
    PADDING_ROW = -1,
};

struct chain {
    int length;
    struct value *moves[CHAIN_MAX]; /* from the result back */
    struct value *source;
    int64_t width;            /* of what moves as one; it divides every last axis */
    const struct value *fill; /* the one pad with a constant, or NULL */
    int copies;               /* dispatches that no layout saves */
};

struct composing {
    struct builder *b;
    bool *taken;  /* by index: it is part of a chain that has been replaced */
    bool *joined; /* by index: its one user is a step that also reads another activation */
    uint64_t host_work;
};

static bool cuts_rows(const struct value *value) {
    return value->kind == VALUE_SLICE && value->slice.axis < value->shape.rank - 1;
}

/* What all the parts are slices of, or NULL. */
static struct value *common_source(const struct value *concat) {
    struct value *source = NULL;

    for (uint32_t i = 0; i < concat->input_count; i++) {
        struct value *part = concat->inputs[i];
        for (int j = 0; j < SLICES_MAX && cuts_rows(part); j++)
            part = part->inputs[0];
        if (part == concat->inputs[i] || (source && part != source))
            return NULL;
        source = part;
    }
    return source;
}

static bool pads_constant(const struct value *value) {
    return value_is_kernel(value, &pad_kernel) &&
           ((const struct pad_attributes *)value->kernel.attributes)->border == BORDER_CONSTANT;
}

/* The tensor whose rows the value moves, or NULL. */
static struct value *moved_by(const struct value *value) {
    int last = value->shape.rank - 1;

    if (last < 0 || last == LIMIT_RANK - 1)
        return NULL;
    if (value->kind == VALUE_CONCAT)
        return value->input_count <= PARTS_MAX ? common_source(value) : NULL;
    bool keeps_rows = value->kind == VALUE_RESHAPE || cuts_rows(value) ||
                      (value->kind == VALUE_PERMUTE && value->axes[last] == last) ||
                      (value_is_kernel(value, &pad_kernel) &&
                       value_columns(value) == value_columns(value->inputs[0]));
    return keeps_rows ? value->inputs[0] : NULL;
}

static int64_t common_divisor(int64_t x, int64_t y) {
    return y == 0 ? x : common_divisor(y, x % y);
}

/* It ends at a value that others read too, which is stored in any case. */
static struct chain find_chain(struct value *result) {
    struct chain chain = {.source = result, .width = value_columns(result)};

    while (chain.length < CHAIN_MAX) {
        struct value *move = chain.source;
        struct value *source = moved_by(move);
        if (!source || (chain.fill && pads_constant(move)))
            break;
        chain.moves[chain.length++] = move;
        chain.source = source;
        chain.width = common_divisor(chain.width, value_columns(source));
        chain.fill = pads_constant(move) ? move : chain.fill;
        chain.copies += value_is_view(move) ? 0 : (int)move->input_count;
        if (source->use_count != move->input_count)
            break;
    }
    return chain;
}

/* Layouts are chosen later, but what a matmul or a norm writes has its last axis innermost. */
static bool lies_in_rows(const struct value *value, int depth) {
    if (value->kind == VALUE_KERNEL)
        return value->kernel.family->output_layout == LAYOUT_ROWS;
    if (value->folded || depth == SOURCE_DEPTH_MAX ||
        (value->kind != VALUE_ELEMENTWISE && value->kind != VALUE_RESHAPE))
        return false;
    for (uint32_t i = 0; i < value->input_count; i++)
        if (value_columns(value->inputs[i]) == value_columns(value) &&
            lies_in_rows(value->inputs[i], depth + 1))
            return true;
    return false;
}

static bool undo_view(const struct value *move, struct view *view) {
    int axes[LIMIT_RANK] = {0};

    if (move->kind != VALUE_PERMUTE) {
        if (move->kind == VALUE_RESHAPE)
            return view_reshape(view, &move->inputs[0]->shape, view);
        *view = view_dense(NO_STORAGE, move->dtype, &move->inputs[0]->shape);
        return true;
    }
    for (int axis = 0; axis < move->shape.rank; axis++)
        axes[move->axes[axis]] = axis;
    *view = view_permute(view, axes);
    return true;
}

/* Whether strides can neither read the result from a plain source, nor write the source as a plain
 * result. Windows are like that. */
static bool reshapes_by_copy(const struct chain *chain) {
    struct view read = view_dense(NO_STORAGE, DTYPE_F32, &chain->source->shape);
    struct view written = view_dense(NO_STORAGE, DTYPE_F32, &chain->moves[0]->shape);
    bool readable = true;
    bool writable = true;

    for (int i = 0; i < chain->length; i++) {
        const struct value *move = chain->moves[chain->length - 1 - i];
        if (value_is_view(move))
            readable = readable && apply_view(move, &read, &read);
        else
            read = view_dense(NO_STORAGE, DTYPE_F32, &move->shape);
        writable = writable && undo_view(chain->moves[i], &written);
    }
    return !readable && !writable;
}

static bool pays(const struct composing *composing, const struct chain *chain) {
    if (chain->length == 0 || chain->width < WIDTH_MIN || chain->width % WIDTH_UNIT != 0 ||
        (chain->source->dtype != DTYPE_F32 && chain->source->dtype != DTYPE_F16) ||
        !lies_in_rows(chain->source, 0) ||
        /* A gather's table cannot be split. */
        descriptors_to_span(composing->b, chain->source) > 1)
        return false;
    return chain->copies >= 2 ||
           ((chain->copies == 1 || composing->joined[chain->moves[0]->index]) &&
            reshapes_by_copy(chain));
}

static struct shape in_rows(struct shape shape, int64_t width) {
    shape.dims[shape.rank - 1] /= width;
    return shape;
}

/* Does to `numbers` what the value does to `source`. */
static struct value *move_numbers(struct builder *b, const struct value *value,
                                  const struct value *source, struct value *numbers,
                                  int64_t width) {
    struct value *inputs[PARTS_MAX] = {0};

    if (value == source)
        return numbers;
    for (uint32_t i = 0; i < value->input_count; i++)
        inputs[i] = move_numbers(b, value->inputs[i], source, numbers, width);

    struct shape shape = in_rows(value->shape, width);
    if (value->kind != VALUE_KERNEL)
        return rebuild(b, value, inputs, shape);

    struct pad_attributes pad = *(const struct pad_attributes *)value->kernel.attributes;
    pad.dtype = DTYPE_I32;
    pad.fill = (uint32_t)PADDING_ROW;
    return kernel_value(b, &pad_kernel, &pad, sizeof pad, inputs, 1, DTYPE_I32, shape);
}

/* For each row of the result, that of the source. NULL if they take too long to find. */
static int32_t *find_rows(struct composing *composing, const struct chain *chain) {
    struct builder *b = composing->b;
    struct shape shape = in_rows(chain->source->shape, chain->width);
    struct value *numbers = reshape(b, iota(b, shape_count(&shape)), shape);

    for (int i = chain->length; i-- > 0;) {
        const struct value *source = i + 1 < chain->length ? chain->moves[i + 1] : chain->source;
        numbers = move_numbers(b, chain->moves[i], source, numbers, chain->width);
    }
    if (!numbers->known || composing->host_work + numbers->host_work > HOST_WORK_MAX)
        return NULL;
    composing->host_work += numbers->host_work;

    int32_t *rows = ARENA_NEW(b->arena, int32_t, value_count(numbers));
    if (evaluate_dense(b->arena, numbers, rows, b->err) < 0)
        fail_with_error(b);
    return rows;
}

static struct value *fill_padding(struct builder *b, struct value *x, const struct value *pad_value,
                                  const int32_t *rows) {
    const struct pad_attributes *pad = pad_value->kernel.attributes;
    struct shape shape = in_rows(x->shape, value_columns(x));
    uint8_t *padded = ARENA_NEW(b->arena, uint8_t, shape_count(&shape));

    for (int64_t i = 0; i < shape_count(&shape); i++)
        padded[i] = rows[i] == PADDING_ROW;
    return where(b, sized_literal(b, DTYPE_BOOL, shape, padded),
                 literal(b, x->dtype, SHAPE_SCALAR, &pad->fill), x);
}

static struct value *compose(struct composing *composing, const struct chain *chain) {
    struct builder *b = composing->b;
    const struct value *result = chain->moves[0];
    const int32_t *rows = find_rows(composing, chain);
    struct shape shape = in_rows(result->shape, chain->width);

    if (!rows)
        return NULL;
    if (value_columns(result) == chain->width)
        shape.rank--;
    struct value *table =
        reshape(b, chain->source, SHAPE(value_count(chain->source) / chain->width, chain->width));
    /* A row of padding reads the last one. */
    struct value *x = gather(b, table, sized_literal(b, DTYPE_I32, shape, rows), 0);
    return reshape(b, chain->fill ? fill_padding(b, x, chain->fill, rows) : x, result->shape);
}

static bool is_activation(const struct value *value) {
    if (value->kind == VALUE_RESHAPE)
        value = value->inputs[0];
    return !value->folded && !value_is_view(value);
}

static void note_joins(struct composing *composing, const struct value *step) {
    for (int i = 0; i < 2 && step->kind == VALUE_ELEMENTWISE && step->input_count == 2; i++)
        composing->joined[step->inputs[i]->index] =
            step->inputs[i]->use_count == 1 && is_activation(step->inputs[1 - i]);
}

bool compose_moves(struct builder *b, const struct value_graph *graph) {
    struct composing composing = {b, ARENA_NEW(b->arena, bool, graph->values.count),
                                  ARENA_NEW(b->arena, bool, graph->values.count)};
    bool changed = false;

    for (size_t index = graph->values.count; index-- > 0;) {
        struct value *value = graph->values.items[index];
        note_joins(&composing, value);
        if (value->known || composing.taken[index] || !moved_by(value))
            continue;

        struct chain chain = find_chain(value);
        b->node = value->origin;
        struct value *better = pays(&composing, &chain) ? compose(&composing, &chain) : NULL;
        if (!better || better == value)
            continue;
        value->replacement = better;
        for (int i = 0; i < chain.length; i++)
            composing.taken[chain.moves[i]->index] = true;
        changed = true;
    }
    b->node = NULL;
    return changed;
}
