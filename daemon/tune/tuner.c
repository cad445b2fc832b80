#include "tune/tuner.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/log.h"
#include "kernels/kernel.h"
#include "tune/errands.h"
#include "tune/table.h"
#include "tune/whole_plans.h"

_Static_assert((int)VARIANT_KNOBS == (int)TUNING_RECORD_KNOBS, "a record holds a whole variant");

/* A record has the size of subgroup in the thousands of its algorithm. */
#define SUBGROUP_UNIT 1000

struct tuner {
    struct choices choices;
    struct gpu *gpu;
    struct tuning_store *store;

    pthread_mutex_t measuring; /* two timings at once would spoil each other */
    pthread_mutex_t storing;   /* keeps the table in step with the store; taken before `lock` */
    pthread_mutex_t lock;      /* for the rest; never held for long */
    struct table table;
    struct tuner_stats stats;
};

static enum match look_up(struct tuner *tuner, const struct tuning_key *key, struct tuned *ret) {
    LOCK_GUARD(&tuner->lock);
    return table_find(&tuner->table, key, ret);
}

static enum match find_choice(const struct choices *choices, const struct tuning_key *key,
                              struct variant *ret) {
    struct tuned tuned;
    enum match match = look_up(CONTAINER_OF(choices, struct tuner, choices), key, &tuned);

    if (match != MATCH_NONE)
        *ret = tuned.variant;
    return match;
}

int tuner_new(struct gpu *gpu, struct tuning_store *store, struct tuner **ret, struct error *err) {
    AUTO(tuner) *tuner = malloc(sizeof *tuner);

    if (!tuner)
        return error_no_memory(err);
    *tuner = (struct tuner){
        .choices.find = find_choice,
        .gpu = gpu,
        .store = store,
        .measuring = PTHREAD_MUTEX_INITIALIZER,
        .storing = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (tuner_reload(tuner, err) < 0) {
        if (err->code == ERROR_NO_MEMORY)
            return -1;
        log_warning("cannot read the tuning results: %s", err->text);
    }
    *ret = TAKE(tuner);
    return 0;
}

void tuner_free(struct tuner *tuner) {
    if (!tuner)
        return;
    table_clear(&tuner->table);
    free(tuner);
}

const struct choices *tuner_choices(struct tuner *tuner) {
    return &tuner->choices;
}

void tuner_stats(struct tuner *tuner, struct tuner_stats *ret) {
    LOCK_GUARD(&tuner->lock);
    *ret = tuner->stats;
    ret->entries = tuner->table.count;
}

static int load_record(void *table, const struct tuning_record *record, struct error *err) {
    struct tuning_key key = {.family = record->family, .family_hash = record->family_hash};
    struct variant variant = {
        .algorithm = record->algorithm % SUBGROUP_UNIT,
        .subgroup = record->algorithm / SUBGROUP_UNIT,
        .baked = record->baked,
    };

    if (snprintf(key.detail, sizeof key.detail, "%s", record->detail) >= (int)sizeof key.detail)
        return 0;
    memcpy(key.global_size, record->global_size, sizeof key.global_size);
    memcpy(variant.workgroup, record->workgroup_size, sizeof variant.workgroup);
    memcpy(variant.knobs, record->knobs, sizeof variant.knobs);
    return table_put(table, &key, &variant, MIN(record->effort, EFFORT_HEAVY), err);
}

static void swap_table(struct tuner *tuner, struct table *table) {
    LOCK_GUARD(&tuner->lock);
    struct table old = tuner->table;

    tuner->table = *table;
    tuner->stats.generation++;
    *table = old;
}

void tuner_move(struct tuner *tuner, struct gpu *gpu) {
    struct error err;

    tuner->gpu = gpu;
    table_clear(&tuner->table);
    if (tuner_reload(tuner, &err) < 0)
        log_warning("cannot read the tuning results: %s", err.text);
}

int tuner_reload(struct tuner *tuner, struct error *err) {
    LOCK_GUARD(&tuner->storing);
    struct table table = {0};
    int result =
        tuning_store_list(tuner->store, gpu_device(tuner->gpu)->identity, load_record, &table, err);

    if (result == 0)
        swap_table(tuner, &table);
    table_clear(&table);
    return result;
}

static int remember(struct tuner *tuner, const struct tuning_key *key, enum effort effort,
                    const struct verdict *verdict, struct error *err) {
    struct tuning_record record = {
        .device = gpu_device(tuner->gpu)->identity,
        .family = key->family,
        .family_hash = key->family_hash,
        .detail = key->detail,
        .shader = verdict->shader,
        .algorithm = verdict->variant.algorithm + verdict->variant.subgroup * SUBGROUP_UNIT,
        .baked = verdict->variant.baked,
        .effort = effort,
        .cost_us = verdict->cost_ns / NS_PER_US,
        .default_cost_us = verdict->default_cost_ns / NS_PER_US,
    };
    LOCK_GUARD(&tuner->storing);

    memcpy(record.global_size, key->global_size, sizeof record.global_size);
    memcpy(record.workgroup_size, verdict->variant.workgroup, sizeof record.workgroup_size);
    memcpy(record.knobs, verdict->variant.knobs, sizeof record.knobs);
    if (tuning_store_put(tuner->store, &record, err) < 0)
        log_warning("a tuning result will be lost at exit: %s", err->text);

    pthread_mutex_lock(&tuner->lock);
    int result = table_put(&tuner->table, key, &verdict->variant, effort, err);
    tuner->stats.searches++;
    tuner->stats.candidates += verdict->candidates;
    tuner->stats.generation++;
    pthread_mutex_unlock(&tuner->lock);
    return result;
}

static bool needs_search(struct tuner *tuner, const struct dispatch *dispatch, enum effort effort,
                         struct tuning_key *ret_key) {
    const struct caps *caps = gpu_caps(tuner->gpu);
    struct tuned tuned;

    if (effort == EFFORT_OFF)
        return false;
    kernel_tuning_key(&dispatch->problem, ret_key);
    if (look_up(tuner, ret_key, &tuned) != MATCH_EXACT || tuned.effort < effort)
        return true;
    /* An imported result may name a variant that the kernel does not offer. */
    return !dispatch->tuned &&
           kernel_choose(&dispatch->problem, caps, &tuner->choices, &tuned.variant) != MATCH_EXACT;
}

bool tuner_has_work(struct tuner *tuner, const struct plan *plan, enum effort effort) {
    struct tuning_key key;

    ARRAY_FOREACH (dispatch, &plan->dispatches)
        if (needs_search(tuner, dispatch, effort, &key))
            return true;
    return false;
}

static int run_errand(struct tuner *tuner, struct errands *errands, struct tune_progress *progress,
                      struct error *err) {
    LOCK_GUARD(&tuner->measuring);
    struct errand *errand = &errands->items[progress->done];
    enum effort effort = errands->campaign.options->effort;
    struct tuning_key key;
    struct verdict verdict;

    /* Another thread may have searched it meanwhile. */
    if (!needs_search(tuner, errand->dispatch, effort, &key)) {
        errands->begun = MAX(errands->begun, progress->done + 1);
        search_free(TAKE(errand->search));
        return 0;
    }
    if (errands_begin(errands, progress->done, err) < 0 ||
        search_finish(errand->search, &verdict, err) < 0)
        return error_wrap(err, "tuning %s", errand->dispatch->label ?: key.family);
    search_free(TAKE(errand->search));
    progress->improved += verdict.improved;
    return remember(tuner, &key, effort, &verdict, err);
}

static void report(const struct tune_options *options, const struct tune_progress *progress) {
    if (options->progress)
        options->progress(options->context, progress);
}

int tuner_search(struct tuner *tuner, const struct plan *plan, const struct tune_options *options,
                 struct tune_progress *ret, struct error *err) {
    AUTO(errands) *errands = errands_new(tuner->gpu, plan, options);
    struct tuning_key key;

    if (!errands)
        return error_no_memory(err);
    ARRAY_FOREACH (dispatch, &plan->dispatches)
        if (needs_search(tuner, dispatch, options->effort, &key))
            errands_add(errands, dispatch, tuning_key_hash(&key));
    errands_sort(errands);

    struct tune_progress progress = {.total = errands->count};
    for (; progress.done < progress.total; progress.done++) {
        progress.label = errands->items[progress.done].dispatch->label;
        report(options, &progress);
        if (run_errand(tuner, errands, &progress, err) < 0)
            return -1;
    }
    progress.label = NULL;
    report(options, &progress);
    if (ret)
        *ret = progress;
    return 0;
}

int tuner_time_plans(struct tuner *tuner, struct gpu_executable *const *executables, size_t count,
                     const struct tune_options *options, uint64_t *ret_ns, struct error *err) {
    LOCK_GUARD(&tuner->measuring);
    return time_whole_plans(tuner->gpu, executables, count, options, ret_ns, err);
}
