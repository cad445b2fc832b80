/* Operators that pick elements by their values. But for TopK, the size of the result depends on the
 * data too. */
#include <inttypes.h>

#include "ops/core/compact.h"
#include "ops/core/gather.h"
#include "ops/core/op.h"
#include "ops/core/pad.h"
#include "ops/core/scatter.h"
#include "ops/core/sort.h"

static struct value *top_k(struct builder *b) {
    struct value *x = input(b, 0);
    int axis = checked_axis(b, int_attribute(b, "axis", -1), x->shape.rank);
    int64_t count = opset(b) < 10 ? required_attribute(b, "k", ATTRIBUTE_INT)->ints[0]
                                  : known_int(b, input(b, 1));
    enum sort_order order = int_attribute(b, "largest", 1) ? SORT_DESCENDING : SORT_ASCENDING;

    if (count < 0 || count > x->shape.dims[axis])
        fail(b, ERROR_INVALID_ARGUMENT, "k = %" PRId64 " is out of range for axis %d of %s", count,
             axis, SHAPE_TEXT(&x->shape));
    struct value *positions = sorted_positions(b, x, axis, count, order);
    set_output(b, 1, cast(b, positions, DTYPE_I64));
    return gather_elements(b, x, positions, axis);
}

static struct value *non_zero(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *flat = unsqueeze(b, true_positions(b, x), 0);
    int rank = x->shape.rank;
    int32_t sizes[LIMIT_RANK] = {0};
    int32_t strides[LIMIT_RANK] = {0};

    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = (int32_t)x->shape.dims[axis];
        strides[axis] = (int32_t)shape_span(&x->shape, axis + 1, rank);
    }
    struct value *steps = divide(b, flat, literal(b, DTYPE_I32, SHAPE(rank, 1), strides));
    return cast(b, binary(b, OP_REM, steps, literal(b, DTYPE_I32, SHAPE(rank, 1), sizes)),
                DTYPE_I64);
}

/* The node's axis; without one, x is flattened. */
static int axis_or_flatten(struct builder *b, struct value **x) {
    if (!find_attribute(b, "axis", ATTRIBUTE_INT))
        *x = reshape(b, *x, SHAPE(value_count(*x)));
    return checked_axis(b, int_attribute(b, "axis", 0), (*x)->shape.rank);
}

static struct value *compress(struct builder *b) {
    struct value *x = input(b, 0);
    struct value *condition = input(b, 1);
    int axis = axis_or_flatten(b, &x);

    expect_rank(b, condition, "the condition", 1, 1);
    condition = slice(b, condition, 0, 0, MIN(value_count(condition), x->shape.dims[axis]));
    return gather(b, x, true_positions(b, condition), axis);
}

/* A vector that is not empty, sorted into groups of equal keys. */
struct groups {
    struct value *order;  /* the positions of the keys, by rank */
    struct value *ends;   /* by rank: whether the group ends here */
    struct value *of_key; /* by position: the number of the group */
};

static struct groups group_keys(struct builder *b, struct value *keys) {
    int64_t count = value_count(keys);
    struct value *order = sorted_positions(b, keys, 0, count, SORT_ASCENDING);
    struct value *sorted = gather(b, keys, order, 0);
    struct value *goes_on =
        binary(b, OP_EQUAL, slice(b, sorted, 0, 1, count - 1), slice(b, sorted, 0, 0, count - 1));
    struct value *ends = with_number(b, OP_EQUAL, pad_axis(b, goes_on, 0, 0, 1), 0);

    return (struct groups){
        order, ends, gather(b, flags_before(b, ends), inverse_indices(b, order, 0, count), 0)};
}

/* One key for each row of a matrix, in the rows' lexical order. Every round replaces the elements
 * by their groups and packs pairs of them into one number, which halves the columns. */
static struct value *row_keys(struct builder *b, struct value *x) {
    int64_t rows = x->shape.dims[0];

    for (int64_t columns = x->shape.dims[1]; columns > 1; columns = x->shape.dims[1]) {
        int64_t pairs = (columns + 1) / 2;
        x = group_keys(b, reshape(b, x, SHAPE(rows * columns))).of_key;
        x = cast(b, pad_axis(b, reshape(b, x, SHAPE(rows, columns)), 1, 0, columns % 2), DTYPE_I64);
        x = add(b, with_number(b, OP_SHIFT_LEFT, strided_slice(b, x, 1, 0, 2, pairs), 32),
                strided_slice(b, x, 1, 1, 2, pairs));
    }
    return x->shape.dims[1] == 0 ? filled(b, DTYPE_I32, SHAPE(rows), 0) : squeeze(b, x, 1);
}

static struct value *unique(struct builder *b) {
    struct value *x = input(b, 0);
    int axis = axis_or_flatten(b, &x);
    int64_t rows = x->shape.dims[axis];

    if (rows == 0) {
        for (size_t i = 1; i < b->node->output_count; i++)
            set_output(b, i, int64_list(b, NULL, 0));
        return x;
    }
    struct value *matrix = reshape(b, move_axis(b, x, axis, 0), SHAPE(rows, value_count(x) / rows));
    struct groups groups = group_keys(b, row_keys(b, matrix));
    struct value *ends = with_number(b, OP_ADD, true_positions(b, groups.ends), 1);
    int64_t count = value_count(ends);
    struct value *starts = pad_axis(b, slice(b, ends, 0, 0, count - 1), 0, 1, 0);
    struct value *firsts = gather(b, groups.order, starts, 0);
    struct value *sizes = subtract(b, ends, starts);

    if (int_attribute(b, "sorted", 1) == 0) {
        struct value *by_first = sorted_positions(b, firsts, 0, count, SORT_ASCENDING);
        firsts = gather(b, firsts, by_first, 0);
        sizes = gather(b, sizes, by_first, 0);
        groups.of_key = gather(b, inverse_indices(b, by_first, 0, count), groups.of_key, 0);
    }
    set_output(b, 1, cast(b, firsts, DTYPE_I64));
    set_output(b, 2, cast(b, groups.of_key, DTYPE_I64));
    set_output(b, 3, cast(b, sizes, DTYPE_I64));
    return gather(b, x, firsts, axis);
}

/* clang-format off */
OP_FAMILY(selection,
    {"Compress", 9, 2, 2, compress},
    {"NonZero", 9, 1, 1, non_zero},
    {"TopK", 1, 1, 1, top_k},
    {"TopK", 10, 2, 2, top_k, .deciding_inputs = 1 << 1},
    {"Unique", 11, 1, 1, unique},
);
/* clang-format on */
