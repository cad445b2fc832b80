/* Making JSON. Like jansson's own, these return NULL when out of memory, and take NULL as that
 * failure. */
#pragma once

#include <jansson.h>

#include "array.h"

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *json_from_text(const char *text);
/* null for what is not finite. */
json_t *json_from_real(double value);
json_t *json_from_shape(const struct shape *shape);
json_t *json_from_error(const vki_error *err);
json_t *json_from_report(const vki_report *node);
/* These take the references that they are given, and return the container. */
json_t *json_with_field(json_t *object, const char *key, json_t *value);
json_t *json_with_item(json_t *array, json_t *value);

/* Takes the reference. */
int print_json(FILE *stream, json_t *root, vki_error *err);
