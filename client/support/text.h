/* Text from models, files and clients, which may hold any bytes. The locale must be of UTF-8. */
#pragma once

#include <wchar.h>

#include "file.h"

/* The bytes to skip at the start of a text that Windows has saved. */
size_t byte_order_mark_size(struct bytes text);
/* The length of the character that starts `text`, or 0 if it is not UTF-8. */
size_t decode_character(const char *text, wchar_t *ret);
/* Writes control characters and bytes that are not UTF-8 as \xNN. Takes NULL. */
void print_text(FILE *stream, const char *text);
