/* A request to continue a sequence of tokens. Its steps are ordinary jobs, which it shares with
 * other generations where it can: see cohort.h. Event loop only. */
#pragma once

#include "generate/kv_cache.h"
#include "sched/job.h"

/* For a model whose configuration gives no context, or a longer one. */
#define LIMIT_CONTEXT (1 << 20)

struct sampling {
    float temperature; /* 0: greedy */
    float top_p, penalty;
    uint32_t top_k;
    uint64_t seed;
};

struct generation_spec {
    struct cohort **cohorts; /* the daemon's list */
    struct client_queue *source;
    struct model_handle *handle;
    struct job_schedule schedule;
    struct sampling sampling;
    uint32_t max_new;
    struct stop_tokens stop;
};

enum finish {
    FINISH_NONE,
    FINISH_STOP_TOKEN,
    FINISH_MAX_NEW,
    FINISH_CONTEXT_FULL,
};

struct generation {
    /* The caller's. `emit` returns whether to go on; if not, it waits for generation_resume().
     * `answer` is called last, and frees it. */
    bool (*emit)(struct generation *generation, uint32_t token);
    void (*answer)(struct generation *generation);
    uint64_t id;
    size_t request_bytes;
    struct generation *prev, *next;

    struct generation_spec spec;
    struct arena *memory; /* holds this too */
    struct decoder decoder;
    struct kv_layers layers;
    uint32_t context;
    struct input_spec encoded; /* with a buffer, if there is one */
    int64_t cross_capacity;    /* the rows for it in the cache */

    ARRAY(uint32_t) tokens; /* on the heap */
    size_t prompt_count;
    uint32_t cached;     /* so many of the tokens have their rows in `slot` */
    struct kv_slot slot; /* with a reference to the cache, if there is one */

    struct cohort *cohort; /* NULL while it is paused */
    uint32_t step_tokens;  /* in the cohort's running step */
    bool is_paused, is_cancelled;
    bool leaves; /* its cohort, at the end of the step */

    enum finish finish;
    struct error error; /* its code is ERROR_NONE unless it failed */
    uint32_t reused, largest_batch;
    uint64_t started_ns, first_token_ns, last_token_ns;
};

/* Checks and copies all that it is given. `encoded` may be NULL. */
int generation_new(const struct generation_spec *spec, const uint32_t *prompt, size_t count,
                   const struct input_spec *encoded, struct generation **ret, struct error *err);
void generation_free(struct generation *generation);

/* Each of these may answer it. */
void generation_start(struct generation *generation);
void generation_resume(struct generation *generation);
void generation_cancel(struct generation *generation);

/* The rest is for its cohort. */

struct chosen_token {
    uint32_t number;
    bool stops;
};

/* Takes a step's result. `token` counts only if the step has reached the end of the tokens. */
void generation_advance(struct generation *generation, struct chosen_token token);
/* Fails it if it is cancelled or late. Returns whether it needs no more steps. */
bool generation_is_over(struct generation *generation);
/* Once it has left its cohort: it ends, waits, or goes on by itself. */
void generation_settle(struct generation *generation);
void generation_drop_cache(struct generation *generation);
