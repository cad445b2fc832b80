/* Tests of how the daemon is found must not find the machine's own. */
#include "client/lib/client.h"

const char vki_system_socket[] = "system-socket";
