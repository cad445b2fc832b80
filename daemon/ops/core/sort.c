/* A merge sort that drops, after every pass, what can no longer be among the first `count`. */
#include "ops/core/sort.h"

#include "kernels/sort.h"

/* The entries left in a row of `length` when `kept` stay of every `run`. */
static int64_t entries_left(int64_t length, int64_t run, int64_t kept) {
    return length / run * kept + MIN(length % run, kept);
}

struct value *sorted_positions(struct builder *b, struct value *x, int axis, int64_t count,
                               enum sort_order order) {
    int last = x->shape.rank - 1;
    int64_t words = sort_entry_words(x->dtype);

    x = move_axis(b, x, axis, last);
    struct shape result = x->shape;
    int64_t rows = shape_span(&result, 0, last);
    int64_t length = result.dims[last];
    result.dims[last] = count;
    if (rows == 0 || count == 0 || length == 1)
        return move_axis(b, filled(b, DTYPE_I32, result, 0), last, axis);

    struct sort_attributes pass = {.run = 2, .descending = order == SORT_DESCENDING};
    while (pass.run < MIN(length, SORT_BLOCK))
        pass.run *= 2;
    pass.kept = MIN(pass.run, count);
    x = reshape(b, x, SHAPE(rows, length));
    length = entries_left(length, pass.run, pass.kept);
    x = kernel_value(b, &sort_runs_kernel, &pass, sizeof pass, VALUES(x), DTYPE_I32,
                     SHAPE(rows, length, words));

    while (length > pass.kept) {
        int64_t merged = (int64_t)SORT_WAYS * pass.kept;
        pass = (struct sort_attributes){.run = pass.kept, .kept = MIN(merged, count)};
        length = entries_left(length, merged, pass.kept);
        x = kernel_value(b, &merge_runs_kernel, &pass, sizeof pass, VALUES(x), DTYPE_I32,
                         SHAPE(rows, length, words));
    }
    return move_axis(b, reshape(b, slice(b, x, 2, 0, 1), result), last, axis);
}
