#include "arguments.h"

#include <ctype.h>
#include <string.h>

int parse_choice(const char *text, const char *choices, unsigned first, unsigned *ret,
                 vki_error *err) {
    unsigned value = first;

    for (const char *choice = choices; *choice; choice += strspn(choice, "|"), value++) {
        size_t length = strcspn(choice, "|");
        if (strlen(text) == length && strncasecmp(text, choice, length) == 0) {
            *ret = value;
            return 0;
        }
        choice += length;
    }
    return fail_usage(err, "'%s' is not one of %s", text, choices);
}

int parse_count(const char *text, uint32_t least, uint32_t most, uint32_t *ret, vki_error *err) {
    char *end = NULL;
    unsigned long long value = strtoull(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || value < least || value > most)
        return fail_usage(err, "'%s' is not a whole number from %u to %u", text, least, most);
    *ret = (uint32_t)value;
    return 0;
}

int parse_precision(const char *text, vki_precision *ret, vki_error *err) {
    return parse_choice(text, "model|fp32|fp16", VKI_PRECISION_MODEL, ret, err);
}

const char *environment_variable(const char *name) {
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}
