/* The table's constraints are what checks an import, and SQLite reads and writes the JSON. */
#include "store/tuning_store.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/lock.h"
#include "store/database.h"

#define EXPORT_FORMAT "vkinfer-tuning"
#define EXPORT_VERSION 1
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define SPELL(number) SPELL_EXPANDED(number)
#define SPELL_EXPANDED(number) #number

/* clang-format off */
#define WORD(name) name " INTEGER NOT NULL CHECK (" name " BETWEEN 0 AND 4294967295),\n"
#define TEXT(name) name " TEXT NOT NULL CHECK (length(" name ") < 256 AND " name " NOT GLOB '*[^ -~]*'),\n"
#define COST(name) name " REAL NOT NULL CHECK (" name " BETWEEN 0 AND 1e12),\n"
#define KEY "device, family, family_hash, global_x, global_y, global_z, detail"

/* Any change here, even of spacing, needs a new version. */
static const struct schema schema = {
    .file_name = "tuning.db",
    .application_id = 0x766b6974, /* "vkit" */
    .version = 1,
    .definition =
        "CREATE TABLE results (\n"
        TEXT("device") TEXT("family")
        "family_hash TEXT NOT NULL CHECK (length(family_hash) = 16 AND family_hash NOT GLOB '*[^0-9a-f]*'),\n"
        WORD("global_x") WORD("global_y") WORD("global_z") TEXT("detail")
        TEXT("shader") WORD("workgroup_x") WORD("workgroup_y") WORD("workgroup_z")
        WORD("algorithm") WORD("baked")
        WORD("knob0") WORD("knob1") WORD("knob2") WORD("knob3")
        WORD("knob4") WORD("knob5") WORD("knob6") WORD("knob7")
        WORD("effort") COST("cost_us") COST("default_cost_us")
        "UNIQUE (" KEY ")) STRICT",
};

static const char export_sql[] =
    "SELECT json_object('format', '" EXPORT_FORMAT "', 'version', " SPELL(EXPORT_VERSION) ","
    " 'entries', json_group_array(json_object("
    "  'device', device, 'family', family, 'family_hash', family_hash,"
    "  'global_size', json_array(global_x, global_y, global_z), 'detail', detail, 'shader', shader,"
    "  'workgroup_size', json_array(workgroup_x, workgroup_y, workgroup_z),"
    "  'algorithm', algorithm, 'baked', baked,"
    "  'knobs', json_array(knob0, knob1, knob2, knob3, knob4, knob5, knob6, knob7),"
    "  'effort', effort, 'cost_us', cost_us, 'default_cost_us', default_cost_us))) || char(10)"
    " FROM (SELECT * FROM results ORDER BY " KEY ")";

#define FIELD(path) "value ->> '$." path "'"
static const char import_sql[] =
    "INSERT OR REPLACE INTO results SELECT "
    FIELD("device") "," FIELD("family") "," FIELD("family_hash") ","
    FIELD("global_size[0]") "," FIELD("global_size[1]") "," FIELD("global_size[2]") ","
    FIELD("detail") "," FIELD("shader") ","
    FIELD("workgroup_size[0]") "," FIELD("workgroup_size[1]") "," FIELD("workgroup_size[2]") ","
    FIELD("algorithm") "," FIELD("baked") ","
    FIELD("knobs[0]") "," FIELD("knobs[1]") "," FIELD("knobs[2]") "," FIELD("knobs[3]") ","
    FIELD("knobs[4]") "," FIELD("knobs[5]") "," FIELD("knobs[6]") "," FIELD("knobs[7]") ","
    FIELD("effort") "," FIELD("cost_us") "," FIELD("default_cost_us")
    " FROM json_each(?1, '$.entries')";

static const char import_header_sql[] =
    "SELECT ?1 ->> '$.format' = '" EXPORT_FORMAT "', ?1 ->> '$.version',"
    " json_type(?1, '$.entries') = 'array', json_array_length(?1, '$.entries')";

/* A replaced row gets a new, higher number, so the lowest are the oldest. */
static const char forget_oldest_sql[] =
    "DELETE FROM results WHERE rowid <= (SELECT max(rowid) FROM results) - " SPELL(LIMIT_TUNING_ENTRIES);
/* clang-format on */

enum column {
    COLUMN_DEVICE,
    COLUMN_FAMILY,
    COLUMN_FAMILY_HASH,
    COLUMN_GLOBAL_SIZE,
    COLUMN_DETAIL = COLUMN_GLOBAL_SIZE + 3,
    COLUMN_SHADER,
    COLUMN_WORKGROUP_SIZE,
    COLUMN_ALGORITHM = COLUMN_WORKGROUP_SIZE + 3,
    COLUMN_BAKED,
    COLUMN_KNOBS,
    COLUMN_EFFORT = COLUMN_KNOBS + TUNING_RECORD_KNOBS,
    COLUMN_COST,
    COLUMN_DEFAULT_COST,
};

struct tuning_store {
    pthread_mutex_t lock;
    sqlite3 *db;
    bool persistent;
};

int tuning_store_open(const char *directory, struct tuning_store **ret, struct error *err) {
    AUTO(tuning_store) *store = calloc(1, sizeof *store);

    if (!store)
        return error_no_memory(err);
    store->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (database_open_cache(directory, &schema, &store->db, err) < 0)
        return error_wrap(err, "the tuning database");
    store->persistent = database_is_on_disk(store->db);
    *ret = TAKE(store);
    return 0;
}

void tuning_store_free(struct tuning_store *store) {
    if (!store)
        return;
    sqlite3_close(store->db);
    free(store);
}

bool tuning_store_is_persistent(struct tuning_store *store) {
    return store->persistent;
}

/* A failed binding leaves a NULL, which the table refuses. */
static void bind_text(sqlite3_stmt *row, enum column column, const char *text) {
    sqlite3_bind_text(row, (int)column + 1, text, -1, SQLITE_TRANSIENT);
}

static void bind_words(sqlite3_stmt *row, enum column first, const uint32_t *words, int count) {
    for (int i = 0; i < count; i++)
        sqlite3_bind_int64(row, (int)first + 1 + i, words[i]);
}

static void bind_record(sqlite3_stmt *row, const struct tuning_record *record) {
    char hash[sizeof(uint64_t) * 2 + 1];

    snprintf(hash, sizeof hash, "%016" PRIx64, record->family_hash);
    bind_text(row, COLUMN_DEVICE, record->device);
    bind_text(row, COLUMN_FAMILY, record->family);
    bind_text(row, COLUMN_FAMILY_HASH, hash);
    bind_words(row, COLUMN_GLOBAL_SIZE, record->global_size, 3);
    bind_text(row, COLUMN_DETAIL, record->detail);
    bind_text(row, COLUMN_SHADER, record->shader);
    bind_words(row, COLUMN_WORKGROUP_SIZE, record->workgroup_size, 3);
    bind_words(row, COLUMN_ALGORITHM, &record->algorithm, 1);
    bind_words(row, COLUMN_BAKED, &record->baked, 1);
    bind_words(row, COLUMN_KNOBS, record->knobs, TUNING_RECORD_KNOBS);
    bind_words(row, COLUMN_EFFORT, &record->effort, 1);
    sqlite3_bind_double(row, COLUMN_COST + 1, record->cost_us);
    sqlite3_bind_double(row, COLUMN_DEFAULT_COST + 1, record->default_cost_us);
}

static int insert_within_limit(sqlite3 *db, sqlite3_stmt *insert, struct error *err) {
    if (database_begin(db, err) < 0)
        return -1;

    int result = sqlite3_step(insert) == SQLITE_DONE ? database_run(db, forget_oldest_sql, err)
                                                     : database_error(db, err);
    return database_end(db, result, err);
}

int tuning_store_put(struct tuning_store *store, const struct tuning_record *record,
                     struct error *err) {
    LOCK_GUARD(&store->lock);
    AUTO(sqlite3_stmt) *insert = NULL;

    if (database_roll_back(store->db, err) < 0 ||
        database_prepare(store->db,
                         "INSERT OR REPLACE INTO results"
                         " VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
                         &insert, err) < 0)
        return -1;
    bind_record(insert, record);
    return insert_within_limit(store->db, insert, err);
}

static const char *read_text(sqlite3_stmt *row, enum column column) {
    return (const char *)sqlite3_column_text(row, (int)column);
}

static void read_words(sqlite3_stmt *row, enum column first, uint32_t *words, int count) {
    for (int i = 0; i < count; i++)
        words[i] = (uint32_t)sqlite3_column_int64(row, (int)first + i);
}

static int read_record(sqlite3_stmt *row, struct tuning_record *ret, struct error *err) {
    const char *hash = read_text(row, COLUMN_FAMILY_HASH);

    *ret = (struct tuning_record){
        .device = read_text(row, COLUMN_DEVICE),
        .family = read_text(row, COLUMN_FAMILY),
        .detail = read_text(row, COLUMN_DETAIL),
        .shader = read_text(row, COLUMN_SHADER),
        .cost_us = sqlite3_column_double(row, COLUMN_COST),
        .default_cost_us = sqlite3_column_double(row, COLUMN_DEFAULT_COST),
    };
    if (!hash || !ret->device || !ret->family || !ret->detail || !ret->shader)
        return error_no_memory(err);
    ret->family_hash = strtoull(hash, NULL, 16);
    read_words(row, COLUMN_GLOBAL_SIZE, ret->global_size, 3);
    read_words(row, COLUMN_WORKGROUP_SIZE, ret->workgroup_size, 3);
    read_words(row, COLUMN_ALGORITHM, &ret->algorithm, 1);
    read_words(row, COLUMN_BAKED, &ret->baked, 1);
    read_words(row, COLUMN_KNOBS, ret->knobs, TUNING_RECORD_KNOBS);
    read_words(row, COLUMN_EFFORT, &ret->effort, 1);
    return 0;
}

int tuning_store_list(struct tuning_store *store, const char *device, tuning_record_visitor *visit,
                      void *context, struct error *err) {
    LOCK_GUARD(&store->lock);
    AUTO(sqlite3_stmt) *row = NULL;
    int status;

    if (database_roll_back(store->db, err) < 0 ||
        database_prepare(store->db,
                         "SELECT * FROM results WHERE ?1 IS NULL OR device = ?1 ORDER BY " KEY,
                         &row, err) < 0)
        return -1;
    if (sqlite3_bind_text(row, 1, device, -1, SQLITE_STATIC) != SQLITE_OK)
        return database_error(store->db, err);
    while ((status = sqlite3_step(row)) == SQLITE_ROW) {
        struct tuning_record record;
        if (read_record(row, &record, err) < 0 || visit(context, &record, err) < 0)
            return -1;
    }
    return status == SQLITE_DONE ? 0 : database_error(store->db, err);
}

int tuning_store_export(struct tuning_store *store, char **ret_text, size_t *ret_bytes,
                        struct error *err) {
    LOCK_GUARD(&store->lock);
    AUTO(sqlite3_stmt) *row = NULL;

    if (database_roll_back(store->db, err) < 0 ||
        database_prepare(store->db, export_sql, &row, err) < 0)
        return -1;
    if (sqlite3_step(row) != SQLITE_ROW)
        return database_error(store->db, err);

    const char *text = (const char *)sqlite3_column_text(row, 0);
    char *copy = text ? strdup(text) : NULL;
    if (!copy)
        return error_no_memory(err);
    *ret_text = copy;
    *ret_bytes = strlen(copy);
    return 0;
}

static int check_header(sqlite3 *db, const char *text, int bytes, size_t *ret_count,
                        struct error *err) {
    AUTO(sqlite3_stmt) *row = NULL;

    if (database_prepare(db, import_header_sql, &row, err) < 0)
        return -1;
    if (sqlite3_bind_text(row, 1, text, bytes, SQLITE_STATIC) != SQLITE_OK ||
        sqlite3_step(row) != SQLITE_ROW)
        return database_error(db, err);

    int64_t version = sqlite3_column_int64(row, 1);
    int64_t count = sqlite3_column_int64(row, 3);
    if (!sqlite3_column_int(row, 0))
        return error_set(err, ERROR_BAD_DATA, "its format is not '" EXPORT_FORMAT "'");
    if (version != EXPORT_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the tuning cache has version %" PRId64 ", and this daemon reads %d",
                         version, EXPORT_VERSION);
    if (!sqlite3_column_int(row, 2))
        return error_set(err, ERROR_BAD_DATA, "it has no list of entries");
    if (count > LIMIT_TUNING_ENTRIES)
        return error_set(err, ERROR_LIMIT,
                         "the tuning cache has %" PRId64 " entries, and the limit is %d", count,
                         LIMIT_TUNING_ENTRIES);
    *ret_count = (size_t)count;
    return 0;
}

/* SQLite takes 16 bytes for each value before it can count the entries, which have about 30. */
static int check_value_count(const char *text, size_t bytes, struct error *err) {
    const size_t limit = (size_t)64 * LIMIT_TUNING_ENTRIES;
    size_t values = 0;

    for (size_t i = 0; i < bytes; i++)
        values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    if (values > limit)
        return error_set(err, ERROR_LIMIT,
                         "the tuning cache has more values than fit the limit of %d entries",
                         LIMIT_TUNING_ENTRIES);
    return 0;
}

static int import(sqlite3 *db, const char *text, size_t bytes, size_t *ret_count,
                  struct error *err) {
    AUTO(sqlite3_stmt) *insert = NULL;

    if (bytes == 0 || memchr(text, '\0', bytes))
        return error_set(err, ERROR_BAD_DATA, "it is not JSON text in UTF-8");
    if (check_value_count(text, bytes, err) < 0 ||
        check_header(db, text, (int)bytes, ret_count, err) < 0 ||
        database_prepare(db, import_sql, &insert, err) < 0)
        return -1;
    if (sqlite3_bind_text(insert, 1, text, (int)bytes, SQLITE_STATIC) != SQLITE_OK)
        return database_error(db, err);
    return insert_within_limit(db, insert, err);
}

int tuning_store_import(struct tuning_store *store, const char *text, size_t bytes,
                        size_t *ret_count, struct error *err) {
    size_t skipped = strlen(BYTE_ORDER_MARK);
    size_t count = 0;

    if (bytes > LIMIT_TUNING_IMPORT_BYTES)
        return error_set(err, ERROR_LIMIT, "the tuning cache is over the limit of %" PRIu64 " MiB",
                         LIMIT_TUNING_IMPORT_BYTES / MIB);
    if (bytes >= skipped && memcmp(text, BYTE_ORDER_MARK, skipped) == 0) {
        text += skipped;
        bytes -= skipped;
    }

    LOCK_GUARD(&store->lock);
    if (database_roll_back(store->db, err) < 0)
        return -1;
    if (import(store->db, text, bytes, &count, err) == 0) {
        *ret_count = count;
        return 0;
    }
    if (err->code != ERROR_BAD_DATA)
        return -1;
    err->code = ERROR_INVALID_ARGUMENT;
    return error_wrap(err, "not a valid tuning cache");
}

int tuning_store_clear(struct tuning_store *store, struct error *err) {
    LOCK_GUARD(&store->lock);
    if (database_roll_back(store->db, err) < 0)
        return -1;
    return database_run(store->db, "DELETE FROM results", err);
}
