/* The tuning results, as users manage them. Workers only. An import or a clear also drops the
 * cached plans, which were made with the old results. */
#pragma once

#include "engine/engine.h"
#include "store/tuning_store.h"

/* Those of this device and driver. */
int tuning_cache_list(struct engine *engine, tuning_record_visitor *visit, void *context,
                      struct error *err);

/* These work on the results of all devices, and say how many. An export is a sealed memfd. */
int tuning_cache_export(struct engine *engine, int *ret_fd, size_t *ret_count, struct error *err);
int tuning_cache_import(struct engine *engine, int fd, size_t *ret_count, struct error *err);
int tuning_cache_clear(struct engine *engine, size_t *ret_count, struct error *err);
