/* When a job runs, and stopping it. */
#include "objects.h"

vki_status vki_job_set_options(vki_job *job, const vki_job_options *options, vki_error *error) {
    vki_job_options read = {0};

    TRY(vki_job_check_idle(job, error));
    TRY(vki_options_read(&read, sizeof read, options, error));
    if (read.priority < VKI_PRIORITY_BACKGROUND || read.priority > VKI_PRIORITY_URGENT)
        return fail(error, VKI_ERROR_UNSUPPORTED, "there is no priority %d", (int)read.priority);
    job->options = read;
    return VKI_OK;
}

void vki_job_describe_schedule(const vki_job *job, Vkip__Run *run) {
    run->priority = job->options.priority;
    run->has_priority = run->priority != 0;
    run->deadline_us = job->options.deadline_us;
    run->has_deadline_us = run->deadline_us != 0;
    run->has_no_batching = run->no_batching = job->options.no_batching != 0;
}

/* Lock held. */
static vki_status send_cancel(const vki_event *event, vki_error *error) {
    Vkip__Cancel cancel = VKIP__CANCEL__INIT;
    struct call call = CALL(CANCEL, cancel, &cancel);

    if (!event || event->request.done)
        return VKI_OK;
    cancel.request = event->request.id;
    return vki_request_send(event->client, NULL, &call.message, NULL, 0, error);
}

vki_status vki_event_cancel(vki_event *event, vki_error *error) {
    LOCK_CLIENT(event->client);

    return send_cancel(event, error);
}

vki_status vki_job_cancel(vki_job *job, vki_error *error) {
    LOCK_CLIENT(job->model->client);

    return send_cancel(job->running, error);
}

uint64_t vki_job_queue_ns(const vki_job *job) {
    return job->running ? 0 : job->queue_ns;
}

uint32_t vki_job_batch_size(const vki_job *job) {
    return job->running ? 0 : job->batch_size;
}
