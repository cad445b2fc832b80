/* One run: the runtime's tensors go into a job, and its results come back. */
#pragma once

#include "runtime.h"

struct exchange {
    vki_client *client;
    const vki_model *model;
    vki_job *job;
    vki_buffer **staged; /* by input: where large ones were copied to, or NULL */
    OrtKernelContext *context;
    bool has_device_memory;
    vki_error *err; /* set too, if the failure is the library's */
};

OrtStatus *exchange_run(const struct exchange *exchange);
