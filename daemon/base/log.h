/* The daemon's log: the journal when standard error is connected to it, else standard error.
 * Any thread. Control characters in a message are replaced, so users' text cannot forge a line. */
#pragma once

#include <syslog.h>

#include "base/macros.h"

/* Messages less urgent than `level` (a syslog priority) are dropped. Call before threads start. */
void log_open(int level);
void log_set_level(int level);

/* `fields` is NULL or a NULL-terminated list of "NAME=value" for the journal. */
void log_write(int level, const char *const *fields, const char *format, ...) PRINTF_LIKE(3, 4);

#define log_error(...) log_write(LOG_ERR, NULL, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, NULL, __VA_ARGS__)
#define log_debug(...) log_write(LOG_DEBUG, NULL, __VA_ARGS__)
