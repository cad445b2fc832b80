#include <criterion/criterion.h>
#include <fcntl.h>
#include <ftw.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "store/tuning_store.h"
#include "tests/support/seeds.h"

#define NOBODY 65534

/* As the first release writes it. */
#define ENTRY(detail, workgroup)                                                      \
    "{\"device\":\"card\",\"family\":\"conv\",\"family_hash\":\"fedcba9876543210\","  \
    "\"global_size\":[49,512,1],\"detail\":\"" detail "\",\"shader\":\"conv_tiled\"," \
    "\"workgroup_size\":[" workgroup ",1,1],\"algorithm\":2,\"baked\":1,"             \
    "\"knobs\":[1,2,3,4,5,6,7,4294967295],\"effort\":1,\"cost_us\":6.5,\"default_cost_us\":21.0}"
#define EXPORT(entries) "{\"format\":\"vkinfer-tuning\",\"version\":1,\"entries\":[" entries "]}\n"

static const struct tuning_record sample = {
    .device = "card",
    .family = "conv",
    .family_hash = UINT64_C(0xfedcba9876543210),
    .global_size = {49, 512, 1},
    .detail = "k=9'; --",
    .shader = "conv_tiled",
    .workgroup_size = {128, 1, 1},
    .algorithm = 2,
    .baked = 1,
    .knobs = {1, 2, 3, 4, 5, 6, 7, UINT32_MAX},
    .effort = 1,
    .cost_us = 6.5,
    .default_cost_us = 21,
};
static const char sample_export[] = EXPORT(ENTRY("k=9'; --", "128"));

static char directory[] = "/tmp/vkinfer-store?#%-XXXXXX";
static struct error err;

static void enter_directory(void) {
    cr_assert(mkdtemp(directory) && chdir(directory) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where) {
    return remove(path);
}

static void remove_directory(void) {
    nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

TestSuite(tuning_store, .init = enter_directory, .fini = remove_directory);

static struct tuning_store *open_store(void) {
    struct tuning_store *store;

    cr_assert_eq(tuning_store_open(directory, &store, &err), 0, "%s", err.text);
    return store;
}

static void put(struct tuning_store *store, const struct tuning_record *record) {
    cr_assert_eq(tuning_store_put(store, record, &err), 0, "%s", err.text);
}

static void store_sample(void) {
    AUTO(tuning_store) *store = open_store();

    put(store, &sample);
}

static int count_sample(void *count, const struct tuning_record *record, struct error *unused) {
    cr_assert_eq(record->family_hash, sample.family_hash);
    cr_assert_str_eq(record->detail, sample.detail);
    cr_assert_arr_eq(record->workgroup_size, sample.workgroup_size, sizeof sample.workgroup_size);
    cr_assert_arr_eq(record->knobs, sample.knobs, sizeof sample.knobs);
    cr_assert_eq(record->cost_us, sample.cost_us);
    ++*(size_t *)count;
    return 0;
}

static size_t count_of(struct tuning_store *store, const char *device) {
    size_t count = 0;

    cr_assert_eq(tuning_store_list(store, device, count_sample, &count, &err), 0, "%s", err.text);
    return count;
}

static void run_sql(const char *sql) {
    sqlite3 *db;

    cr_assert_eq(sqlite3_open("tuning.db", &db), SQLITE_OK);
    cr_assert_eq(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK, "%s", sqlite3_errmsg(db));
    sqlite3_close(db);
}

Test(tuning_store, keeps_the_latest_result_of_each_key_and_device) {
    struct tuning_store *store = open_store();
    struct tuning_record other = sample;

    other.cost_us = 99;
    put(store, &other);
    put(store, &sample);
    other = sample;
    other.device = "card with a newer driver";
    put(store, &other);
    cr_assert_eq(access("tuning.db-wal", F_OK), 0);
    tuning_store_free(store);

    AUTO(tuning_store) *reopened = open_store();
    cr_assert(tuning_store_is_persistent(reopened));
    cr_assert_eq(count_of(reopened, "card"), 1);
    cr_assert_eq(count_of(reopened, NULL), 2);
    cr_assert_eq(tuning_store_clear(reopened, &err), 0);
    cr_assert_eq(count_of(reopened, NULL), 0);
}

Test(tuning_store, forgets_the_oldest_past_its_limit) {
    struct tuning_record other = sample;
    char sql[128];

    store_sample();
    AUTO(tuning_store) *store = open_store();
    other.device = "second";
    put(store, &other);
    snprintf(sql, sizeof sql, "UPDATE results SET rowid = %d WHERE rowid = 2",
             LIMIT_TUNING_ENTRIES);
    run_sql(sql);
    other.device = "third";
    put(store, &other);
    cr_assert_eq(count_of(store, "card"), 0);
    cr_assert_eq(count_of(store, NULL), 2);
}

Test(tuning_store, exports_and_imports_the_released_format) {
    static const char from_windows[] = "\xef\xbb\xbf\r\n" EXPORT(ENTRY("k=9'; --", "128")) "\r\n";
    AUTO(tuning_store) *store = open_store();
    AUTO_FREE char *text = NULL;
    size_t bytes;
    size_t count;

    cr_assert_eq(tuning_store_import(store, from_windows, strlen(from_windows), &count, &err), 0,
                 "%s", err.text);
    cr_assert_eq(count, 1);
    cr_assert_eq(count_of(store, "card"), 1);
    cr_assert_eq(tuning_store_export(store, &text, &bytes, &err), 0);
    cr_assert_str_eq(text, sample_export);
    cr_assert_eq(bytes, strlen(sample_export));
}

Test(tuning_store, imports_all_or_nothing_and_names_the_cause) {
    static const char *const cases[][2] = {
        {"", "not JSON"},
        {"{\"format\":", "malformed JSON"},
        {"[1]", "format"},
        {"{\"format\":\"vkinfer-tuning\",\"version\":2}", "version 2"},
        {"{\"format\":\"vkinfer-tuning\",\"version\":1,\"entries\":{}}", "list of entries"},
        {EXPORT("{}"), "device"},
        {EXPORT("7"), "device"},
        {EXPORT(ENTRY("a", "1") "," ENTRY("b", "-1")), "workgroup_x"},
        {EXPORT(ENTRY("a", "4294967296")), "workgroup_x"},
        {EXPORT(ENTRY("a", "1.5")), "workgroup_x"},
        {EXPORT(ENTRY("\\u001b[2J", "1")), "detail"},
    };
    AUTO(tuning_store) *store = open_store();
    size_t count;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save_seed("cache", cases[i][0], strlen(cases[i][0]));
        cr_assert_lt(tuning_store_import(store, cases[i][0], strlen(cases[i][0]), &count, &err), 0,
                     "case %zu", i);
        cr_assert(strstr(err.text, cases[i][1]), "case %zu: %s", i, err.text);
    }
    cr_assert_eq(count_of(store, NULL), 0);
}

Test(tuning_store, bounds_an_import) {
    AUTO(tuning_store) *store = open_store();
    AUTO_FREE char *text = malloc(LIMIT_TUNING_IMPORT_BYTES + 1);
    size_t count;

    cr_assert(text);
    memset(text, '[', MIB);
    cr_assert_lt(tuning_store_import(store, text, MIB, &count, &err), 0);
    cr_assert_eq(err.code, ERROR_INVALID_ARGUMENT);
    cr_assert_lt(tuning_store_import(store, text, LIMIT_TUNING_IMPORT_BYTES + 1, &count, &err), 0);
    cr_assert_eq(err.code, ERROR_LIMIT);

    char *end = stpcpy(text, "{\"format\":\"vkinfer-tuning\",\"version\":1,\"entries\":[");
    for (int i = 0; i < LIMIT_TUNING_ENTRIES; i++)
        end = stpcpy(end, "{},");
    end = stpcpy(end, "{}]}");
    cr_assert_lt(tuning_store_import(store, text, (size_t)(end - text), &count, &err), 0);
    cr_assert_eq(err.code, ERROR_LIMIT, "%s", err.text);
}

static void expect_set_aside(void) {
    AUTO(tuning_store) *store = open_store();

    cr_assert(tuning_store_is_persistent(store));
    cr_assert_eq(count_of(store, NULL), 0);
    cr_assert_eq(unlink("tuning.db.set-aside"), 0);
    put(store, &sample);
}

Test(tuning_store, sets_aside_a_foreign_newer_or_altered_database) {
    static const char *const changes[] = {
        "PRAGMA application_id = 7",
        "PRAGMA user_version = 2",
        "CREATE TRIGGER t AFTER INSERT ON results BEGIN DELETE FROM results; END",
        "PRAGMA ignore_check_constraints = 1; UPDATE results SET cost_us = -1",
    };

    run_sql("CREATE TABLE addresses (name)");
    expect_set_aside();
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        run_sql(changes[i]);
        expect_set_aside();
    }
}

Test(tuning_store, sets_aside_a_damaged_database) {
    static const off_t pages[] = {0, 4096, 8192};
    char garbage[512];

    memset(garbage, 'x', sizeof garbage);
    store_sample();
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        int fd = open("tuning.db", O_WRONLY | O_CLOEXEC);
        cr_assert_eq(pwrite(fd, garbage, sizeof garbage, pages[i]), (ssize_t)sizeof garbage);
        close(fd);
        expect_set_aside();
    }
    cr_assert_eq(truncate("tuning.db", 5000), 0);
    expect_set_aside();
}

Test(tuning_store, works_from_a_read_only_directory) {
    struct tuning_record other = sample;
    uid_t user = geteuid();

    store_sample();
    cr_assert(chmod("tuning.db", 0444) == 0 && chmod(".", 0555) == 0);
    /* Root ignores permissions. */
    cr_assert(user != 0 || seteuid(NOBODY) == 0);
    AUTO(tuning_store) *store = open_store();
    cr_assert(seteuid(user) == 0 && chmod(".", 0700) == 0);

    other.device = "another";
    put(store, &other);
    cr_assert_not(tuning_store_is_persistent(store));
    cr_assert_eq(count_of(store, NULL), 2);
}

Test(tuning_store, works_with_no_directory) {
    const char *directories[] = {NULL, "missing/state"};

    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        AUTO(tuning_store) *store = NULL;
        cr_assert_eq(tuning_store_open(directories[i], &store, &err), 0);
        put(store, &sample);
        cr_assert_not(tuning_store_is_persistent(store));
        cr_assert_eq(count_of(store, NULL), 1);
    }
}
