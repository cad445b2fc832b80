/* Spreads a loop over short-lived threads, for turns that take milliseconds or more. */
#pragma once

#include "base/error.h"

/* The cores that this process may run on. */
uint32_t parallel_cores(void);

typedef int parallel_turn(void *context, size_t index, struct error *err);

/* Calls `turn` for each index below `count`, in rising order of start, on up to `threads` threads
 * (0: one a core) of which the caller's is one. Blocks. After a failure no further turn starts, and
 * the first error is returned. */
int parallel_for(size_t count, uint32_t threads, parallel_turn *turn, void *context,
                 struct error *err);
