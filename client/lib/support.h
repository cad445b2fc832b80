/* Errors, options and small helpers for the whole library. */
#pragma once

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <vkinfer.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* `error` may be NULL. Formats may use %m. */
void vki_error_format(vki_error *error, vki_status code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* These evaluate to the code. */
#define fail(error, code, ...) (vki_error_format(error, code, __VA_ARGS__), (code))
#define fail_argument(error, ...) fail(error, VKI_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define fail_no_memory(error) fail(error, VKI_ERROR_NO_MEMORY, "out of memory in the client")

/* Returns from the calling function if the call fails. */
#define TRY(call)                    \
    do {                             \
        vki_status status_ = (call); \
        if (status_ != VKI_OK)       \
            return status_;          \
    } while (0)

/* Copies the caller's options, which may be NULL or of another release, to a zeroed struct. */
vki_status vki_options_read(void *options, size_t size, const void *given, vki_error *error);
vki_status vki_write_all(int fd, const void *data, size_t size, vki_error *error);
/* Monotonic. */
uint64_t vki_now_ns(void);

static inline void close_descriptor(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}

static inline void free_variable(void *variable) {
    free(*(void **)variable);
}

static inline void free_report(vki_report **report) {
    vki_report_free(*report);
}

static inline void free_buffer(vki_buffer **buffer) {
    vki_buffer_free(*buffer);
}

static inline void free_model(vki_model **model) {
    vki_model_free(*model);
}

/* Whether the reference that was dropped was the last. */
static inline bool drop_reference(atomic_uint *references) {
    return atomic_fetch_sub(references, 1) == 1;
}
