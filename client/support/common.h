/* What every file of the command and the gateways uses. A function that can fail returns -1 and
 * fills in the caller's error; only main() reports it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include <vkinfer.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define CLEANUP(function) __attribute__((cleanup(function)))

/* Beside the library's codes: a mistake on the command line. */
#define ERROR_USAGE (-1)
#define EXIT_USAGE 2

void error_format(vki_error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_prefix(vki_error *err, const char *format, ...) PRINTF_LIKE(2, 3);

static inline int error_result(void) {
    return -1;
}

/* These evaluate to -1. Formats may use %m. */
#define fail(err, code, ...) (error_format(err, code, __VA_ARGS__), error_result())
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), error_result())
#define fail_usage(err, ...) fail(err, ERROR_USAGE, __VA_ARGS__)
#define fail_file(err, ...) fail(err, VKI_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define fail_no_memory(err) fail(err, VKI_ERROR_NO_MEMORY, "out of memory")

#define AUTO_FREE CLEANUP(release_memory)
static inline void release_memory(void *variable) {
    free(*(void **)variable);
}

#define AUTO_CLOSE CLEANUP(release_descriptor)
static inline void release_descriptor(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}

/* `AUTO(vki_job) *job = NULL;` frees one of the library's objects at the end of the scope. */
#define AUTO(type) CLEANUP(release_##type) type
#define DEFINE_RELEASE(type)                             \
    static inline void release_##type(type **variable) { \
        type##_free(*variable);                          \
    }
DEFINE_RELEASE(vki_client)
DEFINE_RELEASE(vki_model)
DEFINE_RELEASE(vki_buffer)
DEFINE_RELEASE(vki_job)
DEFINE_RELEASE(vki_report)

static inline int64_t field_integer(const vki_report *record, const char *name) {
    return vki_report_integer(vki_report_get(record, name));
}

static inline double field_real(const vki_report *record, const char *name) {
    return vki_report_real(vki_report_get(record, name));
}

static inline const char *field_text(const vki_report *record, const char *name) {
    return vki_report_text(vki_report_get(record, name)) ?: "";
}

/* Whether a call failed because the daemon is not there. */
static inline bool daemon_is_away(const vki_error *err) {
    return err->code == VKI_ERROR_NO_DAEMON || err->code == VKI_ERROR_DISCONNECTED;
}

/* Monotonic milliseconds. */
double now_ms(void);
