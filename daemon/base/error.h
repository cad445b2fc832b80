/* A function that can fail returns a negative number and fills in the caller's `struct error`.
 * Callers add context with error_wrap(), and only the top reports it. */
#pragma once

#include <errno.h>
#include <stdarg.h>

#include "base/macros.h"

/* The numbers are those of the wire protocol and the C library, and never change. */
enum error_code {
    ERROR_NONE = 0,
    ERROR_INTERNAL = 1,
    ERROR_INVALID_ARGUMENT = 2, /* a wrong name, shape, type or option in a request */
    ERROR_INVALID_MODEL = 3,
    ERROR_UNSUPPORTED = 4,
    ERROR_LIMIT = 5,
    ERROR_BAD_DATA = 6, /* found while running: an index out of range, for one */
    ERROR_NO_MEMORY = 7,
    ERROR_NO_DEVICE_MEMORY = 8,
    ERROR_NO_DEVICE = 9,
    ERROR_DEVICE_LOST = 10,
    ERROR_IO = 11,
    ERROR_NOT_FOUND = 12,
    ERROR_DENIED = 13,
    ERROR_BUSY = 14,
    ERROR_CANCELLED = 15,
    ERROR_DEADLINE = 16,
    ERROR_PROTOCOL = 17,
    ERROR_BUFFER_LOST = 18, /* unlike ERROR_DEVICE_LOST, trying again does not help */
};

struct error {
    enum error_code code;
    char text[1020];
};

void error_vformat(struct error *err, enum error_code code, const char *format, va_list arguments)
    PRINTF_LIKE(3, 0);
void error_format(struct error *err, enum error_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Puts "context: " before the text. A long context is cut so that the cause survives. */
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

static inline int error_result(void) {
    return -1;
}

/* These evaluate to -1, visibly to the compiler. Formats may use %m. */
#define error_set(err, code, ...) (error_format(err, code, __VA_ARGS__), error_result())
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), error_result())
#define error_from_errno(err, ...) \
    error_set(err, errno == ENOMEM ? ERROR_NO_MEMORY : ERROR_IO, __VA_ARGS__)
#define error_no_memory(err) error_set(err, ERROR_NO_MEMORY, "out of host memory")
