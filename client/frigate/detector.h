/* One model on the daemon, which takes pictures. All of these block. */
#pragma once

#include "request.h"

typedef struct detector detector;

/* `fd` stays the caller's. The model cannot have external data. */
int detector_load(vki_client *client, int fd, const char *name, vki_precision precision,
                  detector **ret, vki_error *err);
void detector_free(detector *self);
DEFINE_RELEASE(detector)

/* Runs a black picture, so that the next one waits for no compiler. */
int detector_warm(detector *self, vki_error *err);
int detector_run(detector *self, const struct request *request, struct detections *ret,
                 vki_error *err);
