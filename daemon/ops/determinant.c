/* Det, by Gaussian elimination with partial pivoting. Each column takes a few dispatches for the
 * whole batch. */
#include <inttypes.h>

#include "ops/core/gather.h"
#include "ops/core/op.h"
#include "ops/core/reduce.h"

enum {
    AXIS_ROW = 1,
    AXIS_COLUMN = 2,
    LIMIT_DETERMINANT_ORDER = 4096,
};

static struct value *but_first(struct builder *b, struct value *x, int axis) {
    return slice(b, x, axis, 1, x->shape.dims[axis] - 1);
}

static struct value *first_column(struct builder *b, struct value *x) {
    return slice(b, x, AXIS_COLUMN, 0, 1);
}

/* Returns the factor that the first column contributes, and leaves a smaller matrix. */
static struct value *eliminate(struct builder *b, struct value **matrices) {
    struct value *x = *matrices;
    struct value *chosen =
        reduce(b, REDUCE_ARGMAX, unary(b, OP_ABS, first_column(b, x)), axis_bit(AXIS_ROW));
    struct value *pivot_row = gather_elements(b, x, chosen, AXIS_ROW);
    struct value *pivot = first_column(b, pivot_row);

    struct value *rows = but_first(b, coordinates(b, x->shape, AXIS_ROW), AXIS_ROW);
    struct value *others = where(b, binary(b, OP_EQUAL, rows, chosen), slice(b, x, AXIS_ROW, 0, 1),
                                 but_first(b, x, AXIS_ROW));
    struct value *divisor =
        where(b, with_number(b, OP_EQUAL, pivot, 0), number(b, x->dtype, 1), pivot);
    struct value *ratios = divide(b, first_column(b, others), divisor);
    *matrices = subtract(b, but_first(b, others, AXIS_COLUMN),
                         multiply(b, ratios, but_first(b, pivot_row, AXIS_COLUMN)));
    return where(b, with_number(b, OP_EQUAL, chosen, 0), pivot, unary(b, OP_NEG, pivot));
}

static struct value *determinant(struct builder *b) {
    struct value *x = input(b, 0);
    struct shape batch = x->shape;

    expect_rank(b, x, "the input", 2, LIMIT_RANK);
    expect_float(b, x, "the input");
    batch.rank -= 2;
    int64_t order = x->shape.dims[batch.rank];
    if (x->shape.dims[batch.rank + 1] != order)
        fail(b, ERROR_INVALID_ARGUMENT, "the matrices of the shape %s are not square",
             SHAPE_TEXT(&x->shape));
    if (order > LIMIT_DETERMINANT_ORDER)
        fail(b, ERROR_LIMIT, "matrices of %" PRId64 " rows are past the limit of %d", order,
             LIMIT_DETERMINANT_ORDER);

    struct value *rest = reshape(b, widen_halves(b, x), SHAPE(shape_count(&batch), order, order));
    struct value *product = filled(b, rest->dtype, SHAPE(shape_count(&batch), 1, 1), 1);
    for (int64_t column = 0; column < order; column++)
        product = multiply(b, product, eliminate(b, &rest));
    return reshape(b, cast(b, product, x->dtype), batch);
}

OP_FAMILY(determinant, {"Det", 11, 1, 1, determinant, .note = "up to 4,096 rows"});
