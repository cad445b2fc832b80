/* Users' text, where it has to be valid UTF-8. */
#pragma once

#include "base/macros.h"

/* Whether it is UTF-8 with no control character. */
bool text_is_printable(const char *text);

/* Copies as many whole characters as fit, with a '?' for each byte that is not printable. */
void text_copy_printable(char *copy, size_t size, const char *text);
