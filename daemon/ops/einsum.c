/* Einsum. Operands are joined from left to right, by a matmul wherever a label is summed. */
#include <inttypes.h>

#include "ops/core/product.h"
#include "ops/core/reduce.h"

/* The axes under an ellipsis, aligned at their end, then the letters in ASCII order. A set of
 * labels is a bit mask. */
enum {
    FIRST_UPPER = LIMIT_RANK,
    FIRST_LOWER = FIRST_UPPER + 26,
    LABELS = FIRST_LOWER + 26
};

struct labels {
    int count;
    int items[LIMIT_RANK];
};

struct term {
    struct value *value;
    struct labels labels; /* of its axes */
};

struct equation {
    struct term *terms;
    uint64_t *later; /* for each term: the labels of the output and of the terms after it */
    struct labels output;
    uint64_t seen, repeated;
    int64_t sizes[LABELS];
};

static uint64_t label_bit(int label) {
    return UINT64_C(1) << label;
}

static uint64_t label_set(const struct labels *labels) {
    uint64_t set = 0;

    for (int i = 0; i < labels->count; i++)
        set |= label_bit(labels->items[i]);
    return set;
}

static int find_label(const struct labels *labels, int label) {
    for (int i = 0; i < labels->count; i++)
        if (labels->items[i] == label)
            return i;
    return -1;
}

static void append_label(struct builder *b, struct labels *labels, int label) {
    if (labels->count == LIMIT_RANK)
        fail(b, ERROR_LIMIT, "a term would pass the limit of %d dimensions", LIMIT_RANK);
    labels->items[labels->count++] = label;
}

/* Appends those of `from` that are in `set`. */
static void append_labels(struct builder *b, struct labels *labels, const struct labels *from,
                          uint64_t set) {
    for (int i = 0; i < from->count; i++)
        if (set & label_bit(from->items[i]))
            append_label(b, labels, from->items[i]);
}

/* Reads up to a comma, an arrow or the end, with `hidden` axes for an ellipsis. */
static struct labels parse_term(struct builder *b, const char **text, int hidden) {
    struct labels labels = {0};
    bool has_ellipsis = false;

    for (; **text && **text != ',' && **text != '-'; ++*text) {
        char letter = **text;
        if (letter >= 'a' && letter <= 'z') {
            append_label(b, &labels, FIRST_LOWER + letter - 'a');
        } else if (letter >= 'A' && letter <= 'Z') {
            append_label(b, &labels, FIRST_UPPER + letter - 'A');
        } else if (strncmp(*text, "...", 3) == 0 && !has_ellipsis) {
            for (int label = FIRST_UPPER - hidden; label < FIRST_UPPER; label++)
                append_label(b, &labels, label);
            has_ellipsis = true;
            *text += 2;
        } else {
            fail_invalid(b, "the equation holds something other than letters and one '...' a term");
        }
    }
    return labels;
}

static struct term parse_operand(struct builder *b, const char **text, struct value *x,
                                 struct equation *equation) {
    const char *start = *text;
    int named = parse_term(b, &start, 0).count;
    struct term term = {x, parse_term(b, text, MAX(x->shape.rank - named, 0))};

    if (term.labels.count != x->shape.rank)
        fail(b, ERROR_INVALID_ARGUMENT, "the equation names %d axes of an operand %s", named,
             SHAPE_TEXT(&x->shape));
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int label = term.labels.items[axis];
        int64_t *size = &equation->sizes[label];
        if (!(equation->seen & label_bit(label)) || *size == 1)
            *size = x->shape.dims[axis];
        if (x->shape.dims[axis] != 1 && x->shape.dims[axis] != *size)
            fail(b, ERROR_INVALID_ARGUMENT, "one label has the sizes %" PRId64 " and %" PRId64,
                 *size, x->shape.dims[axis]);
        equation->repeated |= equation->seen & label_bit(label);
        equation->seen |= label_bit(label);
    }
    return term;
}

static void parse_output(struct builder *b, const char *text, struct equation *equation) {
    uint64_t hidden = equation->seen & (label_bit(FIRST_UPPER) - 1);

    if (*text == '\0') {
        for (int label = 0; label < LABELS; label++)
            if ((hidden | (equation->seen & ~equation->repeated)) & label_bit(label))
                append_label(b, &equation->output, label);
        return;
    }
    if (strncmp(text, "->", 2) != 0)
        fail_invalid(b, "the equation does not fit %zu inputs", b->node->input_count);
    text += 2;
    equation->output = parse_term(b, &text, __builtin_popcountll(hidden));

    uint64_t set = label_set(&equation->output);
    if (*text || (set & ~equation->seen) || __builtin_popcountll(set) != equation->output.count)
        fail_invalid(b, "the equation's output must name labels of the inputs, each once");
}

static const char *without_spaces(struct builder *b, const char *text) {
    char *copy = arena_strdup(b->arena, text);
    char *end = copy;

    for (; *text; text++)
        if (*text != ' ')
            *end++ = *text;
    *end = '\0';
    return copy;
}

static struct equation parse_equation(struct builder *b) {
    const char *text =
        without_spaces(b, required_attribute(b, "equation", ATTRIBUTE_STRING)->strings[0]);
    size_t count = b->node->input_count;
    struct equation equation = {
        .terms = ARENA_NEW(b->arena, struct term, count),
        .later = ARENA_NEW(b->arena, uint64_t, count),
    };

    for (size_t i = 0; i < count; i++) {
        if (i > 0 && *text++ != ',')
            fail_invalid(b, "the equation does not fit %zu inputs", count);
        equation.terms[i] = parse_operand(b, &text, input(b, i), &equation);
    }
    parse_output(b, text, &equation);

    uint64_t later = label_set(&equation.output);
    for (size_t i = count; i-- > 0;) {
        equation.later[i] = later;
        later |= label_set(&equation.terms[i].labels);
    }
    return equation;
}

/* Of the axes `first` and `second`, which comes later and goes away. */
static struct value *diagonal(struct builder *b, struct value *x, int first, int second) {
    int64_t size = x->shape.dims[first];
    struct shape shape = shape_without_axis(x->shape, second);

    shape.dims[first] = size * size;
    x = reshape(b, move_axis(b, x, second, first + 1), shape);
    return strided_slice(b, x, first, 0, size + 1, size);
}

/* Gives each label one axis, and none where its size is 1, which also takes care of broadcasts. */
static struct term simplify(struct builder *b, struct term term) {
    struct term result = {term.value};

    for (int i = 0; i < term.labels.count; i++) {
        int axis = result.labels.count;
        int earlier = find_label(&result.labels, term.labels.items[i]);
        if (term.value->shape.dims[i] == 1)
            result.value = squeeze(b, result.value, axis);
        else if (earlier >= 0)
            result.value = diagonal(b, result.value, earlier, axis);
        else
            append_label(b, &result.labels, term.labels.items[i]);
    }
    return result;
}

static struct term sum_all_but(struct builder *b, struct term term, uint64_t kept) {
    struct term result = {term.value};
    uint32_t axes = 0;

    for (int axis = 0; axis < term.labels.count; axis++)
        axes |= kept & label_bit(term.labels.items[axis]) ? 0 : axis_bit(axis);
    if (axes != 0)
        result.value = drop_axes(b, reduce(b, REDUCE_SUM, term.value, axes), axes);
    append_labels(b, &result.labels, &term.labels, kept);
    return result;
}

/* The term's axes in the order of `labels`, with size 1 for those that it lacks. */
static struct value *arrange(struct builder *b, struct term term, const struct labels *labels) {
    struct shape shape = {.rank = labels->count};
    int axes[LIMIT_RANK] = {0};

    for (int i = 0, found = 0; i < labels->count; i++) {
        int axis = find_label(&term.labels, labels->items[i]);
        shape.dims[i] = axis < 0 ? 1 : term.value->shape.dims[axis];
        if (axis >= 0)
            axes[found++] = axis;
    }
    return reshape(b, permute(b, term.value, axes), shape);
}

/* [batch..., rows, columns]. */
static struct value *as_matrices(struct builder *b, struct term term, const struct labels *batch,
                                 const struct labels *rows, const struct labels *columns) {
    struct labels labels = *batch;

    append_labels(b, &labels, rows, UINT64_MAX);
    append_labels(b, &labels, columns, UINT64_MAX);
    struct value *x = arrange(b, term, &labels);
    struct shape shape = x->shape;
    int split = batch->count + rows->count;

    shape.rank = batch->count;
    shape = shape_with_axis(b, shape, shape.rank, shape_span(&x->shape, batch->count, split));
    shape = shape_with_axis(b, shape, shape.rank, shape_span(&x->shape, split, labels.count));
    return reshape(b, x, shape);
}

static struct term join(struct builder *b, struct term left, struct term right, uint64_t later,
                        const int64_t *sizes) {
    struct labels batch = {0};
    struct labels rows = {0};
    struct labels depth = {0};
    struct labels columns = {0};

    left = sum_all_but(b, left, later | label_set(&right.labels));
    right = sum_all_but(b, right, later | label_set(&left.labels));
    uint64_t shared = label_set(&left.labels) & label_set(&right.labels);
    append_labels(b, &batch, &left.labels, shared & later);
    append_labels(b, &rows, &left.labels, ~shared);
    append_labels(b, &depth, &left.labels, shared & ~later);
    append_labels(b, &columns, &right.labels, ~shared);

    struct term result = {.labels = batch};
    append_labels(b, &result.labels, &rows, UINT64_MAX);
    append_labels(b, &result.labels, &columns, UINT64_MAX);
    if (depth.count == 0) {
        result.value =
            multiply(b, arrange(b, left, &result.labels), arrange(b, right, &result.labels));
        return result;
    }

    struct shape shape = {.rank = result.labels.count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = sizes[result.labels.items[axis]];
    result.value = reshape(b,
                           matmul(b, as_matrices(b, left, &batch, &rows, &depth),
                                  as_matrices(b, right, &batch, &depth, &columns)),
                           shape);
    return result;
}

static struct value *einsum(struct builder *b) {
    struct equation equation = parse_equation(b);
    struct term total = simplify(b, equation.terms[0]);

    for (size_t i = 1; i < b->node->input_count; i++)
        total = join(b, total, simplify(b, equation.terms[i]), equation.later[i], equation.sizes);
    return arrange(b, sum_all_but(b, total, label_set(&equation.output)), &equation.output);
}

/* clang-format off */
OP_FAMILY(einsum,
    {"Einsum", 12, 1, ANY_NUMBER, einsum},
);
/* clang-format on */
