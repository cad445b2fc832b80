#include "service.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/signalfd.h>
#include <syslog.h>
#include <systemd/sd-daemon.h>

#include "client/support/text.h"

enum {
    LINE_BYTES = 2048
};

int service_begin(int *ret_stop_fd, vki_error *err) {
    sigset_t stops;

    (void)setlocale(LC_CTYPE, "C.UTF-8");
    (void)setvbuf(stderr, NULL, _IOLBF, 0);
    (void)signal(SIGPIPE, SIG_IGN);
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    *ret_stop_fd = signalfd(-1, &stops, SFD_CLOEXEC);
    return *ret_stop_fd >= 0 ? 0 : fail(err, VKI_ERROR_IO, "cannot wait for signals: %m");
}

int service_end(int result, const vki_error *err) {
    if (result == 0)
        return EXIT_SUCCESS;
    service_log(LOG_ERR, "%s%s", err->text, err->code == ERROR_USAGE ? "; see --help" : "");
    service_status("Failed: %s", err->text);
    return err->code == ERROR_USAGE ? EXIT_USAGE : EXIT_FAILURE;
}

static void print_line(FILE *stream, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
static void print_line(FILE *stream, const char *format, va_list arguments) {
    char line[LINE_BYTES];

    (void)vsnprintf(line, sizeof line, format, arguments);
    print_text(stream, line);
    fputc('\n', stream);
}

void service_log(int priority, const char *format, ...) {
    va_list arguments;

    flockfile(stderr);
    if (getenv("JOURNAL_STREAM") && !isatty(STDERR_FILENO))
        fprintf(stderr, "<%d>", priority);
    else
        fprintf(stderr, "%s: ", program_invocation_short_name);
    va_start(arguments, format);
    print_line(stderr, format, arguments);
    va_end(arguments);
    funlockfile(stderr);
}

void service_status(const char *format, ...) {
    AUTO_FREE char *message = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&message, &size);
    va_list arguments;

    if (!stream)
        return;
    fputs("STATUS=", stream);
    va_start(arguments, format);
    print_line(stream, format, arguments);
    va_end(arguments);
    if (fclose(stream) == 0)
        (void)sd_notify(0, message);
}

void service_ready(void) {
    (void)sd_notify(0, "READY=1");
}

int service_parse_options(int argc, char **argv, const struct option *options, const char *usage,
                          option_setter set, void *settings, vki_error *err) {
    int index = 0;

    for (int option; (option = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        }
        if (option == 'V') {
            printf("%s %s\n", program_invocation_short_name, vki_version());
            exit(EXIT_SUCCESS);
        }
        if (option == ':')
            return fail_usage(err, "%s needs a value", argv[optind - 1]);
        if (option == '?' && optopt > ' ')
            return fail_usage(err, "there is no option -%c", optopt);
        if (option == '?')
            return fail_usage(err, "there is no option %s", argv[optind - 1]);
        if (set(settings, option, optarg, err) != 0)
            return fail_within(err, "--%s", options[index].name);
    }
    return optind < argc ? fail_usage(err, "'%s' is not an option", argv[optind]) : 0;
}
