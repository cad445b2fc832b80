#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>

enum {
    MESSAGE_MAX = 2048,
    FIELDS_MAX = 16
};

static _Atomic int threshold = LOG_INFO;
static bool use_journal;

static bool stderr_is_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char identity[48];

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    return strcmp(stream, identity) == 0;
}

void log_open(int level) {
    threshold = level;
    use_journal = stderr_is_journal();
}

void log_set_level(int level) {
    threshold = level;
}

static struct iovec journal_field(const char *text) {
    return (struct iovec){.iov_base = (void *)text, .iov_len = strlen(text)};
}

static void send_to_journal(int level, const char *const *fields, const char *message) {
    char priority[16];
    struct iovec entry[FIELDS_MAX];
    int count = 0;

    snprintf(priority, sizeof priority, "PRIORITY=%d", level);
    entry[count++] = journal_field(message);
    entry[count++] = journal_field(priority);
    for (; fields && *fields && count < FIELDS_MAX; fields++)
        entry[count++] = journal_field(*fields);
    sd_journal_sendv(entry, count);
}

void log_write(int level, const char *const *fields, const char *format, ...) {
    if (level > threshold)
        return;

    char message[MESSAGE_MAX] = "MESSAGE=";
    char *text = message + strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof message - (size_t)(text - message), format, arguments);
    va_end(arguments);
    for (char *c = text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = ' ';

    if (use_journal)
        send_to_journal(level, fields, message);
    else
        fprintf(stderr, "vkinferd: %s\n", text);
}
