/* The values of options and of the environment. A bad one fails with ERROR_USAGE. */
#pragma once

#include "common.h"

/* `choices` is "a|b|c", in any case of letters, which stand for `first` and the numbers after it.
 */
int parse_choice(const char *text, const char *choices, unsigned first, unsigned *ret,
                 vki_error *err);
int parse_count(const char *text, uint32_t least, uint32_t most, uint32_t *ret, vki_error *err);
int parse_precision(const char *text, vki_precision *ret, vki_error *err);

/* NULL if it is unset or empty. */
const char *environment_variable(const char *name);
