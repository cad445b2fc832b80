/* With VKINFER_TEST_SEEDS=FOLDER, tests leave the inputs that they make in FOLDER/TARGET, for the
 * fuzzers to start from. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    SEED_BYTES_MAX = 16 << 10
};

bool seeds_are_wanted(void);
/* Skips a large input, which would only slow a fuzzer. */
void save_seed(const char *target, const void *data, size_t bytes);
