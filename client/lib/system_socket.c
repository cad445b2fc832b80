/* Alone in its file, so that tests can link a path of their own in its place. */
#include "client.h"

const char vki_system_socket[] = "/run/vkinfer/socket";
