/* Candidates are compiled in parallel and timed briefly. The best few and the default then meet in
 * a final, where they take turns so that a drifting clock favours none. The fastest of those that
 * beat the default by more than the noise, and compute the same, wins. Before the final, the best
 * so far enters again at each other size of subgroup that it can have. */
#include "tune/search.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/parallel.h"
#include "gpu/pipelines/pipeline_facts.h"
#include "tune/data.h"
#include "tune/probe.h"
#include "tune/timing.h"

/* No candidate starts to compile, and none to be timed, later than this into that stage. */
#define STAGE_WIDE_NS (5 * NS_PER_S)
#define STAGE_HEAVY_NS (40 * NS_PER_S)
/* A software device takes the machine's cores for every timing too. */
#define SOFTWARE_STAGE_DIVISOR 5
/* A dispatch cannot be cancelled, and a poor variant of a longer one could trip a watchdog. */
#define LONGEST_SEARCHED_NS 250e6

#define SAMPLE_NS 300e3
/* What a first run may spend on loading its pipeline. */
#define FIRST_RUN_NS 1e6
/* Times the best so far: past the first it is not run again, past the second not sampled again. */
#define HOPELESS 3.0
#define PROMISING 1.25
#define LEAST_GAIN 0.015

enum {
    REPEATS_MAX = 64,
    SCREENING_SAMPLES = 3,
    FINALISTS = 5,
    FINAL_ROUNDS_LEAST = 3,
    FINAL_ROUNDS = 11,
    SUBGROUP_SIZES_MAX = 8,
};

struct candidate {
    const struct variant *variant;
    struct probe probe; /* empty if it is out */
    double ns;          /* infinite until it is timed */
    struct samples final;
};

struct search {
    struct stopwatch watch;
    uint64_t stage_ns, deadline;

    pthread_t compiler;
    bool is_compiling;

    /* Shared with the threads that compile. */
    sem_t *compilers;
    _Atomic uint64_t compile_deadline;
    atomic_bool compiled, abandoned;
    int compile_result;
    struct error compile_error;

    struct rig *rig;
    struct variants variants;
    struct candidate standard; /* the default */
    struct variant resized[SUBGROUP_SIZES_MAX];
    size_t rival_count, screened; /* the latter come first */
    struct candidate rivals[VARIANTS_MAX];
    size_t timed;
};

static void stop_compiling(struct search *search) {
    search->abandoned = !search->compiled;
    if (search->is_compiling)
        pthread_join(search->compiler, NULL);
    search->is_compiling = false;
}

void search_free(struct search *search) {
    if (!search)
        return;
    stop_compiling(search);
    probe_clear(&search->standard.probe);
    for (size_t i = 0; i < search->rival_count; i++)
        probe_clear(&search->rivals[i].probe);
    rig_free(search->rig);
    free(search);
}

static void begin_stage(struct search *search) {
    search->deadline = stopwatch_now(&search->watch) + search->stage_ns;
}

/* A search on few of the cores takes longer, so that it gets to see as many candidates. */
static uint64_t compiling_ns(const struct search *search) {
    uint32_t threads = search->watch.options->threads;

    return threads > 0 && threads < parallel_cores() ? search->stage_ns * parallel_cores() / threads
                                                     : search->stage_ns;
}

static bool stage_is_over(const struct search *search) {
    return stopwatch_now(&search->watch) > search->deadline;
}

struct sampling {
    struct probe *probe;
    uint32_t repeats;
    double *ret_ns;
};

static int take_sample(void *context, struct error *err) {
    const struct sampling *sampling = context;

    return probe_run(sampling->probe, sampling->repeats, sampling->ret_ns, err);
}

/* Times enough runs to fill a sample, if one takes about `expected_ns`. */
static int sample(struct search *search, struct candidate *candidate, double expected_ns,
                  double *ret_ns, struct error *err) {
    uint32_t repeats = (uint32_t)fmax(1, fmin(SAMPLE_NS / fmax(expected_ns, 1), REPEATS_MAX));

    return stopwatch_time(&search->watch, take_sample,
                          &(struct sampling){&candidate->probe, repeats, ret_ns}, err);
}

/* Runs the default until the GPU's clocks are up, and so times it. */
static int warm_up(struct search *search, struct error *err) {
    struct candidate *standard = &search->standard;
    uint64_t end = stopwatch_now(&search->watch) + WARM_UP_NS;

    do {
        if (sample(search, standard, standard->ns, &standard->ns, err) < 0)
            return -1;
    } while (stopwatch_now(&search->watch) < end);
    return 0;
}

/* A rival that the driver rejects, or that needs too much memory, only loses. */
static int forgive(struct candidate *rival, const struct error *err) {
    if (err->code == ERROR_CANCELLED || err->code == ERROR_DEVICE_LOST)
        return -1;
    log_debug("a tuning candidate failed: %s", err->text);
    probe_clear(&rival->probe);
    rival->ns = INFINITY;
    return 0;
}

/* One that spills can be many times slower than the default, which a watchdog may not wait for. */
static int check_spills(const struct search *search, const struct candidate *rival,
                        struct error *err) {
    uint32_t spills = gpu_executable_spills(rival->probe.executable);

    if (spills <= MAX(gpu_executable_spills(search->standard.probe.executable), SPILLS_ALLOWED))
        return 0;
    return error_set(err, ERROR_LIMIT, "it has %u spills", spills);
}

static int compile_in_time(struct search *search, struct candidate *rival, struct error *err) {
    if (search->abandoned || clock_ns() > search->compile_deadline)
        return 0;
    log_debug("compiling %s", VARIANT_TEXT(rival->variant));
    int result = probe_compile(&rival->probe, search->rig, rival->variant, err);
    log_debug("done with %s", VARIANT_TEXT(rival->variant));
    if (result == 0 && check_spills(search, rival, err) == 0)
        return 0;
    return forgive(rival, err);
}

static int compile_rival(void *context, size_t index, struct error *err) {
    struct search *search = context;

    TEMP_FAILURE_RETRY(sem_wait(search->compilers));
    int result = compile_in_time(search, &search->rivals[search->screened + index], err);
    sem_post(search->compilers);
    return result;
}

static void *compile_rivals(void *context) {
    struct search *search = context;

    search->compile_result =
        parallel_for(search->rival_count - search->screened, search->watch.options->threads,
                     compile_rival, search, &search->compile_error);
    search->compiled = true;
    return NULL;
}

static int start_compiling(struct search *search, struct error *err) {
    search->compile_deadline = UINT64_MAX;
    search->compiled = search->abandoned = false;
    search->is_compiling = pthread_create(&search->compiler, NULL, compile_rivals, search) == 0;
    return search->is_compiling ? 0 : error_set(err, ERROR_NO_MEMORY, "cannot start a thread");
}

/* An idle GPU drops its clocks within a second and is slow to raise them again, and at low clocks
 * other variants win. So the default keeps running while the rivals compile. */
static int await_rivals(struct search *search, struct error *err) {
    bool software = gpu_device(search->rig->gpu)->software;
    int result = 0;

    search->compile_deadline = clock_ns() + compiling_ns(search);
    do {
        result = software ? stopwatch_yield(&search->watch, err) : warm_up(search, err);
        if (software)
            usleep(WARM_UP_NS / NS_PER_US);
    } while (result == 0 && !search->compiled);
    stop_compiling(search);
    if (result == 0 && search->compile_result < 0)
        *err = search->compile_error;
    return MIN(result, search->compile_result);
}

static int screen_rival(struct search *search, struct candidate *rival, double best_ns,
                        struct error *err) {
    struct samples samples = {0};
    double ns;

    if (sample(search, rival, INFINITY, &rival->ns, err) < 0)
        return -1;
    search->timed++;
    if (rival->ns > HOPELESS * best_ns + FIRST_RUN_NS)
        return 0;
    do {
        if (sample(search, rival, best_ns, &ns, err) < 0)
            return -1;
        samples_add(&samples, ns);
    } while (samples.count < SCREENING_SAMPLES && samples.ns[0] < PROMISING * best_ns);
    rival->ns = samples_median(&samples);
    return 0;
}

static int compare_times(const void *left, const void *right) {
    const struct candidate *a = left;
    const struct candidate *b = right;

    return (a->ns > b->ns) - (a->ns < b->ns);
}

static void log_candidate(const struct search *search, const struct candidate *candidate) {
    struct tuning_key key;

    kernel_tuning_key(&search->rig->problem, &key);
    log_debug("timed %s %ux%ux%u %s | %s | %.2f us", key.family, key.global_size[0],
              key.global_size[1], key.global_size[2], key.detail, VARIANT_TEXT(candidate->variant),
              candidate->ns / NS_PER_US);
}

/* Leaves only the finalists, the fastest first. */
static int screen(struct search *search, struct error *err) {
    double best_ns = search->standard.ns;

    if (search->screened > 0)
        best_ns = fmin(best_ns, search->rivals[0].ns);
    begin_stage(search);
    for (size_t i = search->screened; i < search->rival_count && !stage_is_over(search); i++) {
        struct candidate *rival = &search->rivals[i];
        if (!rival->probe.executable)
            continue;
        if (screen_rival(search, rival, best_ns, err) < 0 && forgive(rival, err) < 0)
            return -1;
        probe_rest(&rival->probe);
        log_candidate(search, rival);
        best_ns = fmin(best_ns, rival->ns);
    }

    qsort(search->rivals, search->rival_count, sizeof *search->rivals, compare_times);
    while (search->rival_count > 0) {
        struct candidate *last = &search->rivals[search->rival_count - 1];
        if (search->rival_count <= FINALISTS && last->ns < PROMISING * search->standard.ns)
            break;
        probe_clear(&last->probe);
        search->rival_count--;
    }
    search->screened = search->rival_count;
    return 0;
}

static int add_final_sample(struct search *search, struct candidate *candidate, double pace_ns,
                            struct error *err) {
    double ns;

    if (sample(search, candidate, pace_ns, &ns, err) < 0)
        return -1;
    samples_add(&candidate->final, ns);
    candidate->ns = samples_median(&candidate->final);
    return 0;
}

static int run_final(struct search *search, struct error *err) {
    /* All repeat equally often, so that a submission's own cost weighs the same on each. */
    double pace_ns = search->standard.ns;

    begin_stage(search);
    for (int round = 0; round < FINAL_ROUNDS; round++) {
        if (round >= FINAL_ROUNDS_LEAST && stage_is_over(search))
            break;
        if (add_final_sample(search, &search->standard, pace_ns, err) < 0)
            return -1;
        for (size_t i = 0; i < search->rival_count; i++)
            if (add_final_sample(search, &search->rivals[i], pace_ns, err) < 0)
                return -1;
    }
    qsort(search->rivals, search->rival_count, sizeof *search->rivals, compare_times);
    return 0;
}

static bool beats_the_noise(const struct candidate *rival, const struct candidate *standard) {
    double noise = (samples_spread(&rival->final) + samples_spread(&standard->final)) / 2;

    return standard->ns - rival->ns > fmax(noise, LEAST_GAIN * standard->ns);
}

static int output_of(struct search *search, struct candidate *candidate, void **ret,
                     struct error *err) {
    if (stopwatch_yield(&search->watch, err) < 0)
        return -1;
    return probe_output(&candidate->probe, search->rig, ret, err);
}

static int pick_winner(struct search *search, struct candidate **ret, struct error *err) {
    const struct rig *rig = search->rig;
    AUTO_FREE void *expected = NULL;

    for (size_t i = 0; i < search->rival_count; i++) {
        struct candidate *rival = &search->rivals[i];
        AUTO_FREE void *found = NULL;
        if (!beats_the_noise(rival, &search->standard))
            continue;
        if ((!expected && output_of(search, &search->standard, &expected, err) < 0) ||
            output_of(search, rival, &found, err) < 0)
            return -1;
        if (data_agree(&rig->problem.output, expected, found, rig->tolerance)) {
            *ret = rival;
            return 0;
        }
        log_warning(
            "a variant of '%s' (algorithm %u, workgroup %u) disagrees with the default, and "
            "is not used",
            rig->problem.kernel->name, rival->variant->algorithm, rival->variant->workgroup[0]);
    }
    *ret = &search->standard;
    return 0;
}

static void enter(struct search *search, const struct variant *variant) {
    search->rivals[search->rival_count++] = (struct candidate){.variant = variant, .ns = INFINITY};
}

static void enter_resized(struct search *search) {
    const struct gpu *gpu = search->rig->gpu;
    bool beaten = search->rival_count > 0 && search->rivals[0].ns < search->standard.ns;
    const struct probe *best = beaten ? &search->rivals[0].probe : &search->standard.probe;
    const struct dispatch *dispatch = &best->plan->dispatches.items[0];

    for (size_t i = 0; i < SUBGROUP_SIZES_MAX; i++) {
        struct variant *variant = &search->resized[i];
        *variant = dispatch->variant;
        variant->subgroup = 1U << i;
        if (variant->subgroup != gpu_executable_subgroup_size(best->executable) &&
            gpu_can_resize_subgroups(gpu, &dispatch->pipeline, variant->subgroup))
            enter(search, variant);
    }
}

static int screen_newcomers(struct search *search, struct error *err) {
    if (search->rival_count == search->screened)
        return 0;
    if ((!search->is_compiling && start_compiling(search, err) < 0) ||
        await_rivals(search, err) < 0)
        return -1;
    return screen(search, err);
}

static int screen_all(struct search *search, struct error *err) {
    if (screen_newcomers(search, err) < 0)
        return -1;
    log_candidate(search, &search->standard);
    enter_resized(search);
    return screen_newcomers(search, err);
}

static int compete(struct search *search, struct candidate **ret, struct error *err) {
    struct candidate *standard = &search->standard;

    search->timed = 1;
    /* The first run may include the driver's own compilation, so it is not the one that counts. */
    if (sample(search, standard, INFINITY, &standard->ns, err) < 0 ||
        sample(search, standard, standard->ns, &standard->ns, err) < 0)
        return -1;
    *ret = standard;
    if (standard->ns > LONGEST_SEARCHED_NS)
        return 0;
    if (screen_all(search, err) < 0 || (search->rival_count > 0 && run_final(search, err) < 0))
        return -1;
    return pick_winner(search, ret, err);
}

/* A family lists each algorithm's variants by their promise. This is a rival's place among those
 * of its algorithm, from 0 to 1. */
static double standing(const struct variants *variants, size_t index) {
    double ahead = 0.5;
    double all = 0;

    for (size_t i = 1; i < variants->count; i++) {
        bool is_alike = variants->items[i].algorithm == variants->items[index].algorithm;
        ahead += is_alike && i < index;
        all += is_alike;
    }
    return ahead / all;
}

static void enter_most_promising(struct search *search, size_t limit) {
    for (size_t i = 1; i < search->variants.count; i++) {
        enter(search, &search->variants.items[i]);
        search->rivals[i - 1].ns = standing(&search->variants, i);
    }
    qsort(search->rivals, search->rival_count, sizeof *search->rivals, compare_times);
    search->rival_count = MIN(search->rival_count, limit);
    for (size_t i = 0; i < search->rival_count; i++)
        search->rivals[i].ns = INFINITY;
}

int search_begin(struct campaign *campaign, const struct problem *problem, size_t limit,
                 struct search **ret, struct error *err) {
    const struct tune_options *options = campaign->options;
    struct gpu *gpu = campaign->gpu;
    AUTO(search) *search = calloc(1, sizeof *search);

    if (!search)
        return error_no_memory(err);
    search->watch.options = options;
    search->compilers = &campaign->compilers;
    search->stage_ns = options->effort == EFFORT_HEAVY ? STAGE_HEAVY_NS : STAGE_WIDE_NS;
    if (gpu_device(gpu)->software)
        search->stage_ns /= SOFTWARE_STAGE_DIVISOR;

    kernel_variants(problem, gpu_caps(gpu), options->effort, &search->variants);
    if (search->variants.count == 0)
        return error_set(err, ERROR_INTERNAL, "the kernel offers no variant");
    search->standard.variant = &search->variants.items[0];
    enter_most_promising(search, limit);
    if (stopwatch_yield(&search->watch, err) < 0 ||
        rig_new(gpu, campaign->plan, problem, &search->rig, err) < 0 ||
        probe_compile(&search->standard.probe, search->rig, search->standard.variant, err) < 0)
        return -1;
    /* A software device times on the same cores. */
    if (search->rival_count > 0 && !gpu_device(gpu)->software && start_compiling(search, err) < 0)
        return -1;
    *ret = TAKE(search);
    return 0;
}

size_t search_rival_count(const struct search *search) {
    return search->rival_count;
}

int search_finish(struct search *search, struct verdict *ret, struct error *err) {
    struct candidate *winner;

    if (compete(search, &winner, err) < 0)
        return -1;
    *ret = (struct verdict){
        .variant = *winner->variant,
        .shader = winner->probe.plan->dispatches.items[0].shader->name,
        .cost_ns = winner->ns,
        .default_cost_ns = search->standard.ns,
        .improved = winner != &search->standard,
        .candidates = search->timed,
    };
    return 0;
}
