#include "store/size_store.h"

#include <string.h>

#include "base/lock.h"
#include "store/database.h"

/* Any change here, even of spacing, needs a new version. */
static const struct schema schema = {
    .file_name = "sizes.db",
    .application_id = 0x766b6973, /* "vkis" */
    .version = 1,
    .definition = "CREATE TABLE sizes (digest BLOB NOT NULL, precision INTEGER NOT NULL,"
                  " sizes BLOB NOT NULL, UNIQUE (digest, precision)) STRICT",
};

struct size_store {
    pthread_mutex_t lock;
    const char *directory;
    sqlite3 *db;
};

int size_store_new(const char *directory, struct size_store **ret, struct error *err) {
    struct size_store *store = malloc(sizeof *store);

    if (!store)
        return error_no_memory(err);
    *store = (struct size_store){PTHREAD_MUTEX_INITIALIZER, directory};
    *ret = store;
    return 0;
}

void size_store_free(struct size_store *store) {
    if (!store)
        return;
    sqlite3_close(store->db);
    free(store);
}

/* The key is the statement's first two parameters. */
static int prepare(struct size_store *store, const char *sql, const struct size_key *key,
                   sqlite3_stmt **ret, struct error *err) {
    if ((!store->db && database_open_cache(store->directory, &schema, &store->db, err) < 0) ||
        database_prepare(store->db, sql, ret, err) < 0)
        return -1;
    sqlite3_bind_blob64(*ret, 1, key->digest, key->digest_bytes, SQLITE_STATIC);
    sqlite3_bind_int(*ret, 2, key->precision);
    return 0;
}

int size_store_put(struct size_store *store, const struct size_key *key, const int64_t *sizes,
                   size_t count, struct error *err) {
    LOCK_GUARD(&store->lock);
    AUTO(sqlite3_stmt) *insert = NULL;
    AUTO(sqlite3_stmt) *forget = NULL;

    /* A replaced row gets a new, higher number, so the lowest are the oldest. */
    if (prepare(store, "INSERT OR REPLACE INTO sizes VALUES (?, ?, ?)", key, &insert, err) < 0 ||
        database_prepare(store->db, "DELETE FROM sizes WHERE rowid <= last_insert_rowid() - ?",
                         &forget, err) < 0)
        return -1;
    sqlite3_bind_blob64(insert, 3, sizes, count * sizeof *sizes, SQLITE_STATIC);
    sqlite3_bind_int(forget, 1, LIMIT_REMEMBERED_MODELS);
    if (sqlite3_step(insert) != SQLITE_DONE || sqlite3_step(forget) != SQLITE_DONE)
        return database_error(store->db, err);
    return 0;
}

int size_store_get(struct size_store *store, const struct size_key *key, int64_t *sizes,
                   size_t count, struct error *err) {
    LOCK_GUARD(&store->lock);
    AUTO(sqlite3_stmt) *row = NULL;

    if (prepare(store, "SELECT sizes FROM sizes WHERE digest = ? AND precision = ?", key, &row,
                err) < 0)
        return -1;
    int step = sqlite3_step(row);
    if (step != SQLITE_ROW)
        return step == SQLITE_DONE ? 0 : database_error(store->db, err);

    const void *found = sqlite3_column_blob(row, 0);
    if (!found || (size_t)sqlite3_column_bytes(row, 0) != count * sizeof *sizes)
        return 0;
    memcpy(sizes, found, count * sizeof *sizes);
    return 1;
}
