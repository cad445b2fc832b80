/* What the gateways share as long-running services: start-up, the log and the unit's status. */
#pragma once

#include <getopt.h>

#include "client/support/common.h"

/* Call it before any thread starts. `*ret_stop_fd` becomes readable on SIGTERM or SIGINT. */
int service_begin(int *ret_stop_fd, vki_error *err);
/* Reports the error if `result` is not 0, and gives the exit status. */
int service_end(int result, const vki_error *err);

/* One line on standard error, with a priority of <syslog.h>. Any thread. Control characters are
 * escaped, here and in the status, so arguments may hold a client's text. */
void service_log(int priority, const char *format, ...) PRINTF_LIKE(2, 3);
/* The line that `systemctl status` shows. */
void service_status(const char *format, ...) PRINTF_LIKE(1, 2);
void service_ready(void);

/* Calls `set` with the `val` and the argument of each option. --help and --version, with the values
 * 'h' and 'V', end the process. */
typedef int (*option_setter)(void *settings, int option, const char *argument, vki_error *err);
int service_parse_options(int argc, char **argv, const struct option *options, const char *usage,
                          option_setter set, void *settings, vki_error *err);
