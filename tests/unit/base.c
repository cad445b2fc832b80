#include <criterion/criterion.h>
#include <math.h>

#include "base/array.h"
#include "base/error.h"
#include "base/half.h"
#include "base/shape.h"

Test(error, gains_context_on_its_way_up) {
    struct error err = {0};

    cr_assert_lt(error_set(&err, ERROR_LIMIT, "rank %d", 9), 0);
    cr_assert_lt(error_wrap(&err, "node '%s'", "%n"), 0);
    cr_assert_str_eq(err.text, "node '%n': rank 9");
    cr_assert_eq(err.code, ERROR_LIMIT);
}

Test(arena, refuses_to_pass_its_limit) {
    AUTO(arena) *arena = arena_new(1 << 20);

    cr_assert_not_null(arena_alloc(arena, 1000, 500));
    cr_assert_null(arena_alloc(arena, 1000, 600));
    cr_assert_null(arena_alloc(arena, SIZE_MAX / 2, 4));
}

Test(array, keeps_its_items_as_it_grows) {
    AUTO(arena) *arena = arena_new(1 << 20);
    ARRAY(int) numbers = {0};

    for (int i = 0; i < 1000; i++)
        cr_assert(ARRAY_PUSH(arena, &numbers, i));
    for (int i = 0; i < 1000; i++)
        cr_assert_eq(numbers.items[i], i);
}

Test(half, every_value_survives_a_round_trip) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++)
        if (!isnan(half_to_float(bits)))
            cr_assert_eq(half_from_float(half_to_float(bits)), bits);
}

Test(half, rounds_to_nearest_even) {
    cr_assert_eq(half_to_float(half_from_float(2049)), 2048);
    cr_assert_eq(half_to_float(half_from_float(2051)), 2052);
    cr_assert_eq(half_to_float(half_from_float(65519)), 65504);
    cr_assert(isinf(half_to_float(half_from_float(65520))));
    cr_assert_eq(half_from_float(0x1p-25F), 0);
    cr_assert_eq(half_from_float(0x1.8p-24F), 2);
    cr_assert(isnan(half_to_float(half_from_float(NAN))));
}

Test(shape, checks_its_size) {
    struct error err = {0};
    uint64_t bytes = 0;

    cr_assert_eq(shape_check(&SHAPE(2, 0, 5), DTYPE_F32, &bytes, &err), 0);
    cr_assert_eq(bytes, 0);
    cr_assert_lt(shape_check(&SHAPE(1 << 30, 1 << 30, 1 << 30), DTYPE_F32, &bytes, &err), 0);
    cr_assert_eq(err.code, ERROR_LIMIT);
    cr_assert_lt(shape_check(&SHAPE(-1), DTYPE_F32, &bytes, &err), 0);
}
