#include "tune/errands.h"

#include "base/parallel.h"
#include "plan/cursor.h"

/* What a dispatch takes beside its work, and can lose to a poor variant. */
#define LATENCY_SECONDS 4e-6
/* Of the tensors of searches that wait for their turn. */
#define WAITING_BYTES_MAX 256e6

/* Compiling is most of a search. With wide effort, a plan's problems share so many rivals. */
enum {
    WIDE_RIVALS = 360,
    RIVALS_MIN = 4,
};

static uint32_t compiler_count(const struct errands *errands) {
    return errands->campaign.options->threads ?: parallel_cores();
}

struct errands *errands_new(struct gpu *gpu, const struct plan *plan,
                            const struct tune_options *options) {
    struct errands *errands =
        calloc(1, sizeof *errands + plan->dispatches.count * sizeof errands->items[0]);

    if (!errands)
        return NULL;
    errands->campaign = (struct campaign){gpu, plan, options};
    errands->rivals_left = WIDE_RIVALS;
    sem_init(&errands->campaign.compilers, 0, compiler_count(errands));
    return errands;
}

void errands_free(struct errands *errands) {
    if (!errands)
        return;
    for (size_t i = errands->begun; i-- > 0;)
        search_free(errands->items[i].search);
    sem_destroy(&errands->campaign.compilers);
    free(errands);
}

void errands_add(struct errands *errands, const struct dispatch *dispatch, uint64_t key_hash) {
    const struct caps *caps = gpu_caps(errands->campaign.gpu);
    bool uses_matrix = dispatch->pipeline.spirv->needs & FEATURE_MATRIX_F16;
    double seconds = LATENCY_SECONDS + dispatch->bytes / caps->bytes_per_second +
                     dispatch->flops / (uses_matrix ? caps->matrix_flops : caps->flops);

    errands->items[errands->count++] =
        (struct errand){dispatch, key_hash, seconds * (double)dispatch_launches(dispatch)};
}

static int compare_keys(const void *left, const void *right) {
    const struct errand *a = left;
    const struct errand *b = right;

    if (a->key_hash != b->key_hash)
        return a->key_hash < b->key_hash ? -1 : 1;
    return (a->dispatch > b->dispatch) - (a->dispatch < b->dispatch);
}

static int compare_costs(const void *left, const void *right) {
    const struct errand *a = left;
    const struct errand *b = right;

    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

void errands_sort(struct errands *errands) {
    struct errand *items = errands->items;
    size_t distinct = 0;

    qsort(items, errands->count, sizeof *items, compare_keys);
    for (size_t i = 0; i < errands->count; i++) {
        if (distinct > 0 && items[distinct - 1].key_hash == items[i].key_hash)
            items[distinct - 1].seconds += items[i].seconds;
        else
            items[distinct++] = items[i];
    }
    errands->count = distinct;
    qsort(items, distinct, sizeof *items, compare_costs);
}

/* Of the next to begin. What one leaves over goes to the later ones. */
static size_t rival_limit(const struct errands *errands) {
    size_t reserved = RIVALS_MIN * (errands->count - errands->begun);
    double seconds = 0;

    if (errands->campaign.options->effort == EFFORT_HEAVY)
        return SIZE_MAX;
    if (errands->rivals_left <= reserved)
        return RIVALS_MIN;
    for (size_t i = errands->begun; i < errands->count; i++)
        seconds += errands->items[i].seconds;
    return RIVALS_MIN + (size_t)((double)(errands->rivals_left - reserved) *
                                 errands->items[errands->begun].seconds / seconds);
}

static bool can_begin_ahead(const struct errands *errands, size_t next) {
    double bytes = errands->items[errands->begun].dispatch->bytes;
    size_t rivals = 0;

    for (size_t i = next + 1; i < errands->begun; i++) {
        bytes += errands->items[i].dispatch->bytes;
        rivals += 1 + search_rival_count(errands->items[i].search);
    }
    return !gpu_device(errands->campaign.gpu)->software && bytes <= WAITING_BYTES_MAX &&
           rivals < 2 * (size_t)compiler_count(errands);
}

int errands_begin(struct errands *errands, size_t next, struct error *err) {
    while (errands->begun < errands->count &&
           (errands->begun == next || can_begin_ahead(errands, next))) {
        struct errand *errand = &errands->items[errands->begun];
        /* One that lacks the memory to wait may have it when its turn comes. */
        if (search_begin(&errands->campaign, &errand->dispatch->problem, rival_limit(errands),
                         &errand->search, err) < 0)
            return errands->begun == next || err->code == ERROR_CANCELLED ? -1 : 0;
        errands->rivals_left -= MIN(search_rival_count(errand->search), errands->rivals_left);
        errands->begun++;
    }
    return 0;
}
