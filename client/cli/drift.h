/* How far a model's results in fp16 are from those in fp32, and the node at which they part. */
#pragma once

#include <jansson.h>

#include "session.h"

/* Runs the session's model both ways on the inputs that -i gives. The result is the `fp16` object
 * of `check --json`, which the caller releases. */
int drift_measure(const struct session *session, json_t **ret, vki_error *err);
void drift_print(const json_t *drift);
