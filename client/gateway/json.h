/* What both gateways read from their clients' JSON. */
#pragma once

#include <jansson.h>

#include "client/support/array.h"

#define fail_request(err, ...) fail(err, VKI_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

/* The text must be one object. A byte-order mark may come first. */
int json_read_object(struct bytes text, json_t **ret, vki_error *err);
/* The field of that name, which must be a string. It lives as long as the object. */
int json_read_text(const json_t *object, const char *name, const char **ret, vki_error *err);
/* The field "shape". The product of the sizes is small enough to count in bytes of any type. */
int json_read_shape(const json_t *object, struct shape *ret, vki_error *err);
