#include "settings.h"

#include <ctype.h>
#include <errno.h>
#include <grp.h>
#include <ini.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

/* The packages create it. Where they have not, there is none. */
#define DEFAULT_URGENT_GROUP "vkinfer-urgent"

enum value_type {
    TYPE_TEXT,
    TYPE_NUMBER, /* uint32_t, from `least` to `most`, or one of `words` */
    TYPE_MODE,   /* the same, in octal */
    TYPE_GROUP,  /* a name or a number, as a uint32_t */
    TYPE_COUNT,  /* a TYPE_NUMBER in a uint64_t */
    TYPE_BYTES,  /* uint64_t */
    TYPE_SWITCH,
    TYPE_INVERSE_SWITCH, /* the field says that the thing is off */
};

struct word {
    const char *text;
    uint32_t value;
};

struct key {
    const char *section, *name;
    enum value_type type;
    size_t offset;
    uint32_t least, most; /* with `most` at 0, no number is allowed */
    const struct word *words;
    bool is_live; /* a reload changes it; in the engine, the field is atomic */
};

enum {
    MANY = 1000000000
};

static const struct word switch_words[] = {{"yes", true},  {"no", false},  {"on", true},
                                           {"off", false}, {"true", true}, {"false", false},
                                           {"1", true},    {"0", false},   {0}};
static const struct word auto_word[] = {{"auto", ENGINE_AUTO}, {0}};
static const struct word auto_switch_words[] = {
    {"yes", true}, {"no", false}, {"auto", ENGINE_AUTO}, {0}};
static const struct word effort_words[] = {{"off", EFFORT_OFF},
                                           {"wide", EFFORT_WIDE},
                                           {"heavy", EFFORT_HEAVY},
                                           {"auto", ENGINE_AUTO},
                                           {0}};
static const struct word level_words[] = {
    {"error", LOG_ERR}, {"warning", LOG_WARNING}, {"info", LOG_INFO}, {"debug", LOG_DEBUG}, {0}};

#define LIVE .is_live = true
#define FIELD(field) offsetof(struct settings, field)
#define USER_LIMIT(resource) FIELD(engine.user_limits.most[RESOURCE_##resource])

static const struct key keys[] = {
    {"daemon", "socket", TYPE_TEXT, FIELD(socket)},
    {"daemon", "socket_mode", TYPE_MODE, FIELD(socket_mode), 0, 0777},
    {"daemon", "state_dir", TYPE_TEXT, FIELD(engine.state_directory)},
    {"daemon", "log_level", TYPE_NUMBER, FIELD(log_level), .words = level_words, LIVE},
    {"daemon", "exit_idle_seconds", TYPE_NUMBER, FIELD(exit_idle_seconds), 0, MANY},
    {"daemon", "stop_seconds", TYPE_NUMBER, FIELD(limits.stop_seconds), 0, MANY, LIVE},
    {"daemon", "workers", TYPE_NUMBER, FIELD(engine.workers), 1, 1024},
    {"daemon", "spin_us", TYPE_NUMBER, FIELD(engine.spin_us), 0, 1000000, auto_word, LIVE},

    {"gpu", "device", TYPE_TEXT, FIELD(engine.gpu.device)},
    {"gpu", "software", TYPE_INVERSE_SWITCH, FIELD(engine.gpu.refuse_software)},
    {"gpu", "selftest", TYPE_NUMBER, FIELD(engine.selftest), .words = auto_switch_words},
    {"gpu", "matrix_units", TYPE_INVERSE_SWITCH, FIELD(engine.gpu.no_matrix)},
    {"gpu", "host_import", TYPE_INVERSE_SWITCH, FIELD(engine.gpu.no_host_import)},
    {"gpu", "timestamps", TYPE_INVERSE_SWITCH, FIELD(engine.gpu.no_timestamps)},
    {"gpu", "fusion", TYPE_INVERSE_SWITCH, FIELD(engine.no_fusion)},
    {"gpu", "print_after", TYPE_TEXT, FIELD(engine.print_after)},
    {"gpu", "floor_limits", TYPE_SWITCH, FIELD(engine.gpu.floor)},
    {"gpu", "validation", TYPE_SWITCH, FIELD(engine.gpu.validate)},
    {"gpu", "poison", TYPE_SWITCH, FIELD(engine.gpu.poison)},
    {"gpu", "queues", TYPE_NUMBER, FIELD(engine.gpu.queues), 1, GPU_QUEUES_MAX},
    {"gpu", "compile_threads", TYPE_NUMBER, FIELD(engine.gpu.compile_threads), 1, 1024},
    {"gpu", "submission_us", TYPE_NUMBER, FIELD(engine.gpu.submission_us), 1, MANY},
    {"gpu", "slice_us", TYPE_NUMBER, FIELD(engine.gpu.slice_us), 1, MANY},
    {"gpu", "short_plan", TYPE_NUMBER, FIELD(engine.gpu.short_plan), 1, MANY},
    {"gpu", "hang_seconds", TYPE_NUMBER, FIELD(engine.gpu.hang_seconds), 1, MANY},
    {"gpu", "recovery_seconds", TYPE_NUMBER, FIELD(engine.recovery_seconds), 1, MANY},
    {"gpu", "search_seconds", TYPE_NUMBER, FIELD(engine.gpu_search_seconds), 0, MANY},

    {"batching", "batch_rows", TYPE_NUMBER, FIELD(engine.batch_rows), 1, MANY, LIVE},
    {"batching", "batch_bytes", TYPE_BYTES, FIELD(engine.batch_bytes), LIVE},

    {"tuning", "effort", TYPE_NUMBER, FIELD(engine.effort), .words = effort_words, LIVE},
    {"tuning", "bake", TYPE_NUMBER, FIELD(engine.bakes), .words = auto_switch_words, LIVE},
    {"tuning", "hot_jobs", TYPE_NUMBER, FIELD(engine.hot_jobs), 1, MANY, LIVE},
    {"tuning", "rehearsals", TYPE_NUMBER, FIELD(engine.rehearsals), 0, 4096, auto_word, LIVE},

    {"pools", "idle_models", TYPE_NUMBER, FIELD(engine.idle_models), 0, MANY, LIVE},
    {"pools", "idle_model_seconds", TYPE_NUMBER, FIELD(engine.idle_model_seconds), 0, MANY, LIVE},
    {"pools", "budget_bytes", TYPE_BYTES, FIELD(engine.budget_bytes), LIVE},
    {"pools", "plans", TYPE_NUMBER, FIELD(engine.plans), 1, MANY, LIVE},
    {"pools", "plan_bytes", TYPE_BYTES, FIELD(engine.plan_bytes), LIVE},
    {"pools", "model_plan_bytes", TYPE_BYTES, FIELD(engine.model_plan_bytes), LIVE},
    {"pools", "instances", TYPE_NUMBER, FIELD(engine.instances), 1, 1024, LIVE},
    {"pools", "instance_bytes", TYPE_BYTES, FIELD(engine.instance_bytes), LIVE},
    {"pools", "idle_pipelines", TYPE_NUMBER, FIELD(engine.gpu.idle_pipelines), 1, MANY},
    {"pools", "cached_bytes", TYPE_BYTES, FIELD(engine.gpu.cached_bytes)},
    {"pools", "staging_bytes", TYPE_BYTES, FIELD(engine.gpu.staging_bytes)},
    {"pools", "device_block_bytes", TYPE_BYTES, FIELD(engine.gpu.device_block_bytes)},
    {"pools", "parameter_block_bytes", TYPE_BYTES, FIELD(engine.gpu.parameter_block_bytes)},
    {"pools", "upload_block_bytes", TYPE_BYTES, FIELD(engine.gpu.upload_block_bytes)},
    {"pools", "readback_block_bytes", TYPE_BYTES, FIELD(engine.gpu.readback_block_bytes)},
    {"pools", "descriptor_sets", TYPE_NUMBER, FIELD(engine.gpu.descriptor_sets), 1, 65536},
    {"pools", "timers", TYPE_NUMBER, FIELD(engine.gpu.timers), 1, 4096},
    {"pools", "pipeline_cache_bytes", TYPE_BYTES, FIELD(engine.gpu.pipeline_cache_bytes)},

    {"limits", "connections", TYPE_NUMBER, FIELD(limits.connections), 1, MANY, LIVE},
    {"limits", "requests", TYPE_NUMBER, FIELD(limits.requests), 1, MANY, LIVE},
    {"limits", "handles", TYPE_NUMBER, FIELD(limits.handles), 1, MANY, LIVE},
    {"limits", "device_bytes", TYPE_BYTES, FIELD(engine.gpu.memory_bytes)},
    {"limits", "model_bytes", TYPE_BYTES, FIELD(engine.model_bytes), LIVE},
    {"limits", "buffer_bytes", TYPE_BYTES, FIELD(engine.buffer_bytes), LIVE},
    {"limits", "result_bytes", TYPE_BYTES, FIELD(engine.result_bytes), LIVE},
    {"limits", "queued_jobs", TYPE_NUMBER, FIELD(engine.queued_jobs), 1, MANY, LIVE},
    {"limits", "job_seconds", TYPE_NUMBER, FIELD(engine.job_seconds), 1, MANY, LIVE},
    {"limits", "dispatch_ms", TYPE_NUMBER, FIELD(engine.dispatch_ms), 1, MANY, auto_word, LIVE},
    {"limits", "loop_turns", TYPE_NUMBER, FIELD(engine.loop_turns), 1, MANY, LIVE},

    {"access", "admin_group", TYPE_GROUP, FIELD(limits.admin_group), LIVE},
    {"access", "urgent_group", TYPE_GROUP, FIELD(limits.urgent_group), LIVE},
    {"access", "limit_owner", TYPE_SWITCH, FIELD(engine.user_limits.bind_owner), LIVE},
    {"access", "user_connections", TYPE_COUNT, USER_LIMIT(CONNECTIONS), 1, MANY, LIVE},
    {"access", "user_descriptors", TYPE_COUNT, USER_LIMIT(DESCRIPTORS), 1, MANY, LIVE},
    {"access", "user_jobs", TYPE_COUNT, USER_LIMIT(QUEUED_JOBS), 1, MANY, LIVE},
    {"access", "user_mapped_bytes", TYPE_BYTES, USER_LIMIT(MAPPED_BYTES), LIVE},
    {"access", "user_result_bytes", TYPE_BYTES, USER_LIMIT(RESULT_BYTES), LIVE},
    {"access", "user_device_bytes", TYPE_BYTES, USER_LIMIT(DEVICE_BYTES), LIVE},
    {"access", "user_model_bytes", TYPE_BYTES, USER_LIMIT(COPY_BYTES), LIVE},
};

static const struct settings defaults = {
    .socket_mode = 0660,
    .log_level = LOG_INFO,
    .limits = {.connections = 1024, .requests = 256, .handles = 4096, .stop_seconds = 5},
    .limits.admin_group = NO_GROUP,
    .engine.user_limits.most = {[RESOURCE_CONNECTIONS] = 512,
                                [RESOURCE_DESCRIPTORS] = 16384,
                                [RESOURCE_QUEUED_JOBS] = 4096,
                                [RESOURCE_RESULT_BYTES] = 32 * GIB,
                                [RESOURCE_MAPPED_BYTES] = 32 * GIB,
                                [RESOURCE_COPY_BYTES] = 64 * GIB},
    .engine.selftest = ENGINE_AUTO,
    .engine.recovery_seconds = 30,
    .engine.gpu_search_seconds = 5,
    .engine.effort = ENGINE_AUTO,
    .engine.bakes = ENGINE_AUTO,
    .engine.hot_jobs = 16,
    .engine.rehearsals = ENGINE_AUTO,
    .engine.idle_models = 16,
    .engine.idle_model_seconds = 300,
    .engine.plans = 1024,
    .engine.model_plan_bytes = 28 * MIB,
    .engine.instances = 32,
    .engine.instance_bytes = 64 * MIB,
    .engine.spin_us = ENGINE_AUTO,
    .engine.workers = 32,
    .engine.batch_rows = 32,
    .engine.batch_bytes = 256 * MIB,
    .engine.queued_jobs = 16384,
    .engine.job_seconds = 600,
    .engine.dispatch_ms = ENGINE_AUTO,
    .engine.model_bytes = 128 * GIB,
    .engine.buffer_bytes = 16 * GIB,
    .engine.result_bytes = 8 * GIB,
    .engine.loop_turns = 1000000,
};

int settings_new(struct settings **ret, struct error *err) {
    AUTO_FREE struct settings *settings = malloc(sizeof *settings);

    if (!settings)
        return error_no_memory(err);
    *settings = defaults;
    const struct group *urgent = getgrnam(DEFAULT_URGENT_GROUP);
    settings->limits.urgent_group = urgent ? urgent->gr_gid : NO_GROUP;
    settings->memory = arena_new(MIB);
    if (!settings->memory)
        return error_no_memory(err);
    *ret = TAKE(settings);
    return 0;
}

void settings_free(struct settings *settings) {
    if (!settings)
        return;
    arena_free(settings->memory);
    free(settings);
}

static const struct word *find_word(const struct word *words, const char *text) {
    for (; words && words->text; words++)
        if (strcasecmp(words->text, text) == 0)
            return words;
    return NULL;
}

/* What follows the digits, or NULL if there are none or too many. */
static const char *read_digits(const char *text, int base, uint64_t *ret) {
    char *rest;

    errno = 0;
    *ret = strtoull(text, &rest, base);
    return isdigit((unsigned char)*text) && errno == 0 ? rest : NULL;
}

static int refuse_number(const struct key *key, const char *text, struct error *err) {
    char expected[128] = "";
    size_t length = 0;

    if (key->type == TYPE_MODE)
        length = snprintf(expected, sizeof expected, "permissions in octal");
    else if (key->most > 0)
        length = snprintf(expected, sizeof expected, "a number from %" PRIu32 " to %" PRIu32,
                          key->least, key->most);
    for (const struct word *word = key->words; word && word->text; word++) {
        const char *separator = word[1].text ? ", " : " or ";
        length += snprintf(expected + length, sizeof expected - length, "%s%s",
                           length ? separator : "", word->text);
    }
    return error_set(err, ERROR_INVALID_ARGUMENT, "expected %s, found '%s'", expected, text);
}

static int parse_number(const struct key *key, const char *text, uint32_t *ret, struct error *err) {
    const struct word *word = find_word(key->words, text);
    uint64_t number;
    const char *rest = read_digits(text, key->type == TYPE_MODE ? 8 : 10, &number);

    if (!word && (!rest || *rest || key->most == 0 || number < key->least || number > key->most))
        return refuse_number(key, text, err);
    *ret = word ? word->value : (uint32_t)number;
    return 0;
}

static int parse_count(const struct key *key, const char *text, uint64_t *ret, struct error *err) {
    uint32_t number = 0;

    if (parse_number(key, text, &number, err) < 0)
        return -1;
    *ret = number;
    return 0;
}

static int parse_bytes(const char *text, uint64_t *ret, struct error *err) {
    static const struct word shifts[] = {{"", 0},     {"K", 10}, {"KiB", 10}, {"M", 20},
                                         {"MiB", 20}, {"G", 30}, {"GiB", 30}, {"T", 40},
                                         {"TiB", 40}, {0}};
    uint64_t number;
    const char *rest = read_digits(text, 10, &number);
    const struct word *shift = rest ? find_word(shifts, rest + strspn(rest, " ")) : NULL;

    if (!shift || number == 0 || number > (uint64_t)INT64_MAX >> shift->value)
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "expected a size above 0 such as 4096, 64K, 256M or 8G, found '%s'", text);
    *ret = number << shift->value;
    return 0;
}

static int parse_switch(const struct key *key, const char *text, bool *ret, struct error *err) {
    const struct word *word = find_word(switch_words, text);

    if (!word)
        return error_set(err, ERROR_INVALID_ARGUMENT, "expected yes or no, found '%s'", text);
    *ret = key->type == TYPE_INVERSE_SWITCH ? !word->value : word->value;
    return 0;
}

static int parse_text(struct arena *memory, const char *text, const char **ret, struct error *err) {
    if (!*text)
        return error_set(err, ERROR_INVALID_ARGUMENT, "the value is empty");
    *ret = arena_strdup(memory, text);
    return *ret ? 0 : error_no_memory(err);
}

static int parse_group(const char *text, uint32_t *ret, struct error *err) {
    uint64_t number;
    const char *rest = read_digits(text, 10, &number);

    if (rest && !*rest && number < NO_GROUP) {
        *ret = (uint32_t)number;
        return 0;
    }

    const struct group *group = getgrnam(text);
    if (!group)
        return error_set(err, ERROR_INVALID_ARGUMENT, "there is no group '%s'", text);
    *ret = group->gr_gid;
    return 0;
}

static int find_key(const char *section, const char *name, const struct key **ret,
                    struct error *err) {
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        if (strcasecmp(key->name, name) != 0)
            continue;
        if (strcasecmp(key->section, section) != 0)
            return error_set(err, ERROR_INVALID_ARGUMENT, "this key belongs in the section [%s]",
                             key->section);
        *ret = key;
        return 0;
    }
    return error_set(err, ERROR_INVALID_ARGUMENT, "unknown key in the section [%s]", section);
}

int settings_set(struct settings *settings, const char *section, const char *name,
                 const char *value, struct error *err) {
    const struct key *key;

    if (find_key(section, name, &key, err) < 0)
        return -1;
    void *field = (char *)settings + key->offset;
    switch (key->type) {
    case TYPE_TEXT:
        return parse_text(settings->memory, value, field, err);
    case TYPE_GROUP:
        return parse_group(value, field, err);
    case TYPE_COUNT:
        return parse_count(key, value, field, err);
    case TYPE_BYTES:
        return parse_bytes(value, field, err);
    case TYPE_SWITCH:
    case TYPE_INVERSE_SWITCH:
        return parse_switch(key, value, field, err);
    default:
        return parse_number(key, value, field, err);
    }
}

static const void *value_of(const struct settings *settings, const struct key *key) {
    return (const char *)settings + key->offset;
}

static size_t size_of(const struct key *key) {
    if (key->type == TYPE_SWITCH || key->type == TYPE_INVERSE_SWITCH)
        return sizeof(bool);
    return key->type == TYPE_COUNT || key->type == TYPE_BYTES ? sizeof(uint64_t) : sizeof(uint32_t);
}

static bool is_same(const struct key *key, const void *a, const void *b) {
    if (key->type != TYPE_TEXT)
        return memcmp(a, b, size_of(key)) == 0;
    const char *first = *(const char *const *)a;
    const char *second = *(const char *const *)b;
    return first && second ? strcmp(first, second) == 0 : first == second;
}

void settings_update(struct settings *settings, const struct settings *fresh) {
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        if (is_same(key, value_of(settings, key), value_of(fresh, key)))
            continue;
        if (key->is_live)
            memcpy((char *)settings + key->offset, value_of(fresh, key), size_of(key));
        else
            log_warning("the new value of %s takes a restart", key->name);
    }
}

void settings_publish(const struct engine_config *source, struct engine_config *target) {
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        size_t offset = key->offset - FIELD(engine);
        if (!key->is_live || offset >= sizeof *target)
            continue;
        const void *from = (const char *)source + offset;
        void *to = (char *)target + offset;
        if (size_of(key) == sizeof(uint64_t))
            *(_Atomic uint64_t *)to = *(const _Atomic uint64_t *)from;
        else if (size_of(key) == sizeof(uint32_t))
            *(_Atomic uint32_t *)to = *(const _Atomic uint32_t *)from;
        else
            *(atomic_bool *)to = *(const atomic_bool *)from;
    }
}

struct reading {
    struct settings *settings;
    FILE *file;
    int line;
    bool failed;
    struct error *err;
};

/* inih would take an indented line as more of the last value, and the end of a long line as a new
 * one; and it does not tell its handler the line. */
static char *next_line(char *line, int size, void *context) {
    struct reading *reading = context;

    if (reading->failed || !fgets(line, size, reading->file))
        return NULL;
    reading->line++;
    if (!strchr(line, '\n') && !feof(reading->file)) {
        error_format(reading->err, ERROR_INVALID_ARGUMENT,
                     "the line is not UTF-8 text of at most %d bytes", size - 2);
        reading->failed = true;
        return NULL;
    }
    const char *text = line + strspn(line, " \t");
    return memmove(line, text, strlen(text) + 1);
}

static int on_pair(void *context, const char *section, const char *name, const char *value) {
    struct reading *reading = context;

    reading->failed = settings_set(reading->settings, section, name, value, reading->err) < 0;
    if (reading->failed)
        error_prefix(reading->err, "%s", name);
    return !reading->failed;
}

int settings_read(struct settings *settings, const char *path, struct error *err) {
    struct reading reading = {settings, fopen(path, "re"), .err = err};

    if (!reading.file)
        return error_set(err, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_IO, "cannot open %s: %m",
                         path);
    int bad_line = ini_parse_stream(next_line, &reading, on_pair, &reading);
    int read_error = ferror(reading.file) ? errno : 0;
    fclose(reading.file);

    if (read_error)
        return error_set(err, ERROR_IO, "cannot read %s: %s", path, strerror(read_error));
    if (bad_line != 0 && !(reading.failed && bad_line == reading.line))
        return error_set(err, ERROR_INVALID_ARGUMENT, "%s:%d: expected [section] or key = value",
                         path, bad_line);
    return reading.failed ? error_wrap(err, "%s:%d", path, reading.line) : 0;
}
