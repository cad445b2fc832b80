#pragma once

#include "tune/tuner.h"

/* tuner_time_plans(), without the turn-taking. */
int time_whole_plans(struct gpu *gpu, struct gpu_executable *const *executables, size_t count,
                     const struct tune_options *options, uint64_t *ret_ns, struct error *err);
