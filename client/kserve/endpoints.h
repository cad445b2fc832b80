/* What the routes answer. These block, and fill in the exchange's response. */
#pragma once

#include <jansson.h>

#include "exchange.h"

int endpoint_answer(struct exchange *exchange, vki_error *err);
int endpoint_infer(struct exchange *exchange, vki_error *err);
int endpoint_metrics(struct exchange *exchange, vki_error *err);

/* Takes the value, which is NULL if there was no memory for it. */
int respond_with_json(struct exchange *exchange, json_t *value, vki_error *err);
