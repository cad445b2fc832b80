#include "base/error.h"

#include <stdio.h>
#include <string.h>

enum {
    CONTEXT_MAX = 256
};

void error_vformat(struct error *err, enum error_code code, const char *format, va_list arguments) {
    err->code = code;
    vsnprintf(err->text, sizeof err->text, format, arguments);
}

void error_format(struct error *err, enum error_code code, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    error_vformat(err, code, format, arguments);
    va_end(arguments);
}

void error_prefix(struct error *err, const char *format, ...) {
    char context[CONTEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);

    size_t length = strlen(context);
    size_t cause = strlen(err->text) + 1;
    if (length + 2 + cause > sizeof err->text)
        return;
    memmove(err->text + length + 2, err->text, cause);
    memcpy(err->text, context, length);
    err->text[length] = ':';
    err->text[length + 1] = ' ';
}
