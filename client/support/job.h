/* A job's tensors as arrays. */
#pragma once

#include "array.h"

static inline int job_copy_array(vki_job *job, size_t index, const struct array *array,
                                 vki_error *err) {
    vki_status status = vki_job_copy_input(job, index, array->dtype, array->shape.rank,
                                           array->shape.dims, array->data, err);

    return status == VKI_OK ? 0 : -1;
}

/* A wanted output of a run that succeeded. The data stays the job's. */
static inline struct array job_output_array(const vki_job *job, size_t index) {
    const vki_tensor *tensor = vki_job_output(job, index);

    return (struct array){tensor->dtype, shape_of(tensor->rank, tensor->shape),
                          (void *)vki_job_output_data(job, index)};
}
