#include <criterion/criterion.h>
#include <math.h>

#include "tune/data.h"
#include "tune/table.h"
#include "tune/timing.h"

static struct tuning_key key_of(uint32_t rows, uint32_t columns) {
    return (struct tuning_key){"matmul", 7, {rows, columns, 1}, "k=64"};
}

static void put(struct table *table, struct tuning_key key, uint32_t algorithm) {
    struct error err;

    cr_assert_eq(table_put(table, &key, &(struct variant){algorithm}, EFFORT_WIDE, &err), 0);
}

static void expect(const struct table *table, struct tuning_key key, enum match match,
                   uint32_t algorithm) {
    struct tuned tuned = {0};

    cr_assert_eq(table_find(table, &key, &tuned), match);
    cr_assert_eq(tuned.variant.algorithm, algorithm);
}

Test(tuning_table, finds_the_exact_size_or_the_nearest_by_ratio) {
    struct table table = {0};

    put(&table, key_of(10, 64), 9);
    put(&table, key_of(10, 64), 1);
    put(&table, key_of(1000, 64), 2);
    put(&table, key_of(64, 1000), 3);
    cr_assert_eq(table.count, 3);
    expect(&table, key_of(10, 64), MATCH_EXACT, 1);
    put(&table, key_of(1600, 64), 4);
    expect(&table, key_of(14, 64), MATCH_NEAREST, 1);
    expect(&table, key_of(1260, 64), MATCH_NEAREST, 2);
    expect(&table, key_of(1270, 64), MATCH_NEAREST, 4);
    expect(&table, key_of(56, 900), MATCH_NEAREST, 3);
    expect(&table, key_of(16, 64), MATCH_NONE, 0);
    expect(&table, key_of(50, 700), MATCH_NONE, 0);
    expect(&table, key_of(0, 0), MATCH_NONE, 0);
    table_clear(&table);
    expect(&table, key_of(10, 64), MATCH_NONE, 0);
}

Test(tuning_table, misses_on_another_family_shader_or_detail) {
    struct table table = {0};

    put(&table, key_of(10, 64), 1);
    expect(&table, (struct tuning_key){"conv", 7, {10, 64, 1}, "k=64"}, MATCH_NONE, 0);
    expect(&table, (struct tuning_key){"matmul", 8, {10, 64, 1}, "k=64"}, MATCH_NONE, 0);
    expect(&table, (struct tuning_key){"matmul", 7, {10, 64, 1}, "k=65"}, MATCH_NONE, 0);
    table_clear(&table);
}

Test(tuning_data, compares_only_the_view_and_within_the_tolerance) {
    /* Two rows of two, backwards, in rows of three. */
    const struct view view = {0, DTYPE_F32, 3, 2, {2, 2}, {-3, 1}};
    const float expected[] = {3, NAN, 0, 4, INFINITY, 0};

    cr_assert(data_agree(&view, expected, (float[]){3, NAN, 99, 4.004F, INFINITY, NAN}, 1e-3));
    cr_assert_not(data_agree(&view, expected, (float[]){3, NAN, 0, 4.006F, INFINITY, 0}, 1e-3));
    cr_assert_not(data_agree(&view, expected, (float[]){NAN, NAN, 0, 4, INFINITY, 0}, 1e-3));
    cr_assert_not(data_agree(&view, expected, (float[]){3, 0, 0, 4, INFINITY, 0}, 1e-3));
    cr_assert_not(data_agree(&view, expected, (float[]){3, NAN, 0, 4, -INFINITY, 0}, 1e-3));
}

Test(tuning_data, wants_integers_exact) {
    const struct view view = view_dense(0, DTYPE_I64, &SHAPE(2));
    const int64_t expected[] = {1, INT64_MAX};

    cr_assert(data_agree(&view, expected, expected, 0));
    cr_assert_not(data_agree(&view, expected, (int64_t[]){1, INT64_MAX - 1}, 0.5));
}

Test(tuning_samples, ignore_an_outlier) {
    static const double times[] = {12, 900, 10, 11, 13};
    struct samples samples = {0};

    for (size_t i = 0; i < COUNT_OF(times); i++)
        samples_add(&samples, times[i]);
    cr_assert_eq(samples_median(&samples), 12);
    cr_assert_eq(samples_spread(&samples), 2);
}
