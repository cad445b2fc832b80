/* Proves that several jobs may run as one. */
#pragma once

#include "compiler/compiler.h"

/* `single` is a job's request, from the start of the model. Succeeds only if the model, given the
 * inputs of `size` such jobs joined along their first axis, puts out their results one after the
 * other, each computed as for the job alone and from its inputs alone. Otherwise the error says
 * where the proof ended. Blocks, for less time than two compilations. */
int prove_batch(const struct segment_request *single, uint32_t size, const struct caps *caps,
                struct error *err);
