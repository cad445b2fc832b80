#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void error_format(vki_error *err, int code, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(err->text, sizeof err->text, format, arguments);
    va_end(arguments);
    err->code = code;
}

void error_prefix(vki_error *err, const char *format, ...) {
    vki_error cause = *err;
    char context[sizeof err->text / 4];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_format(err, cause.code, "%s: %s", context, cause.text);
}

double now_ms(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}
