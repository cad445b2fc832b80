#include "compiler/bands.h"

#include <math.h>

#include "compiler/separable.h"
#include "ops/core/evaluate.h"
#include "ops/core/progression.h"
#include "ops/core/reduce.h"

enum {
    /* Elements that the host may compute for one plan. */
    HOST_WORK_MAX = 1 << 23,
    TERM_DEPTH_MAX = 8,
};

/* What has been found on a diagonal. */
enum {
    SEEN = 1,
    HIDDEN = 2,
    WEIGHED = SEEN | HIDDEN,
};

static bool keeps_diagonals(const struct value *value) {
    if (value->kind == VALUE_SLICE)
        return value->slice.step == 1;
    return (value->kind == VALUE_RESHAPE || value->kind == VALUE_BROADCAST) &&
           value->inputs[0]->shape.rank >= 2 && value_rows(value->inputs[0]) == value_rows(value) &&
           value_columns(value->inputs[0]) == value_columns(value);
}

/* Whether x is integers that grow evenly along its diagonals, and by how much. */
static bool find_drift(const struct value *x, int64_t *ret) {
    struct progression range;
    int last = x->shape.rank - 1;

    if (!as_progression(x, &range))
        return false;
    *ret = (int64_t)range.view.strides[last - 1] + range.view.strides[last];
    return true;
}

/* Whether it can be told without computing x that each of its diagonals repeats one element. */
static bool has_even_diagonals(const struct value *x) {
    union scalar number;
    int64_t drifts[2];

    if (is_uniform(x, &number))
        return true;
    if (find_drift(x, &drifts[0]))
        return drifts[0] == 0;
    if (x->kind != VALUE_ELEMENTWISE)
        return keeps_diagonals(x) && has_even_diagonals(x->inputs[0]);

    bool compares = x->opcode == OP_LESS || x->opcode == OP_LESS_EQUAL || x->opcode == OP_EQUAL;
    if (compares && find_drift(x->inputs[0], &drifts[0]) && find_drift(x->inputs[1], &drifts[1]))
        return drifts[0] == drifts[1];
    for (uint32_t i = 0; i < x->input_count; i++)
        if (!has_even_diagonals(x->inputs[i]))
            return false;
    return true;
}

/* The first row (2) or column (1), as an expression that computes as little else as it can. */
static struct value *first_line(struct builder *b, struct value *x, int from_end) {
    int axis = x->shape.rank - from_end;
    struct shape shape = x->shape;
    struct value *lines[3] = {0};

    shape.dims[axis] = 1;
    if (x->kind != VALUE_ELEMENTWISE && (x->kind == VALUE_SLICE || !keeps_diagonals(x)))
        return slice(b, x, axis, 0, 1);
    for (uint32_t i = 0; i < x->input_count; i++)
        lines[i] = first_line(b, x->inputs[i], from_end);
    if (x->kind == VALUE_ELEMENTWISE)
        return elementwise(b, x->opcode, x->dtype, lines);
    return x->kind == VALUE_RESHAPE ? reshape(b, lines[0], shape) : broadcast(b, lines[0], shape);
}

/* `part` starts at the mask's corner, and `diagonals` is indexed by key - query. False if the host
 * has done enough. */
static bool survey(struct builder *b, const struct value *part, uint8_t *diagonals,
                   uint64_t *host_work) {
    uint64_t work = part->host_work + value_count(part);
    int64_t columns = value_columns(part);

    if (!part->known || *host_work + work > HOST_WORK_MAX)
        return false;
    *host_work += work;

    void *data = arena_alloc(b->arena, value_count(part), dtype_size(part->dtype));
    if (evaluate_dense(b->arena, part, data, b->err) < 0)
        fail_with_error(b);
    for (int64_t line = 0; line < value_count(part) / columns; line++) {
        uint8_t *own = diagonals - line % value_rows(part);
        for (int64_t key = 0; key < columns; key++) {
            double element = scalar_load(part->dtype, data, line * columns + key).f;
            own[key] |= element == 0 ? SEEN : element < -HIDING_GAP ? HIDDEN : WEIGHED;
        }
    }
    return true;
}

/* One that differs from head to head is a bias, unless it is a choice. */
static bool may_be_band(const struct value *mask) {
    bool is_single = value_count(mask) == value_rows(mask) * value_columns(mask);

    while (value_is_view(mask))
        mask = mask->inputs[0];
    return is_single || value_is_op(mask, OP_SELECT);
}

struct band find_band(struct builder *b, struct value *mask, uint64_t *host_work) {
    int64_t queries = value_rows(mask);
    int64_t keys = value_columns(mask);
    uint8_t *diagonals = ARENA_NEW(b->arena, uint8_t, queries + keys) + queries - 1;
    struct band band = {.least = 1 - queries, .most = keys - 1};

    if (has_even_diagonals(mask) ? !survey(b, first_line(b, mask, 1), diagonals, host_work) ||
                                       !survey(b, first_line(b, mask, 2), diagonals, host_work)
                                 : !may_be_band(mask) || !survey(b, mask, diagonals, host_work))
        return band;
    while (band.least < band.most && diagonals[band.least] == HIDDEN)
        band.least++;
    while (band.least < band.most && diagonals[band.most] == HIDDEN)
        band.most--;
    /* For a query that sees no key, the hidden ones count after all. */
    band.found = band.most >= 0 && band.least <= keys - queries;
    for (int64_t diagonal = band.least; diagonal <= band.most; diagonal++)
        band.found &= diagonals[diagonal] == SEEN;
    band.window = band.least > 1 - queries ? (uint32_t)(band.most - band.least + 1) : 0;
    return band;
}

/* The condition with truth for its terms that depend on the distance alone. Those go into `taken`.
 */
static struct value *take_terms(struct builder *b, struct value *seen, struct value **taken,
                                int depth) {
    struct value *term = value_without_broadcast(seen);
    struct shape matrix = SHAPE(value_rows(seen), value_columns(seen));
    struct value *inputs[2];

    if (term->known && value_count(term) == shape_count(&matrix) &&
        value_rows(term) == value_rows(seen) && value_columns(term) == value_columns(seen) &&
        has_even_diagonals(term)) {
        term = reshape(b, term, matrix);
        *taken = *taken ? binary(b, OP_AND, *taken, term) : term;
        return filled(b, DTYPE_BOOL, seen->shape, 1);
    }
    if (depth == TERM_DEPTH_MAX ||
        (!value_is_op(seen, OP_AND) && (seen->kind == VALUE_SLICE || !keeps_diagonals(seen))))
        return seen;
    for (uint32_t i = 0; i < seen->input_count; i++)
        inputs[i] = take_terms(b, seen->inputs[i], taken, depth + 1);
    return rebuild(b, seen, inputs, seen->shape);
}

/* A finite number would not do: a query with only padding in its band then weighs all keys. */
static bool hides_for_good(const struct value *mask) {
    union scalar hidden;

    return value_is_op(mask, OP_SELECT) && is_number(mask->inputs[1], 0) &&
           is_uniform(mask->inputs[2], &hidden) && hidden.f == -INFINITY;
}

struct value *bounds_from_band(struct builder *b, struct value *mask, struct shape scores,
                               struct key_bounds *bounds) {
    struct value *choice = before_widening(value_without_broadcast(mask));
    int64_t queries = value_rows(choice);
    struct value *taken = NULL;
    uint64_t host_work = 0;

    if (!bounds->ends && choice->kind == VALUE_RESHAPE && keeps_diagonals(choice)) {
        struct value *source = choice->inputs[0];
        struct value *rest = bounds_from_band(b, source, scores, bounds);
        return bounds->ends ? reshape(b, broadcast(b, rest, source->shape), choice->shape) : mask;
    }
    if (bounds->ends || choice->known || !hides_for_good(choice) || queries == 1 ||
        value_columns(choice) < KNOWN_KEYS_MIN)
        return mask;

    struct value *zero = number(b, choice->dtype, 0);
    struct value *hidden = number(b, choice->dtype, -INFINITY);
    struct value *rest = take_terms(b, choice->inputs[0], &taken, 0);
    struct band band =
        taken ? find_band(b, where(b, taken, zero, hidden), &host_work) : (struct band){0};
    if (!band.found)
        return mask;
    bounds->ends =
        with_number(b, OP_ADD, coordinates(b, scores, scores.rank - 2), (double)band.most + 1);
    bounds->window = band.window;
    return where(b, rest, zero, hidden);
}
