/* `vkinfer run` on many files, or on raw frames from standard input. */
#pragma once

#include "task.h"

/* They all go to `input`, one of the inputs, which has no file. `paths` is empty for frames. */
int series_run(struct session *session, struct inputs *inputs, const struct input *input,
               const struct words *paths, const struct labels *labels, vki_error *err);
