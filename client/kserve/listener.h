/* The listening socket. */
#pragma once

#include "settings.h"

int listener_open(const struct settings *settings, int *ret_fd, vki_error *err);
/* Puts its address in the log and the unit's status. */
void listener_announce(const struct settings *settings, int fd);
