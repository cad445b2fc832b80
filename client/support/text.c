#include "text.h"

#include <string.h>
#include <wctype.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    UNICODE_MAX = 0x10ffff
};

size_t byte_order_mark_size(struct bytes text) {
    const size_t size = strlen(BYTE_ORDER_MARK);

    return text.size >= size && memcmp(text.data, BYTE_ORDER_MARK, size) == 0 ? size : 0;
}

size_t decode_character(const char *text, wchar_t *ret) {
    mbstate_t state = {0};
    size_t length = mbrtowc(ret, text, strnlen(text, MB_CUR_MAX), &state);

    return length <= MB_CUR_MAX && *ret <= UNICODE_MAX ? length : 0;
}

/* These make a terminal show the text around them in another order. */
static bool overrides_direction(wchar_t character) {
    return (character >= 0x202a && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

void print_text(FILE *stream, const char *text) {
    while (text && *text) {
        wchar_t character = 0;
        size_t length = decode_character(text, &character);

        if (length > 0 && !iswcntrl((wint_t)character) && !overrides_direction(character))
            text += fwrite(text, 1, length, stream) ?: length;
        else
            fprintf(stream, "\\x%02x", (unsigned char)*text++);
    }
}
