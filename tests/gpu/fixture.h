/* Plans made of sum.comp, and contexts to run them on. */
#pragma once

#include <criterion/criterion.h>

#include "tests/support/device.h"

#define FORBIDDEN 0xdeadbeefU

/* Runs a call that takes `&err` last, and fails the test with its error. */
#define MUST(function, ...)                                                    \
    do {                                                                       \
        struct error must_err;                                                 \
        cr_assert(function(__VA_ARGS__, &must_err) >= 0, "%s", must_err.text); \
    } while (0)

#define MUST_FAIL(expected_code, expected_text, function, ...)                \
    do {                                                                      \
        struct error must_err;                                                \
        cr_assert(function(__VA_ARGS__, &must_err) < 0);                      \
        cr_assert(must_err.code == (expected_code), "%s", must_err.text);     \
        cr_assert(strstr(must_err.text, expected_text), "%s", must_err.text); \
    } while (0)

struct sum {
    storage_id result, first, second; /* `second` may be NO_STORAGE */
    uint32_t baked, addend;
    bool with_status;
};

/* A plan with one input and one output of `count` words, which are storages 0 and 1. */
enum {
    THE_INPUT,
    THE_OUTPUT
};
struct plan *plan_of_words(uint32_t count);
storage_id add_storage(struct plan *plan, enum space space, uint32_t index);
void add_sum(struct plan *plan, struct sum sum);

/* `length` dependent dispatches, of which number i adds i + 1 and, compiled in, `baked`. */
struct plan *chain_plan(uint32_t count, uint32_t length, uint32_t baked);
uint32_t chain_total(uint32_t length, uint32_t baked);

struct gpu *open_gpu(struct gpu_config config);
struct gpu_stats stats_of(struct gpu *gpu);
/* Of a plan with no weights. */
struct gpu_instance *instance_of(struct gpu *gpu, const struct plan *plan);

void fill_random(void *data, size_t bytes);
/* Expects that each word of `output` is that of `input` plus `total`. */
void expect_sums(const void *input, const void *output, uint32_t count, uint32_t total);
/* Runs a job on random words from plain memory, and checks it likewise. */
void run_and_expect(struct gpu_instance *instance, uint32_t count, uint32_t total);

/* For a suite's `.fini`. */
void expect_clean_close(void);
