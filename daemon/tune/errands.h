/* The distinct problems of a plan that are to be searched, and how much each deserves. */
#pragma once

#include "tune/search.h"

struct errand {
    const struct dispatch *dispatch;
    uint64_t key_hash;
    double seconds;        /* about what all its dispatches take */
    struct search *search; /* once it has begun */
};

struct errands {
    struct campaign campaign;
    size_t count, begun;
    size_t rivals_left;
    struct errand items[];
};

/* With room for one a dispatch. NULL without memory. */
struct errands *errands_new(struct gpu *gpu, const struct plan *plan,
                            const struct tune_options *options);
void errands_free(struct errands *errands);
DEFINE_AUTO(errands)

void errands_add(struct errands *errands, const struct dispatch *dispatch, uint64_t key_hash);
/* Joins those of one key, and puts the costliest first. */
void errands_sort(struct errands *errands);
/* Begins the search of errand number `next`, and enough later ones to keep the compilers busy. */
int errands_begin(struct errands *errands, size_t next, struct error *err);
