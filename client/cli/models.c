/* The commands on stored and loaded models: add, rm, ls, load, unload and ps. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "inputs.h"
#include "print.h"

#define LIMIT_WARM_SHAPES 64

enum {
    NAME_COLUMNS = 24,
    DIGEST_COLUMNS = 12,
};

struct warm_jobs {
    size_t count;
    vki_job *items[LIMIT_WARM_SHAPES];
};

static void warm_jobs_clear(struct warm_jobs *jobs) {
    for (size_t i = 0; i < jobs->count; i++)
        vki_job_free(jobs->items[i]);
}

static size_t name_length(const char *shape) {
    const char *equals = strrchr(shape, '=');

    return equals ? (size_t)(equals - shape) : 0;
}

/* A set of shapes ends where an input would get its second. */
static bool begins_new_set(const vki_model *model, struct words set, const char *shape) {
    size_t length = name_length(shape);
    const vki_port *port = vki_model_input(model, set.count);

    if (length == 0)
        return set.count > 0 && (!port || port->optional);
    for (size_t i = 0; i < set.count; i++)
        if (name_length(set.items[i]) == length && strncmp(set.items[i], shape, length) == 0)
            return true;
    return false;
}

static int add_warm_job(const struct session *session, struct words shapes, struct warm_jobs *jobs,
                        vki_error *err) {
    struct options options = *session->options;
    struct session one = *session;

    if (jobs->count == LIMIT_WARM_SHAPES)
        return fail(err, VKI_ERROR_LIMIT, "at most %d sets of shapes can be warmed",
                    LIMIT_WARM_SHAPES);
    options.shapes = shapes;
    one.options = &options;
    if (vki_job_new(session->model, &one.job, err) != VKI_OK)
        return -1;
    jobs->items[jobs->count++] = one.job;
    return inputs_describe(&one, err);
}

/* None unless -i or --shape is given. */
static int make_warm_jobs(const struct session *session, struct warm_jobs *jobs, vki_error *err) {
    const struct words *shapes = &session->options->shapes;
    struct words set = {0, shapes->items};

    if (shapes->count + session->options->inputs.count == 0)
        return 0;
    for (size_t i = 0; i < shapes->count; i++, set.count++) {
        if (!begins_new_set(session->model, set, shapes->items[i]))
            continue;
        if (add_warm_job(session, set, jobs, err) != 0)
            return -1;
        set = (struct words){0, shapes->items + i};
    }
    return add_warm_job(session, set, jobs, err);
}

static int print_change(const struct session *session, const vki_report *stored, const char *verb,
                        vki_error *err) {
    if (session->options->json)
        return print_json(stdout, json_from_report(stored), err);
    printf("%s ", verb);
    print_label(field_text(stored, "name"));
    printf("version %" PRId64 ", %.2f MB\n", field_integer(stored, "version"),
           field_real(stored, "file_bytes") * 1e-6);
    return 0;
}

int command_add(struct session *session, vki_error *err) {
    CLEANUP(warm_jobs_clear) struct warm_jobs jobs = {0};
    AUTO(vki_report) *stored = NULL;

    if (make_warm_jobs(session, &jobs, err) != 0)
        return -1;

    vki_store_options options = {
        .size = sizeof options,
        .warm = jobs.items,
        .warm_count = jobs.count,
        .flags = session->options->given & OPTION_BIT(PINNED) ? VKI_MODEL_PINNED : 0,
    };
    if (vki_store_add(session->model, session->name, &options, &stored, err) != VKI_OK)
        return -1;
    return print_change(session, stored, "stored", err);
}

int command_rm(struct session *session, vki_error *err) {
    AUTO(vki_report) *stored = NULL;

    if (vki_store_remove(session->client, session->operand, &stored, err) != VKI_OK)
        return -1;
    return print_change(session, stored, "removed", err);
}

static void print_name(const vki_report *model) {
    const char *name = field_text(model, "name");
    size_t characters = MIN(mbstowcs(NULL, name, 0), strlen(name));

    print_text(stdout, name);
    printf("%*s ", (int)(NAME_COLUMNS - MIN(characters, NAME_COLUMNS)), "");
}

static void print_warm_shapes(const vki_report *sets) {
    for (size_t i = 0; i < vki_report_count(sets); i++) {
        const vki_report *inputs = vki_report_get(vki_report_at(sets, i), "inputs");
        for (size_t j = 0; j < vki_report_count(inputs); j++) {
            const vki_report *input = vki_report_at(inputs, j);
            fputs(i > 0 && j == 0 ? "; " : " ", stdout);
            print_text(stdout, field_text(input, "name"));
            printf("=%s", format_sizes(vki_report_get(input, "shape")).text);
        }
    }
}

static void print_stored(const vki_report *model) {
    time_t added = field_integer(model, "added_s");
    char date[32] = "";
    struct tm local;

    if (localtime_r(&added, &local))
        (void)strftime(date, sizeof date, "%F %R", &local);
    print_name(model);
    printf("%7" PRId64 " %-*.*s %9.2f %-9s %-6s %-16s", field_integer(model, "version"),
           DIGEST_COLUMNS, DIGEST_COLUMNS, field_text(model, "digest"),
           field_real(model, "file_bytes") * 1e-6, field_text(model, "precision"),
           field_integer(model, "pinned") ? "yes" : "no", date);
    print_warm_shapes(vki_report_get(model, "warm"));
    printf("\n");
}

int command_ls(struct session *session, vki_error *err) {
    AUTO(vki_report) *report = NULL;

    if (vki_store_list(session->client, &report, err) != VKI_OK)
        return -1;
    if (session->options->json)
        return print_json(stdout, json_from_report(report), err);

    const vki_report *models = vki_report_get(report, "models");
    printf("%-*s %7s %-*s %9s %-9s %-6s %-16s %s\n", NAME_COLUMNS, "name", "version",
           DIGEST_COLUMNS, "digest", "MB", "precision", "pinned", "added", "warm");
    for (size_t i = 0; i < vki_report_count(models); i++)
        print_stored(vki_report_at(models, i));
    return 0;
}

static void print_loaded(const vki_report *model) {
    printf("%4" PRId64 " ", field_integer(model, "id"));
    print_name(model);
    printf("%-6s %9.2f %7" PRId64 " %10" PRId64 " %6" PRId64 " ",
           field_integer(model, "stored") ? "store" : "file",
           field_real(model, "device_bytes") * 1e-6, field_integer(model, "clients"),
           field_integer(model, "jobs"), field_integer(model, "active_jobs"));
    if (vki_report_get(model, "expires_ms"))
        printf("in %.0f s\n", field_real(model, "expires_ms") * 1e-3);
    else
        puts(field_integer(model, "pinned") ? "pinned" : "-");
}

int command_ps(struct session *session, vki_error *err) {
    AUTO(vki_report) *report = NULL;

    if (vki_client_models(session->client, &report, err) != VKI_OK)
        return -1;
    if (session->options->json)
        return print_json(stdout, json_from_report(report), err);

    const vki_report *models = vki_report_get(report, "models");
    printf("%4s %-*s %-6s %9s %7s %10s %6s %s\n", "id", NAME_COLUMNS, "name", "from", "device MB",
           "clients", "jobs", "active", "expires");
    for (size_t i = 0; i < vki_report_count(models); i++)
        print_loaded(vki_report_at(models, i));
    return 0;
}

/* The session's model among the loaded ones, or NULL. */
static const vki_report *find_loaded(const struct session *session, const vki_report *report) {
    const char *digest = field_text(vki_model_info(session->model), "digest");
    const vki_report *models = vki_report_get(report, "models");

    for (size_t i = vki_report_count(models); i-- > 0;) {
        const vki_report *model = vki_report_at(models, i);
        if (field_integer(model, "clients") > 0 && strcmp(field_text(model, "digest"), digest) == 0)
            return model;
    }
    return NULL;
}

/* Weights reach the device only with a plan, so a model that has none gets its declared shapes. */
static int warm_up(struct session *session, vki_error *err) {
    CLEANUP(warm_jobs_clear) struct warm_jobs jobs = {0};
    AUTO(vki_report) *report = NULL;

    if (make_warm_jobs(session, &jobs, err) != 0 ||
        vki_client_models(session->client, &report, err) != VKI_OK)
        return -1;
    if (jobs.count == 0 && field_integer(find_loaded(session, report), "plans") == 0 &&
        add_warm_job(session, session->options->shapes, &jobs, err) != 0)
        return -1;
    for (size_t i = 0; i < jobs.count; i++)
        if (vki_job_prepare(jobs.items[i], err) != VKI_OK)
            return -1;
    return 0;
}

int command_load(struct session *session, vki_error *err) {
    AUTO(vki_report) *report = NULL;

    if (warm_up(session, err) != 0 || vki_client_models(session->client, &report, err) != VKI_OK)
        return -1;

    const vki_report *model = find_loaded(session, report);
    if (session->options->json)
        return print_json(stdout, json_from_report(model), err);
    printf("loaded ");
    print_label(session->operand);
    printf("%.2f MB on the device\n", field_real(model, "device_bytes") * 1e-6);
    return 0;
}

static bool is_number(const char *text) {
    return *text && !text[strspn(text, "0123456789")];
}

int command_unload(struct session *session, vki_error *err) {
    const char *operand = session->operand;
    vki_unload_options options = {.size = sizeof options};
    AUTO(vki_report) *report = NULL;

    *(is_model_file(operand) ? &options.path : &options.name) = operand;
    vki_status status = vki_client_unload(session->client, &options, &report, err);
    if (status == VKI_ERROR_NOT_FOUND && is_number(operand) && strtoull(operand, NULL, 10) > 0) {
        options = (vki_unload_options){sizeof options, .id = strtoull(operand, NULL, 10)};
        status = vki_client_unload(session->client, &options, &report, err);
    }
    if (status != VKI_OK)
        return -1;
    if (session->options->json)
        return print_json(stdout, json_from_report(report), err);
    print_label(operand);
    if (field_integer(report, "model_count") == 0)
        printf("not loaded\n");
    else
        printf("freed %.2f MB\n", field_real(report, "freed_bytes") * 1e-6);
    return 0;
}
