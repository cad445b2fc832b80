/* The tuning database: the winners of all searches, on every device and driver that has used this
 * state directory. Any thread; every call may block on the disk. */
#pragma once

#include "base/error.h"

/* Entries in the database or in one import, and the size of an imported file. */
#define LIMIT_TUNING_ENTRIES 100000
#define LIMIT_TUNING_IMPORT_BYTES (64 * MIB)

enum {
    TUNING_RECORD_KNOBS = 8
};

struct tuning_record {
    /* The key. */
    const char *device; /* the identity of the device and its driver */
    const char *family;
    uint64_t family_hash;
    uint32_t global_size[3];
    const char *detail;

    /* The winner. Imported records may hold any numbers. */
    const char *shader;
    uint32_t workgroup_size[3];
    uint32_t algorithm, baked;
    uint32_t knobs[TUNING_RECORD_KNOBS];
    uint32_t effort; /* of the search that found it */
    double cost_us, default_cost_us;
};

struct tuning_store;

/* Opens or creates the database in `directory`. One that is damaged, foreign or from a newer
 * version is renamed and a new one begun. Where the directory is NULL or cannot be written, the
 * results stay in memory. Each of these is logged; only a lack of memory is an error. */
int tuning_store_open(const char *directory, struct tuning_store **ret, struct error *err);
void tuning_store_free(struct tuning_store *store);
DEFINE_AUTO(tuning_store)

/* Whether results outlive the process. */
bool tuning_store_is_persistent(struct tuning_store *store);

/* Replaces the record with the same key. Past LIMIT_TUNING_ENTRIES the oldest go. */
int tuning_store_put(struct tuning_store *store, const struct tuning_record *record,
                     struct error *err);

/* The record is valid during the call, which must not use the store. Failing stops the listing. */
typedef int tuning_record_visitor(void *context, const struct tuning_record *record,
                                  struct error *err);
/* In the order of the keys. A NULL `device` lists those of all devices. */
int tuning_store_list(struct tuning_store *store, const char *device, tuning_record_visitor *visit,
                      void *context, struct error *err);

/* All records as JSON text, for the caller to free(). */
int tuning_store_export(struct tuning_store *store, char **ret_text, size_t *ret_bytes,
                        struct error *err);
/* Takes untrusted text, and adds all of its records or none. */
int tuning_store_import(struct tuning_store *store, const char *text, size_t bytes,
                        size_t *ret_count, struct error *err);
int tuning_store_clear(struct tuning_store *store, struct error *err);
