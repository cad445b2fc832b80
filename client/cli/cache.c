#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "print.h"
#include "session.h"

static int print_count(const struct session *session, const vki_report *report, const char *verb,
                       vki_error *err) {
    if (session->options->json)
        return print_json(stdout, json_from_report(report), err);
    printf("%s %" PRId64 " entries\n", verb, field_integer(report, "entry_count"));
    return 0;
}

int command_cache_list(struct session *session, vki_error *err) {
    AUTO(vki_report) *report = NULL;

    if (vki_cache_list(session->client, &report, err) != VKI_OK)
        return -1;
    if (session->options->json)
        return print_json(stdout, json_from_report(report), err);

    const vki_report *entries = vki_report_get(report, "entries");
    printf("%-18s %-12s %10s %-6s %s\n", "global size", "workgroup", "us", "effort", "shader");
    for (size_t i = 0; i < vki_report_count(entries); i++) {
        const vki_report *entry = vki_report_at(entries, i);

        printf("%-18s %-12s %10.2f %-6s ", format_sizes(vki_report_get(entry, "global_size")).text,
               format_sizes(vki_report_get(entry, "workgroup_size")).text,
               field_real(entry, "cost_us"), field_text(entry, "effort"));
        print_text(stdout, field_text(entry, "shader"));
        printf(" ");
        print_text(stdout, field_text(entry, "detail"));
        printf("\n");
    }
    return 0;
}

int command_cache_export(struct session *session, vki_error *err) {
    AUTO(vki_report) *report = NULL;
    AUTO_CLOSE int fd =
        open(session->operand, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE);

    if (fd < 0)
        return fail(err, VKI_ERROR_IO, "cannot create %s: %m", session->operand);
    if (vki_cache_export(session->client, fd, &report, err) != VKI_OK)
        return fail_within(err, "%s", session->operand);
    return print_count(session, report, "exported", err);
}

int command_cache_import(struct session *session, vki_error *err) {
    AUTO(vki_report) *report = NULL;
    AUTO_CLOSE int fd = open(session->operand, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return fail(err, VKI_ERROR_IO, "cannot open %s: %m", session->operand);
    if (vki_cache_import(session->client, fd, &report, err) != VKI_OK)
        return fail_within(err, "%s", session->operand);
    return print_count(session, report, "imported", err);
}

int command_cache_clear(struct session *session, vki_error *err) {
    AUTO(vki_report) *report = NULL;

    if (vki_cache_clear(session->client, &report, err) != VKI_OK)
        return -1;
    return print_count(session, report, "removed", err);
}
