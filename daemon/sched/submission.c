#include "sched/submission.h"

#include <utlist.h>

#include "sched/admission.h"
#include "sched/job_instance.h"
#include "sched/results.h"

enum {
    /* What the event loop may copy for one submission: about 50 us. */
    LIGHT_COPY_BYTES_MAX = 1 << 20,
};

static void add_tensor(struct footprint *footprint, const struct buffer *buffer, uint64_t offset,
                       const struct port *port) {
    footprint->hash = (footprint->hash + (uintptr_t)buffer) * 31 + offset;
    if (!buffer || gpu_buffer_is_staged(buffer->memory))
        footprint->copied_bytes += plan_port_bytes(port);
}

struct footprint job_footprint(const struct job *job) {
    const struct plan *plan = job->plan->plan;
    struct footprint footprint = {(uintptr_t)job->stream};

    for (size_t i = 0; i < job->input_count; i++)
        if (job->inputs[i].replaced_by == 0)
            add_tensor(&footprint, job->input_buffers[i], job->input_tensors[i].offset,
                       &plan->inputs.items[i]);
    for (size_t i = 0; i < job->output_count; i++) {
        const struct job_output *output = &job->outputs[i];
        const struct port *port = &plan->outputs.items[output->index];
        bool fits = plan_port_bytes(port) <= output->spec.capacity;
        add_tensor(&footprint, fits ? output->spec.buffer : NULL, output->spec.offset, port);
    }
    return footprint;
}

struct submission *submission_begin(struct job *first) {
    first->submission = (struct submission){0};
    return &first->submission;
}

void submission_add(struct submission *submission, struct job *job, uint64_t expected_ns,
                    uint64_t copied_bytes) {
    DL_APPEND(submission->jobs, job);
    job->expected_ns = expected_ns;
    submission->count++;
    submission->expected_ns += expected_ns;
    submission->copied_bytes += copied_bytes;
    /* An instance's first job allocates its staging memory. */
    submission->is_heavy |=
        submission->copied_bytes > LIGHT_COPY_BYTES_MAX || (job->instance && job->instance->is_new);
}

static bool has_failed(const struct job *job) {
    return job->error.code != ERROR_NONE;
}

/* One job's data can fail a whole batch, so its jobs get another try, each by itself. */
static void fail_all(struct submission *submission, const struct error *err) {
    struct job *job;

    submission->is_sent = true;
    DL_FOREACH (submission->jobs, job) {
        if (has_failed(job))
            continue;
        job->error = *err;
        job->runs_again = submission->batch && err->code != ERROR_DEVICE_LOST;
        job->schedule.alone |= job->runs_again;
    }
}

static int bind_batch(struct submission *submission, struct error *err) {
    struct plan_instance *instance = submission->jobs->instance;
    size_t count = 0;
    struct job *job;

    submission->rows = calloc(submission->count, sizeof *submission->rows);
    if (!submission->rows)
        return error_no_memory(err);
    DL_FOREACH (submission->jobs, job) {
        if (results_place(job, job->plan, err) < 0)
            job->error = *err;
        else
            submission->rows[count++] = (struct gpu_job){job->input_tensors, job->output_tensors};
    }
    instance->is_new = false;
    return gpu_instance_bind_batch(instance->gpu, submission->rows, count, submission->count, err);
}

void submission_bind(struct submission *submission) {
    struct error err;
    struct job *job;

    if (submission->batch) {
        if (bind_batch(submission, &err) < 0)
            fail_all(submission, &err);
        return;
    }
    DL_FOREACH (submission->jobs, job)
        if (results_place(job, job->plan, &err) < 0 ||
            instance_bind(job->instance, job->input_tensors, job->output_tensors, job_place(job, 0),
                          &err) < 0)
            job->error = err;
}

static size_t list_instances(const struct submission *submission, struct gpu_instance **instances) {
    size_t count = 0;
    struct job *job;

    DL_FOREACH (submission->jobs, job) {
        if (has_failed(job))
            continue;
        instances[count++] = (submission->batch ? submission->jobs : job)->instance->gpu;
        if (submission->batch)
            break;
    }
    return count;
}

double submission_send_slice(struct submission *submission, bool brief) {
    const struct gpu_executable *executable = submission->jobs->instance->plan->executable;
    struct sent_slice *next = &submission->slices[submission->slice_count];
    struct gpu_instance *instances[GPU_SUBMIT_MAX];
    size_t count = list_instances(submission, instances);
    struct error err;

    brief |= count > 0 && !gpu_instance_is_recorded(instances[0]);
    struct gpu_slice slice = gpu_executable_slice(executable, submission->next_piece, brief);
    submission->is_sent = count == 0 || slice.is_last;
    if (count == 0)
        return 0;
    if (gpu_submit_slices(instances, count, brief, &next->fence, &err) < 0) {
        fail_all(submission, &err);
        return 0;
    }
    next->expected_ns = (uint64_t)(slice.share * (double)submission->expected_ns);
    submission->slice_count++;
    submission->next_piece = slice.end;
    return slice.share;
}

void submission_retire_slice(struct submission *submission) {
    gpu_fence_free(submission->slices[0].fence);
    memmove(submission->slices, submission->slices + 1,
            --submission->slice_count * sizeof *submission->slices);
}

bool submission_stop_if_unwanted(struct submission *submission, uint64_t now_ns) {
    struct error err;
    struct job *job;

    DL_FOREACH (submission->jobs, job)
        if (!has_failed(job) && job_check_wanted(job, now_ns, &err) == 0)
            return false;
    DL_FOREACH (submission->jobs, job)
        if (!has_failed(job))
            job_check_wanted(job, now_ns, &job->error);
    submission->is_sent = true;
    return true;
}

static void finish_batch(struct submission *submission) {
    struct gpu_instance *instance;
    struct error err;
    struct job *job;

    if (list_instances(submission, &instance) > 0 &&
        job_finish_run(submission->jobs, submission->jobs->instance, &err) < 0)
        fail_all(submission, &err);

    uint64_t gpu_ns = submission->jobs->gpu_ns;
    DL_FOREACH (submission->jobs, job)
        job->gpu_ns = gpu_ns / submission->count;
}

void submission_finish(struct submission *submission) {
    struct error err;
    struct job *job;

    if (submission->batch)
        finish_batch(submission);
    DL_FOREACH (submission->jobs, job) {
        if (!submission->batch && !has_failed(job) && job_finish_run(job, job->instance, &err) < 0)
            job->error = err;
        if (job->instance && has_failed(job))
            instance_abandon(job->instance, &job->error);
        if (job->instance)
            instance_return(TAKE(job->instance));
        results_unmap(job);
    }
    free(TAKE(submission->rows));
    cached_plan_free(TAKE(submission->batch));
}
