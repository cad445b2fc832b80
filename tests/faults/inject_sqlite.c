#include <sqlite3.h>
#include <stddef.h>

#include "tests/faults/inject.h"

/* SQLite knows nothing of a failure that was made up here, so the questions about it are answered
 * here too, until the thread's next call. */
static _Thread_local int made_up;

static bool fails_with(int code, const char *name) {
    made_up = should_fail(FAULT_SQLITE, name) ? code : SQLITE_OK;
    return made_up;
}

#define SQLITE_FAILS(type, code, failure, name, ...)                                           \
    WRAP(type, name, EACH(PARAMETER, __VA_ARGS__)) {                                           \
        return fails_with(code, #name) ? (failure) : real_##name(EACH(ARGUMENT, __VA_ARGS__)); \
    }
#define NEEDS_MEMORY(...) SQLITE_FAILS(int, SQLITE_NOMEM, SQLITE_NOMEM, __VA_ARGS__)
#define NEEDS_DISK(...) SQLITE_FAILS(int, SQLITE_IOERR, SQLITE_IOERR, __VA_ARGS__)

NEEDS_DISK(sqlite3_open_v2, const char *, sqlite3 **, int, const char *)
NEEDS_DISK(sqlite3_exec, sqlite3 *, const char *, sqlite3_callback, void *, char **)
NEEDS_DISK(sqlite3_step, sqlite3_stmt *)
NEEDS_DISK(sqlite3_backup_step, sqlite3_backup *, int)
NEEDS_MEMORY(sqlite3_prepare_v2, sqlite3 *, const char *, int, sqlite3_stmt **, const char **)
NEEDS_MEMORY(sqlite3_bind_text, sqlite3_stmt *, int, const char *, int, sqlite3_destructor_type)
NEEDS_MEMORY(sqlite3_bind_blob, sqlite3_stmt *, int, const void *, int, sqlite3_destructor_type)
SQLITE_FAILS(const unsigned char *, SQLITE_NOMEM, NULL, sqlite3_column_text, sqlite3_stmt *, int)
SQLITE_FAILS(const void *, SQLITE_NOMEM, NULL, sqlite3_column_blob, sqlite3_stmt *, int)
SQLITE_FAILS(sqlite3_backup *, SQLITE_NOMEM, NULL, sqlite3_backup_init, sqlite3 *, const char *,
             sqlite3 *, const char *)

WRAP(int, sqlite3_errcode, sqlite3 *db) {
    return made_up ? made_up : real_sqlite3_errcode(db);
}

WRAP(const char *, sqlite3_errmsg, sqlite3 *db) {
    return made_up ? sqlite3_errstr(made_up) : real_sqlite3_errmsg(db);
}
