/* The kernel here is a copy with variants of several habits. They run on the device, but a search
 * is told made-up times, so that its outcome does not hang on the machine's noise. */
#include "tune/tuner.h"
#include "gpu/device/context.h"
#include "kernels/elementwise.h"
#include "kernels/launch.h"
#include "tests/faults/inject.h"
#include "tests/gpu/fixture.h"
#include "tune/errands.h"
#include "tune/probe.h"

enum {
    ELEMENTS = 1024,
    WASTED_GROUPS = 20000,
    KNOB_HABIT = 1
};

enum habit {
    HABIT_WASTEFUL, /* right, but launches many workgroups with nothing to do */
    HABIT_SOUND,
    HABIT_LAZY, /* the fastest, since it leaves most of the output out */
    HABIT_BROKEN
};

static struct kernel copy_kernel;
static const enum habit *habits;
static size_t habit_count;

static struct tuning_store *store;
static struct tuner *tuner;

#define OFFER(...) \
    (habits = (enum habit[]){__VA_ARGS__}, habit_count = COUNT_OF(((enum habit[]){__VA_ARGS__})))

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    for (size_t i = 0; i < habit_count; i++)
        offer_variant(variants, caps,
                      (struct variant){.workgroup = {32}, .knobs = {1, habits[i], i}});
}

static int prepare(struct launch *launch, struct error *err) {
    enum habit habit = launch->variant->knobs[KNOB_HABIT];

    if (habit == HABIT_BROKEN)
        return error_set(err, ERROR_UNSUPPORTED, "broken");
    if (elementwise_kernel.prepare(launch, err) < 0)
        return -1;
    if (habit != HABIT_SOUND)
        launch->group_count = habit == HABIT_LAZY ? 1 : WASTED_GROUPS;
    return 0;
}

WRAP(int, probe_run, struct probe *probe, uint32_t repeats, double *ret_ns, struct error *err) {
    static const double times_ns[] = {
        [HABIT_WASTEFUL] = 900e3, [HABIT_SOUND] = 200e3, [HABIT_LAZY] = 100e3};

    if (real_probe_run(probe, repeats, ret_ns, err) < 0)
        return -1;

    const struct variant *variant = &probe->plan->dispatches.items[0].variant;
    *ret_ns = times_ns[variant->knobs[KNOB_HABIT]] / (variant->subgroup ? 2 : 1);
    return 0;
}

static void restart_tuner(void) {
    tuner_free(tuner);
    MUST(tuner_new, test_gpu(), store, &tuner);
}

static void set_up(void) {
    copy_kernel = elementwise_kernel;
    copy_kernel.offer = offer;
    copy_kernel.prepare = prepare;
    test_gpu()->caps.widest_subgroup = 0;
    MUST(tuning_store_open, NULL, &store);
    restart_tuner();
}

static void tear_down(void) {
    tuner_free(TAKE(tuner));
    tuning_store_free(store);
    expect_clean_close();
}

TestSuite(tuner, .init = set_up, .fini = tear_down);

/* As the tuner now advises. */
static void add_copy(struct plan *plan, uint32_t count) {
    struct view input = view_dense(THE_INPUT, DTYPE_F32, &SHAPE(count));
    struct problem problem = {
        .kernel = &copy_kernel,
        .output = view_dense(THE_OUTPUT, DTYPE_F32, &SHAPE(count)),
        .program = {.operand_count = 1, .operands = arena_copy(plan->memory, &input, sizeof input)},
    };
    struct variant variant;
    struct dispatch dispatch;
    enum match match =
        kernel_choose(&problem, gpu_caps(test_gpu()), tuner_choices(tuner), &variant);

    MUST(kernel_dispatch, plan, &problem, &variant, gpu_caps(test_gpu()), &dispatch);
    dispatch.tuned = match == MATCH_EXACT;
    dispatch.barrier = true;
    cr_assert(ARRAY_PUSH(NULL, &plan->dispatches, dispatch));
    plan->tail_count++;
}

/* Copies its input to its output twice over. */
static struct plan *copy_plan(uint32_t count) {
    struct plan *plan = plan_of_words(count);

    add_copy(plan, count);
    add_copy(plan, count);
    return plan;
}

static struct plan *plan_of_problems(uint32_t problems) {
    struct plan *plan = plan_of_words(problems * ELEMENTS);

    for (uint32_t i = 1; i <= problems; i++)
        add_copy(plan, i * ELEMENTS);
    return plan;
}

static void expect_choice(uint32_t count, enum habit habit, bool tuned) {
    AUTO(plan) *plan = copy_plan(count);

    cr_assert_eq(plan->dispatches.items[0].variant.knobs[KNOB_HABIT], habit);
    cr_assert_eq(plan->dispatches.items[0].tuned, tuned);
}

static struct tune_progress search(enum effort effort) {
    AUTO(plan) *plan = copy_plan(ELEMENTS);
    struct tune_progress outcome;

    MUST(tuner_search, tuner, plan, &(struct tune_options){effort}, &outcome);
    return outcome;
}

static uint64_t searches(void) {
    struct tuner_stats stats;

    tuner_stats(tuner, &stats);
    return stats.searches;
}

Test(tuner, picks_the_fastest_variant_that_is_right_and_keeps_nothing_else) {
    OFFER(HABIT_WASTEFUL, HABIT_BROKEN, HABIT_LAZY, HABIT_SOUND);
    /* A lesser effort may run out of time before the last variant, on a busy machine. */
    struct tune_progress outcome = search(EFFORT_HEAVY);
    struct gpu_stats stats = stats_of(test_gpu());

    cr_assert(outcome.total == 1 && outcome.done == 1 && outcome.improved == 1);
    cr_assert_eq(stats.pools[GPU_POOL_PIPELINES].in_use + stats.pools[GPU_POOL_PIPELINES].idle, 0);
    cr_assert_eq(stats.allocated_bytes, stats.cached_bytes);
    expect_choice(ELEMENTS, HABIT_SOUND, true);
    expect_choice(ELEMENTS * 5 / 4, HABIT_SOUND, false);
    expect_choice(3 * ELEMENTS, HABIT_WASTEFUL, false);

    AUTO(plan) *plan = copy_plan(ELEMENTS);
    AUTO(gpu_instance) *instance = instance_of(test_gpu(), plan);
    run_and_expect(instance, ELEMENTS, 0);
}

Test(tuner, tries_the_best_at_another_size_of_subgroup_and_remembers_that) {
    struct gpu *gpu = test_gpu();
    uint32_t size = gpu->caps.subgroup_size;

    if (!caps_have(&gpu->caps, FEATURE_SUBGROUPS) || gpu->get_statistics || size > 32) {
        tear_down();
        cr_skip_test("the test needs a driver that does not tell which size it chose");
    }
    gpu->caps.narrowest_subgroup = gpu->caps.widest_subgroup = size;
    gpu->max_subgroups = 32;
    OFFER(HABIT_WASTEFUL, HABIT_SOUND);
    cr_assert_eq(search(EFFORT_HEAVY).improved, 1);
    restart_tuner();
    expect_choice(ELEMENTS, HABIT_SOUND, true);

    AUTO(plan) *plan = copy_plan(ELEMENTS);
    AUTO(gpu_instance) *instance = instance_of(gpu, plan);
    cr_assert_eq(plan->dispatches.items[0].pipeline.subgroup, size);
    run_and_expect(instance, ELEMENTS, 0);
}

static void note_spills(const struct plan *plan, uint32_t spills) {
    spill_table_note(&test_gpu()->spills, &plan->dispatches.items[0].pipeline, spills);
}

Test(tuner, a_default_that_spills_gives_way_or_else_the_least_spilling_stays) {
    copy_kernel = elementwise_kernel;
    AUTO(plan) *first = copy_plan(ELEMENTS);
    struct variant second = {0};

    note_spills(first, SPILLS_ALLOWED);
    cr_assert_not(gpu_plan_is_outdated(test_gpu(), first));
    for (uint32_t step = 0;; step++) {
        AUTO(plan) *plan = copy_plan(ELEMENTS);
        const struct dispatch *dispatch = &plan->dispatches.items[0];
        cr_assert_not(gpu_plan_is_outdated(test_gpu(), plan));
        if (dispatch->spills > 0) {
            cr_assert(step > 2 && memcmp(&dispatch->variant, &second, sizeof second) == 0);
            break;
        }
        second = step == 1 ? dispatch->variant : second;
        note_spills(plan, step == 1 ? 20 : 50);
        cr_assert(gpu_plan_is_outdated(test_gpu(), plan));
    }
}

Test(tuner, keeps_a_slow_default_rather_than_a_wrong_variant) {
    OFFER(HABIT_WASTEFUL, HABIT_LAZY);
    cr_assert_eq(search(EFFORT_WIDE).improved, 0);
    expect_choice(ELEMENTS, HABIT_WASTEFUL, true);
}

Test(tuner, stores_a_winning_default_and_searches_again_only_with_more_effort) {
    OFFER(HABIT_SOUND, HABIT_WASTEFUL);
    cr_assert_eq(search(EFFORT_OFF).total, 0);
    cr_assert_eq(search(EFFORT_WIDE).improved, 0);
    cr_assert_eq(searches(), 1);

    restart_tuner();
    expect_choice(ELEMENTS, HABIT_SOUND, true);
    cr_assert_eq(search(EFFORT_WIDE).total, 0);
    cr_assert_eq(searches(), 0);
    cr_assert_eq(search(EFFORT_HEAVY).total, 1);
    cr_assert_eq(search(EFFORT_HEAVY).total + search(EFFORT_WIDE).total, 0);

    MUST(tuning_store_clear, store);
    MUST(tuner_reload, tuner);
    expect_choice(ELEMENTS, HABIT_SOUND, false);
}

Test(tuner, searches_again_when_the_stored_variant_is_not_offered) {
    OFFER(HABIT_LAZY);
    search(EFFORT_WIDE);
    OFFER(HABIT_SOUND);
    expect_choice(ELEMENTS, HABIT_SOUND, false);
    cr_assert_eq(search(EFFORT_WIDE).total, 1);
    expect_choice(ELEMENTS, HABIT_SOUND, true);
}

Test(tuner, ignores_the_results_of_another_driver) {
    AUTO_FREE char *text = NULL;
    size_t bytes;
    size_t count;

    OFFER(HABIT_SOUND);
    search(EFFORT_WIDE);
    MUST(tuning_store_export, store, &text, &bytes);
    MUST(tuning_store_clear, store);
    char *identity = strstr(text, gpu_device(test_gpu())->identity);
    cr_assert(identity);
    *identity = 'x';
    MUST(tuning_store_import, store, text, bytes, &count);
    MUST(tuner_reload, tuner);
    expect_choice(ELEMENTS, HABIT_SOUND, false);
}

struct hooks {
    int turns_left, disturbances_left;
};

static bool proceed(void *context, bool is_timed) {
    return ((struct hooks *)context)->turns_left-- > 0;
}

static bool disturbed(void *context) {
    return ((struct hooks *)context)->disturbances_left-- > 0;
}

Test(tuner, can_be_cancelled_at_any_turn_and_stores_nothing) {
    OFFER(HABIT_SOUND, HABIT_LAZY);
    AUTO(plan) *plan = copy_plan(ELEMENTS);
    struct error err;
    int turns = 0;

    /* How many turns a search takes depends on how long its rivals compile. */
    for (; turns < 8; turns++) {
        struct tune_options options = {EFFORT_WIDE, .context = &(struct hooks){turns},
                                       .proceed = proceed};
        if (tuner_search(tuner, plan, &options, NULL, &err) >= 0)
            break;
        cr_assert_eq(err.code, ERROR_CANCELLED, "%s", err.text);
        cr_assert_eq(stats_of(test_gpu()).used_bytes[GPU_USE_TUNING], 0);
        cr_assert(tuner_has_work(tuner, plan, EFFORT_WIDE));
    }
    cr_assert_geq(turns, 4);
}

Test(tuner, leaves_nothing_of_the_searches_that_a_gpu_has_begun_ahead) {
    OFFER(HABIT_WASTEFUL, HABIT_SOUND);
    AUTO(plan) *plan = plan_of_problems(3);
    struct tune_options options = {EFFORT_HEAVY, .context = &(struct hooks){3}, .proceed = proceed};
    struct tune_progress outcome;

    test_gpu()->description.software = false;
    MUST_FAIL(ERROR_CANCELLED, "tuning", tuner_search, tuner, plan, &options, NULL);
    cr_assert_eq(stats_of(test_gpu()).used_bytes[GPU_USE_TUNING], 0);

    MUST(tuner_search, tuner, plan, &(struct tune_options){EFFORT_HEAVY}, &outcome);
    cr_assert(outcome.done == 3 && outcome.improved == 3);
    cr_assert_eq(stats_of(test_gpu()).used_bytes[GPU_USE_TUNING], 0);
}

Test(tuner, gives_the_costlier_of_many_problems_more_of_a_bounded_number_of_rivals) {
    enum {
        PROBLEMS = 40,
        VARIANTS = 50
    };
    static const enum habit many[VARIANTS];
    struct tune_options options = {EFFORT_WIDE};
    size_t total = 0;

    habits = many;
    habit_count = VARIANTS;
    AUTO(plan) *plan = plan_of_problems(PROBLEMS);
    AUTO(errands) *errands = errands_new(test_gpu(), plan, &options);
    plan->dispatches.items[1].flops = gpu_caps(test_gpu())->flops;
    for (size_t i = 0; i < PROBLEMS; i++)
        errands_add(errands, &plan->dispatches.items[i], i);
    errands_sort(errands);
    for (size_t i = 0; i < PROBLEMS; i++) {
        MUST(errands_begin, errands, i);
        size_t rivals = search_rival_count(errands->items[i].search);
        cr_expect(errands->items[i].key_hash == 1 ? rivals > 40 : rivals >= 4 && rivals < 20);
        total += rivals;
    }
    cr_expect_leq(total, 360);
}

Test(tuner, repeats_a_timing_that_was_disturbed) {
    OFFER(HABIT_SOUND);
    AUTO(plan) *plan = copy_plan(ELEMENTS);
    struct tune_options options = {EFFORT_WIDE, .context = &(struct hooks){0, 20},
                                   .disturbed = disturbed};

    MUST(tuner_search, tuner, plan, &options, NULL);
    cr_assert_gt(stats_of(test_gpu()).submissions, 20);
}

Test(tuner, times_whole_plans) {
    struct gpu_executable *executables[2];
    uint64_t times[2];

    OFFER(HABIT_WASTEFUL);
    AUTO(plan) *slow = copy_plan(ELEMENTS);
    OFFER(HABIT_SOUND);
    AUTO(plan) *fast = copy_plan(ELEMENTS);

    MUST(gpu_executable_new, test_gpu(), slow, NULL, GPU_COMPILE_MISSING, &executables[0]);
    MUST(gpu_executable_new, test_gpu(), fast, NULL, GPU_COMPILE_MISSING, &executables[1]);
    MUST(tuner_time_plans, tuner, executables, 2, &(struct tune_options){0}, times);
    cr_assert(times[0] > times[1] && times[1] > 0);
    gpu_executable_free(executables[0]);
    gpu_executable_free(executables[1]);
}
