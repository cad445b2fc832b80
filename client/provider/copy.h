#pragma once

#include <stddef.h>

/* From this size on, several threads copy faster than one. */
#define PARALLEL_COPY_BYTES_MIN ((size_t)1 << 20)

/* memcpy(), on threads that last for the one call: none is left to spin, or to be lost in a fork.
 */
void copy_in_parallel(void *to, const void *from, size_t bytes);
