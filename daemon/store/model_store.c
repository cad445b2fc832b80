/* A folder is listed as litter from before it is made until a name leads to it, and again from when
 * none does until it is deleted. Nothing else is ever deleted, so the files outlast their database.
 *
 * The database is opened for each use. So damage is found whenever it happens, and a disk that was
 * full or read-only serves again as soon as it can. */
#include "store/model_store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>

#include "base/lock.h"
#include "base/log.h"
#include "store/database.h"
#include "store/model_folders.h"

#define FILES_FOLDER "models"

/* Any change here, even of spacing, needs a new version. */
static const struct schema schema = {
    .file_name = "models.db",
    .application_id = 0x766b696d, /* "vkim" */
    .version = 1,
    .durable = true,
    .definition = "CREATE TABLE models (\n"
                  "name TEXT PRIMARY KEY,\n"
                  "folder INTEGER NOT NULL,\n"
                  "digest BLOB NOT NULL CHECK (length(digest) = 32),\n"
                  "file_count INTEGER NOT NULL CHECK (file_count BETWEEN 1 AND 1000000),\n"
                  "file_bytes INTEGER NOT NULL,\n"
                  "precision INTEGER NOT NULL CHECK (precision BETWEEN 0 AND 2),\n"
                  "pinned INTEGER NOT NULL,\n"
                  "warm_count INTEGER NOT NULL CHECK (warm_count BETWEEN 0 AND 1024),\n"
                  "added INTEGER NOT NULL,\n"
                  "version INTEGER NOT NULL) STRICT;"
                  "CREATE TABLE warm_inputs (\n"
                  "model TEXT NOT NULL,\n"
                  "job INTEGER NOT NULL,\n"
                  "position INTEGER NOT NULL,\n"
                  "name TEXT NOT NULL,\n"
                  "dtype INTEGER NOT NULL,\n"
                  "shape TEXT NOT NULL,\n"
                  "PRIMARY KEY (model, job, position)) STRICT;"
                  "CREATE TABLE litter (folder INTEGER PRIMARY KEY) STRICT",
};

enum model_column {
    MODEL_NAME,
    MODEL_FOLDER,
    MODEL_DIGEST,
    MODEL_FILE_COUNT,
    MODEL_FILE_BYTES,
    MODEL_PRECISION,
    MODEL_PINNED,
    MODEL_WARM_COUNT,
    MODEL_ADDED,
    MODEL_VERSION,
};

enum input_column {
    INPUT_MODEL,
    INPUT_JOB,
    INPUT_POSITION,
    INPUT_NAME,
    INPUT_DTYPE,
    INPUT_SHAPE,
};

struct model_store {
    const char *directory;
    char database[PATH_MAX], files[PATH_MAX];
    pthread_mutex_t lock; /* held while the database is open */
};

struct store_change {
    struct model_store *store;
    int root; /* locked */
};

int model_store_new(const char *directory, struct model_store **ret, struct error *err) {
    struct model_store *store = malloc(sizeof *store);

    if (!store)
        return error_no_memory(err);
    *store = (struct model_store){directory, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (directory) {
        snprintf(store->database, PATH_MAX, "%s/%s", directory, schema.file_name);
        snprintf(store->files, PATH_MAX, "%s/" FILES_FOLDER, directory);
    }
    *ret = store;
    return 0;
}

void model_store_free(struct model_store *store) {
    free(store);
}

static bool exists(const struct model_store *store) {
    return access(store->database, F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

typedef int transaction(sqlite3 *db, void *context, struct error *err);

static int transact(struct model_store *store, bool writes, transaction *body, void *context,
                    struct error *err) {
    LOCK_GUARD(&store->lock);
    AUTO(sqlite3) *db = NULL;

    if (database_open(store->database, &schema, &db, err) < 0 ||
        (writes ? database_begin(db, err) : database_run(db, "BEGIN", err)) < 0 ||
        database_end(db, body(db, context, err), err) < 0)
        return error_wrap(err, "%s", store->database);
    return 0;
}

static int bind_name(sqlite3_stmt *statement, int column, const char *name, struct error *err) {
    if (sqlite3_bind_text(statement, column + 1, name, -1, SQLITE_STATIC) != SQLITE_OK)
        return database_error(sqlite3_db_handle(statement), err);
    return 0;
}

static void bind_number(sqlite3_stmt *statement, int column, uint64_t number) {
    sqlite3_bind_int64(statement, column + 1, (int64_t)number);
}

static uint64_t read_number(sqlite3_stmt *row, int column) {
    return (uint64_t)sqlite3_column_int64(row, column);
}

static const char *read_text(sqlite3_stmt *row, int column, struct arena *memory) {
    const char *text = (const char *)sqlite3_column_text(row, column);

    return text ? arena_strdup(memory, text) : NULL;
}

/* These two are for statements that take a name and, if they like, a number. */
static int prepare(sqlite3 *db, const char *sql, const char *name, int64_t number,
                   sqlite3_stmt **statement, struct error *err) {
    if (database_prepare(db, sql, statement, err) < 0 || bind_name(*statement, 0, name, err) < 0)
        return -1;
    if (sqlite3_bind_parameter_count(*statement) > 1)
        bind_number(*statement, 1, (uint64_t)number);
    return 0;
}

static int run(sqlite3 *db, const char *sql, const char *name, int64_t number, struct error *err) {
    AUTO(sqlite3_stmt) *statement = NULL;

    if (prepare(db, sql, name, number, &statement, err) < 0)
        return -1;
    return sqlite3_step(statement) == SQLITE_DONE ? 0 : database_error(db, err);
}

/* From "[1,3,224,224]". */
static struct shape parse_shape(const char *text) {
    struct shape shape = {0};
    char *end;

    while (shape.rank < LIMIT_RANK && (*text == '[' || *text == ',') && text[1] != ']') {
        shape.dims[shape.rank++] = strtoll(text + 1, &end, 10);
        text = end;
    }
    return shape;
}

static int read_warm_inputs(sqlite3 *db, struct arena *memory, struct stored_model *model,
                            struct error *err) {
    AUTO(sqlite3_stmt) *row = NULL;
    int status;

    if (prepare(db,
                "SELECT * FROM warm_inputs WHERE model = ?1 AND job BETWEEN 0 AND ?2 - 1"
                " ORDER BY job, position",
                model->name, (int64_t)model->warm.count, &row, err) < 0)
        return -1;
    while ((status = sqlite3_step(row)) == SQLITE_ROW) {
        struct stored_shapes *shapes = &model->warm.items[read_number(row, INPUT_JOB)];
        const char *name = read_text(row, INPUT_NAME, memory);
        const char *shape = (const char *)sqlite3_column_text(row, INPUT_SHAPE);
        if (!name || !shape ||
            !ARRAY_PUSH(memory, &shapes->inputs,
                        (struct stored_input){name, (enum dtype)read_number(row, INPUT_DTYPE),
                                              parse_shape(shape)}))
            return error_no_memory(err);
    }
    return status == SQLITE_DONE ? 0 : database_error(db, err);
}

static int read_model(sqlite3_stmt *row, struct arena *memory, struct stored_model *ret,
                      struct error *err) {
    const void *digest = sqlite3_column_blob(row, MODEL_DIGEST);

    *ret = (struct stored_model){
        .name = read_text(row, MODEL_NAME, memory),
        .precision = (uint32_t)read_number(row, MODEL_PRECISION),
        .pinned = read_number(row, MODEL_PINNED),
        .warm.count = read_number(row, MODEL_WARM_COUNT),
        .file_count = read_number(row, MODEL_FILE_COUNT),
        .file_bytes = read_number(row, MODEL_FILE_BYTES),
        .folder = sqlite3_column_int64(row, MODEL_FOLDER),
        .version = read_number(row, MODEL_VERSION),
        .added_s = read_number(row, MODEL_ADDED),
    };
    if (sqlite3_column_bytes(row, MODEL_DIGEST) != sizeof ret->digest)
        return error_set(err, ERROR_BAD_DATA, "a digest has the wrong length");
    ret->warm.items = ARENA_NEW(memory, struct stored_shapes, saturating_add(ret->warm.count, 1));
    if (!ret->name || !digest || !ret->warm.items)
        return error_no_memory(err);
    memcpy(ret->digest, digest, sizeof ret->digest);
    return ret->warm.count > 0 ? read_warm_inputs(sqlite3_db_handle(row), memory, ret, err) : 0;
}

struct listing {
    const char *name;
    struct arena *memory;
    struct stored_models found;
};

static int list(sqlite3 *db, void *context, struct error *err) {
    struct listing *listing = context;
    AUTO(sqlite3_stmt) *row = NULL;
    int status;

    if (prepare(db, "SELECT * FROM models WHERE ?1 IS NULL OR name = ?1 ORDER BY name",
                listing->name, 0, &row, err) < 0)
        return -1;
    while ((status = sqlite3_step(row)) == SQLITE_ROW) {
        struct stored_model model;
        if (read_model(row, listing->memory, &model, err) < 0)
            return -1;
        if (!ARRAY_PUSH(listing->memory, &listing->found.list, model))
            return error_no_memory(err);
    }
    return status == SQLITE_DONE ? 0 : database_error(db, err);
}

int model_store_list(struct model_store *store, const char *name, struct arena *memory,
                     struct stored_models *ret, struct error *err) {
    struct listing listing = {name, memory};

    if (exists(store) && transact(store, false, list, &listing, err) < 0)
        return -1;
    *ret = listing.found;
    return 0;
}

static int open_root(const struct model_store *store, int *ret_fd, struct error *err) {
    *ret_fd = open(store->files, O_DIRECTORY | O_CLOEXEC);
    return *ret_fd < 0 ? error_from_errno(err, "cannot open %s: %m", store->files) : 0;
}

int model_store_open_file(struct model_store *store, const struct stored_model *model, size_t index,
                          int *ret_fd, struct error *err) {
    AUTO_CLOSE int root = -1;

    if (open_root(store, &root, err) < 0)
        return -1;
    return model_folder_open_file(root, model->folder, index, ret_fd, err);
}

int store_change_new(struct model_store *store, struct store_change **ret, struct error *err) {
    AUTO_CLOSE int root = -1;

    if (!store->directory)
        return error_set(err, ERROR_IO, "the daemon has no state directory");
    if (mkdir(store->files, 0700) < 0 && errno != EEXIST)
        return error_from_errno(err, "cannot create %s: %m", store->files);
    if (open_root(store, &root, err) < 0)
        return -1;
    if (flock(root, LOCK_EX) < 0)
        return error_from_errno(err, "cannot lock %s: %m", store->files);

    struct store_change *change = malloc(sizeof *change);
    if (!change)
        return error_no_memory(err);
    *change = (struct store_change){store, TAKE_FD(root)};
    *ret = change;
    return 0;
}

struct litter {
    ARRAY(int64_t) folders;
};

static int list_litter(sqlite3 *db, void *context, struct error *err) {
    struct litter *litter = context;
    AUTO(sqlite3_stmt) *row = NULL;
    int status;

    if (database_prepare(db, "SELECT folder FROM litter", &row, err) < 0)
        return -1;
    while ((status = sqlite3_step(row)) == SQLITE_ROW)
        if (!ARRAY_PUSH(NULL, &litter->folders, sqlite3_column_int64(row, 0)))
            return error_no_memory(err);
    return status == SQLITE_DONE ? 0 : database_error(db, err);
}

static int forget_litter(sqlite3 *db, void *context, struct error *err) {
    return database_run(db, "DELETE FROM litter", err);
}

static int delete_litter(struct store_change *change, struct litter *litter, struct error *err) {
    if (transact(change->store, false, list_litter, litter, err) < 0)
        return -1;
    ARRAY_FOREACH (folder, &litter->folders)
        if (model_folder_delete(change->root, *folder, err) < 0)
            return -1;
    return litter->folders.count > 0 ? transact(change->store, true, forget_litter, NULL, err) : 0;
}

void store_change_free(struct store_change *change) {
    struct litter litter = {0};
    struct error err;

    if (!change)
        return;
    if (exists(change->store) && delete_litter(change, &litter, &err) < 0)
        log_warning("cannot delete the files of old models: %s", err.text);
    free(litter.folders.items);
    close(change->root);
    free(change);
}

static int count_known_folders(sqlite3 *db, void *context, struct error *err) {
    AUTO(sqlite3_stmt) *row = NULL;

    if (database_prepare(db, "SELECT (SELECT count(*) FROM models) + count(*) FROM litter", &row,
                         err) < 0)
        return -1;
    if (sqlite3_step(row) != SQLITE_ROW)
        return database_error(db, err);
    *(uint64_t *)context = read_number(row, 0);
    return 0;
}

/* A database that was deleted or emptied looks like a new one. */
static int report_orphans(struct model_store *store, struct error *err) {
    uint64_t found = model_folders_count(store->files);
    uint64_t known = 0;

    if (exists(store) && transact(store, false, count_known_folders, &known, err) < 0)
        return -1;
    if (found > known)
        log_warning("no name leads to %" PRIu64 " of the folders in %s, since a database was lost",
                    found - known, store->files);
    return 0;
}

void model_store_sweep(struct model_store *store) {
    AUTO(store_change) *change = NULL;
    struct error err;

    if (access(store->files, F_OK) == 0 &&
        (store_change_new(store, &change, &err) < 0 || report_orphans(store, &err) < 0))
        log_warning("%s", err.text);
}

static int announce_folder(sqlite3 *db, void *context, struct error *err) {
    const struct stored_model *model = context;
    AUTO(sqlite3_stmt) *row = NULL;

    if (prepare(db, "SELECT count(*) FROM models WHERE name != ?1", model->name, 0, &row, err) < 0)
        return -1;
    if (sqlite3_step(row) != SQLITE_ROW)
        return database_error(db, err);
    if (read_number(row, 0) >= LIMIT_STORED_MODELS)
        return error_set(err, ERROR_LIMIT, "it is at the limit of %d models", LIMIT_STORED_MODELS);
    return run(db, "INSERT INTO litter VALUES (?2)", NULL, model->folder, err);
}

int store_change_copy(struct store_change *change, const int *fds, struct stored_model *model,
                      struct error *err) {
    /* A counter would begin again with a new database, and meet the folders of the lost one. */
    if (getrandom(&model->folder, sizeof model->folder, 0) != sizeof model->folder)
        return error_from_errno(err, "cannot get random bytes: %m");
    if (transact(change->store, true, announce_folder, model, err) < 0)
        return -1;
    if (model_folder_fill(change->root, model->folder, fds, model->file_count, model->file_bytes,
                          err) < 0)
        return error_wrap(err, "%s", change->store->files);
    return 0;
}

/* All but its row in `models`. */
static int retire_version(sqlite3 *db, const char *name, struct error *err) {
    if (run(db, "INSERT INTO litter SELECT folder FROM models WHERE name = ?1", name, 0, err) < 0)
        return -1;
    return run(db, "DELETE FROM warm_inputs WHERE model = ?1", name, 0, err);
}

static int write_warm_inputs(sqlite3 *db, const struct stored_model *model, struct error *err) {
    AUTO(sqlite3_stmt) *row = NULL;
    char shape[SHAPE_TEXT_MAX];

    if (prepare(db, "INSERT INTO warm_inputs VALUES (?,?,?,?,?,?)", model->name, 0, &row, err) < 0)
        return -1;
    ARRAY_FOREACH (shapes, &model->warm) {
        ARRAY_FOREACH (input, &shapes->inputs) {
            bind_number(row, INPUT_JOB, (uint64_t)(shapes - model->warm.items));
            bind_number(row, INPUT_POSITION, (uint64_t)(input - shapes->inputs.items));
            bind_number(row, INPUT_DTYPE, input->dtype);
            if (bind_name(row, INPUT_NAME, input->name, err) < 0 ||
                bind_name(row, INPUT_SHAPE, shape_format(&input->shape, shape), err) < 0)
                return -1;
            if (sqlite3_step(row) != SQLITE_DONE)
                return database_error(db, err);
            sqlite3_reset(row);
        }
    }
    return 0;
}

static int write_model(sqlite3 *db, struct stored_model *model, struct error *err) {
    AUTO(sqlite3_stmt) *row = NULL;

    if (prepare(db,
                "INSERT OR REPLACE INTO models VALUES (?1,?2,?3,?4,?5,?6,?7,?8,?9,"
                " 1 + coalesce((SELECT version FROM models WHERE name = ?1), 0)) RETURNING version",
                model->name, model->folder, &row, err) < 0)
        return -1;
    model->added_s = (uint64_t)time(NULL);
    if (sqlite3_bind_blob(row, MODEL_DIGEST + 1, model->digest, sizeof model->digest,
                          SQLITE_STATIC) != SQLITE_OK)
        return database_error(db, err);
    bind_number(row, MODEL_FILE_COUNT, model->file_count);
    bind_number(row, MODEL_FILE_BYTES, model->file_bytes);
    bind_number(row, MODEL_PRECISION, model->precision);
    bind_number(row, MODEL_PINNED, model->pinned);
    bind_number(row, MODEL_WARM_COUNT, model->warm.count);
    bind_number(row, MODEL_ADDED, model->added_s);
    if (sqlite3_step(row) != SQLITE_ROW)
        return database_error(db, err);
    model->version = read_number(row, 0);
    return sqlite3_step(row) == SQLITE_DONE ? 0 : database_error(db, err);
}

static int commit(sqlite3 *db, void *context, struct error *err) {
    struct stored_model *model = context;

    if (retire_version(db, model->name, err) < 0 || write_model(db, model, err) < 0 ||
        write_warm_inputs(db, model, err) < 0)
        return -1;
    return run(db, "DELETE FROM litter WHERE folder = ?2", NULL, model->folder, err);
}

int store_change_commit(struct store_change *change, struct stored_model *model,
                        struct error *err) {
    return transact(change->store, true, commit, model, err);
}

static int remove_model(sqlite3 *db, void *name, struct error *err) {
    if (retire_version(db, name, err) < 0)
        return -1;
    return run(db, "DELETE FROM models WHERE name = ?1", name, 0, err);
}

int store_change_remove(struct store_change *change, const char *name, struct error *err) {
    return transact(change->store, true, remove_model, (void *)name, err);
}
