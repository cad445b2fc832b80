/* What a request's line and headers decide, before its body is read. */
#pragma once

#include <microhttpd.h>

#include "exchange.h"

/* Checks the token, finds the route, and notes how the body is encoded. */
int headers_read(struct MHD_Connection *http, const char *method, const char *path,
                 struct exchange *exchange, vki_error *err);
