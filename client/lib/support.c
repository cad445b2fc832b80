#include "support.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

/* A larger size is an options struct that was never initialised. */
#define LIMIT_OPTIONS_BYTES 4096

void vki_error_format(vki_error *error, vki_status code, const char *format, ...) {
    va_list arguments;

    if (!error)
        return;
    va_start(arguments, format);
    (void)vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    error->code = (int)code;
}

vki_status vki_options_read(void *options, size_t size, const void *given, vki_error *error) {
    if (!given)
        return VKI_OK;

    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size > LIMIT_OPTIONS_BYTES)
        return fail_argument(error, "the options' `size` is %zu; set it to their sizeof",
                             given_size);
    for (size_t i = size; i < given_size; i++)
        if (((const uint8_t *)given)[i] != 0)
            return fail(error, VKI_ERROR_UNSUPPORTED, "an option needs a libvkinfer newer than %s",
                        vki_version());
    memcpy(options, given, MIN(size, given_size));
    return VKI_OK;
}

vki_status vki_write_all(int fd, const void *data, size_t size, vki_error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const uint8_t *)data + done, size - done);
        if (count < 0 && errno != EINTR)
            return fail(error, VKI_ERROR_IO, "cannot write: %m");
        done += (size_t)MAX(count, 0);
    }
    return VKI_OK;
}

uint64_t vki_now_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}
