/* The free sizes of one job of each model that has met many. It is a cache, opened when it is first
 * needed. Any thread; every call may block on the disk. */
#pragma once

#include "base/error.h"

#define LIMIT_REMEMBERED_MODELS 1024

struct size_key {
    const void *digest;
    size_t digest_bytes;
    int precision;
};

struct size_store;

/* `directory` may be NULL, and must outlive the store. */
int size_store_new(const char *directory, struct size_store **ret, struct error *err);
void size_store_free(struct size_store *store);

/* Replaces the key's sizes. Past LIMIT_REMEMBERED_MODELS the oldest go. */
int size_store_put(struct size_store *store, const struct size_key *key, const int64_t *sizes,
                   size_t count, struct error *err);
/* Returns 1 if the key has `count` sizes, which may be any numbers, and 0 if not. */
int size_store_get(struct size_store *store, const struct size_key *key, int64_t *sizes,
                   size_t count, struct error *err);
