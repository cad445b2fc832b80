#include "exchange.h"

#include "copy.h"
#include "device_memory.h"

#define TRY_LIBRARY(exchange, call)              \
    do {                                         \
        if ((call) != 0)                         \
            return status_from((exchange)->err); \
    } while (0)

static size_t bytes_of(const vki_tensor *tensor) {
    size_t bytes = vki_dtype_size(tensor->dtype);

    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

/* The library would copy it with one thread. Sizes that creep up must not cost a new buffer each.
 */
static OrtStatus *stage(const struct exchange *exchange, size_t index, const void *data,
                        size_t bytes) {
    vki_buffer **staged = &exchange->staged[index];
    size_t room = *staged ? vki_buffer_size(*staged) : 0;
    vki_buffer *larger = NULL;

    if (bytes > room) {
        TRY_LIBRARY(exchange, vki_buffer_new(exchange->client, MAX(bytes, room + room / 2), NULL,
                                             &larger, exchange->err));
        vki_buffer_free(*staged);
        *staged = larger;
    }
    copy_in_parallel(vki_buffer_data(*staged), data, bytes);
    return NULL;
}

static OrtStatus *give_input(const struct exchange *exchange, size_t index) {
    struct tensor_type type = {0};
    const OrtValue *value = NULL;
    const void *data = NULL;

    TRY(ort->KernelContext_GetInput(exchange->context, index, &value));
    TRY(tensor_describe(value, &type));
    TRY(ort->GetTensorData(value, &data));

    vki_tensor tensor = {
        .dtype = (vki_dtype)type.element, .rank = (uint32_t)type.rank, .shape = type.sizes};
    if (exchange->has_device_memory && bytes_of(&tensor) > 0)
        tensor.buffer = resident_find(data);
    if (!tensor.buffer && bytes_of(&tensor) >= PARALLEL_COPY_BYTES_MIN) {
        TRY(stage(exchange, index, data, bytes_of(&tensor)));
        tensor.buffer = exchange->staged[index];
    }
    TRY_LIBRARY(exchange, tensor.buffer
                              ? vki_job_set_input(exchange->job, index, &tensor, exchange->err)
                              : vki_job_copy_input(exchange->job, index, tensor.dtype, tensor.rank,
                                                   tensor.shape, data, exchange->err));
    return NULL;
}

/* `*buffer` holds the elements, unless it is NULL. It is taken. */
static OrtStatus *take_output(const struct exchange *exchange, size_t index, vki_buffer **buffer) {
    const vki_tensor *result = vki_job_output(exchange->job, index);
    OrtValue *value = NULL;
    void *data = NULL;
    size_t bytes = 0;

    TRY(ort->KernelContext_GetOutput(exchange->context, index, result->shape, result->rank,
                                     &value));
    TRY(ort->GetTensorSizeInBytes(value, &bytes));
    TRY(ort->GetTensorMutableData(value, &data));
    if (bytes != bytes_of(result))
        return status_from(&(vki_error){VKI_ERROR_INTERNAL, "an output has an unexpected type"});
    if (bytes == 0)
        return NULL;

    vki_buffer *taken = *buffer;
    *buffer = NULL;
    if (!taken)
        copy_in_parallel(data, vki_job_output_data(exchange->job, index), bytes);
    if (exchange->has_device_memory)
        TRY_LIBRARY(exchange, resident_set(data, taken, exchange->err));
    return NULL;
}

/* Outputs whose shapes depend on the inputs' elements get none, and come through the host. */
static OrtStatus *provide_buffers(const struct exchange *exchange, vki_buffer **buffers) {
    size_t count = vki_model_output_count(exchange->model);

    TRY_LIBRARY(exchange, vki_job_prepare(exchange->job, exchange->err));
    for (size_t i = 0; i < count; i++) {
        const vki_tensor *expected = vki_job_output(exchange->job, i);
        size_t bytes = expected ? bytes_of(expected) : 0;
        if (bytes > 0)
            TRY_LIBRARY(exchange, device_buffer_take(bytes, &buffers[i], exchange->err));
        TRY_LIBRARY(exchange,
                    vki_job_set_output(exchange->job, i, buffers[i], 0, bytes, exchange->err));
    }
    return NULL;
}

static OrtStatus *run(const struct exchange *exchange, vki_buffer **buffers) {
    vki_buffer *none = NULL;

    for (size_t i = 0; i < vki_model_input_count(exchange->model); i++)
        TRY(give_input(exchange, i));
    if (buffers)
        TRY(provide_buffers(exchange, buffers));
    TRY_LIBRARY(exchange, vki_job_run(exchange->job, exchange->err));
    for (size_t i = 0; i < vki_model_output_count(exchange->model); i++)
        TRY(take_output(exchange, i, buffers ? &buffers[i] : &none));
    return NULL;
}

static OrtStatus *run_on_device(const struct exchange *exchange) {
    size_t count = vki_model_output_count(exchange->model);
    AUTO_FREE vki_buffer **buffers = calloc(count, sizeof(vki_buffer *));
    OrtStatus *status = buffers ? run(exchange, buffers) : status_no_memory();
    for (size_t i = 0; buffers && i < count; i++)
        vki_buffer_free(buffers[i]);
    return status;
}

/* Spare buffers do not outlast the daemon, its device or a fork(), and only a failure tells. */
OrtStatus *exchange_run(const struct exchange *exchange) {
    if (!exchange->has_device_memory)
        return run(exchange, NULL);

    OrtStatus *status = run_on_device(exchange);
    int code = exchange->err->code;
    if (!status || (code != VKI_ERROR_BUFFER_LOST && code != VKI_ERROR_INVALID_ARGUMENT))
        return status;
    ort->ReleaseStatus(status);
    device_buffers_drop();
    return run_on_device(exchange);
}
