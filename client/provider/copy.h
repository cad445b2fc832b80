#pragma once

#include <stddef.h>

/* From this size on, several threads copy faster than one. */
#define PARALLEL_COPY_BYTES_MIN ((size_t)768 << 10)

/* memcpy(), with helpers unless another copy has them. They sleep between copies. */
void copy_in_parallel(void *to, const void *from, size_t bytes);

/* Before the library is unloaded. */
void copy_end_helpers(void);
