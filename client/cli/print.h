/* What the user sees. Names from models and files are arbitrary bytes, so they pass through here.
 */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "array.h"

/* Writes control characters and bytes that are not UTF-8 as \xNN. Takes NULL. */
void print_text(FILE *stream, const char *text);
/* "label: " on standard output, or nothing for NULL. */
void print_label(const char *label);
/* "role name: float32 1x3". */
void print_tensor(const char *role, const char *name, vki_dtype dtype, const struct shape *shape);
/* "1x3x224x224", from a list of numbers. */
struct shape_text format_sizes(const vki_report *list);

static inline int64_t field_integer(const vki_report *record, const char *name) {
    return vki_report_integer(vki_report_get(record, name));
}

static inline double field_real(const vki_report *record, const char *name) {
    return vki_report_real(vki_report_get(record, name));
}

static inline const char *field_text(const vki_report *record, const char *name) {
    return vki_report_text(vki_report_get(record, name)) ?: "";
}

/* Like jansson's own, these return NULL when out of memory, and take NULL as that failure. */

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

/* The line that names the device in a status report, and says so if it is no GPU. */
void print_device(const vki_report *status);
json_t *json_with_device(json_t *object, const vki_report *status);
