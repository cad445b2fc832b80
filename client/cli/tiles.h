/* --tile: runs a model that keeps or enlarges a picture on one part of it after another. */
#pragma once

#include "task.h"

/* Fills in a zeroed picture, which the caller clears even on failure. */
int tiles_run(struct task *task, struct input *input, struct picture *result, vki_error *err);
