/* A job as an operation: the bytes that it touches, and its way into the queue and back. */
#include "engine/queue.h"

static void back_from_queue(struct job *job) {
    operation_finish(&job->operation);
}

static void start(struct operation *operation) {
    struct job *job = CONTAINER_OF(operation, struct job, operation);

    queue_unwatch(job);
    job->done = back_from_queue;
    job_submit(job);
}

static void done(struct operation *operation) {
    struct job *job = CONTAINER_OF(operation, struct job, operation);

    queue_unwatch(job);
    job->answer(job);
}

static void use_input(struct job *job, size_t place) {
    const struct handover *input = &job->inputs[place];
    const struct gpu_tensor *tensor = &job->input_tensors[place];
    uint64_t offset = tensor->offset;
    uint64_t bytes = tensor->picture ? image_span(&tensor->picture->image, &offset)
                                     : tensor_bytes(input->dtype, &input->shape);

    operation_use(&job->operation, job->input_buffers[place], offset, bytes, false);
}

static void use_output(struct job *job, const struct job_output *output) {
    uint64_t offset = output->spec.offset;
    uint64_t bytes =
        output->picture ? image_span(&output->picture->image, &offset) : output->spec.capacity;

    operation_use(&job->operation, output->spec.buffer, offset, bytes, true);
}

void job_enqueue(struct job *job, const uint64_t *after, size_t after_count) {
    static const struct operation_kind kind = {start, done};
    struct operation *operation = &job->operation;

    *operation =
        (struct operation){&kind, job->engine, job->client, job->id, &job->error, operation->uses};
    for (size_t i = 0; i < job->input_count; i++)
        use_input(job, i);
    for (size_t i = 0; i < job->output_count; i++)
        use_output(job, &job->outputs[i]);
    queue_watch(job);
    operation_submit(operation, after, after_count);
}
