#include "base/text.h"

#include <string.h>

enum {
    FIRST_AFTER_CONTROLS = 0xa0,
    FIRST_SURROGATE = 0xd800,
    LAST_SURROGATE = 0xdfff,
    LAST_CHARACTER = 0x10ffff,
};

/* The bytes of the printable character that `text` starts with, or 0. */
static size_t measure_character(const char *text) {
    /* By length: what lies below is a control character, or has a shorter form. */
    static const uint32_t least[] = {[2] = FIRST_AFTER_CONTROLS, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;

    if (bytes[0] < 0x80)
        return bytes[0] >= ' ' && bytes[0] <= '~';
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;

    size_t length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t character = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        character = character << 6 | (bytes[i] & 0x3fU);
    }
    bool is_surrogate = character >= FIRST_SURROGATE && character <= LAST_SURROGATE;
    return character >= least[length] && character <= LAST_CHARACTER && !is_surrogate ? length : 0;
}

bool text_is_printable(const char *text) {
    for (size_t length; (length = measure_character(text)) > 0;)
        text += length;
    return *text == '\0';
}

void text_copy_printable(char *copy, size_t size, const char *text) {
    size_t at = 0;

    while (text[at]) {
        size_t length = measure_character(text + at);
        size_t step = MAX(length, 1);
        if (at + step >= size)
            break;
        memcpy(copy + at, length > 0 ? text + at : "?", step);
        at += step;
    }
    copy[at] = '\0';
}
