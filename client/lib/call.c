/* Blocking requests whose replies become reports, which is all of them but jobs. */
#include <fcntl.h>
#include <stdio.h>

#include "client.h"

struct progress {
    uint64_t done, total;
    char text[256];
};

struct pending_call {
    struct request request;
    const struct call *call;
    struct progress progress;
    bool wants_report;
    vki_report *report;
};

static vki_status on_reply(struct request *request, const struct reply *reply) {
    struct pending_call *pending = (struct pending_call *)request;
    const Vkip__Reply *message = reply->message;

    if (message->body_case == VKIP__REPLY__BODY_PROGRESS) {
        pending->progress.done = message->progress->done;
        pending->progress.total = message->progress->total;
        (void)snprintf(pending->progress.text, sizeof pending->progress.text, "%s",
                       message->progress->text ? message->progress->text : "");
        request->progressed = pending->call->progress != NULL;
        return VKI_OK;
    }
    if (message->body_case == VKIP__REPLY__BODY__NOT_SET ||
        reply->fd_count != (pending->call->ret_fd ? 1 : 0))
        return fail(&request->error, VKI_ERROR_PROTOCOL, "the reply does not fit the request");
    if (pending->call->read)
        TRY(pending->call->read(message, pending->call->context, &request->error));
    if (pending->call->ret_fd) {
        *pending->call->ret_fd = fcntl(reply->fds[0], F_DUPFD_CLOEXEC, 0);
        if (*pending->call->ret_fd < 0)
            return fail(&request->error, VKI_ERROR_IO, "cannot keep a descriptor: %m");
    }
    if (!pending->wants_report)
        return VKI_OK;
    /* Every member of the union is a pointer to a message. */
    pending->report = vki_report_from_message((const ProtobufCMessage *)message->done);
    return pending->report ? VKI_OK : fail_no_memory(&request->error);
}

static void tell_progress(vki_client *client, struct pending_call *pending) {
    struct progress progress = pending->progress;

    pending->request.progressed = false;
    pthread_mutex_unlock(&client->lock);
    pending->call->progress(progress.done, progress.total, progress.text, pending->call->context);
    pthread_mutex_lock(&client->lock);
}

vki_status vki_call(vki_client *client, struct call *call, vki_report **ret, vki_error *error) {
    struct pending_call pending = {.request.on_reply = on_reply, .call = call, .wants_report = ret};
    uint64_t deadline_ns =
        call->timeout_ms > 0 ? vki_now_ns() + call->timeout_ms * NS_PER_MS : NO_DEADLINE;
    LOCK_CLIENT(client);

    TRY(vki_request_send(client, &pending.request, &call->message, call->fds, call->fd_count,
                         error));
    while (!pending.request.done) {
        vki_request_wait(client, &pending.request, deadline_ns);
        if (pending.request.progressed)
            tell_progress(client, &pending);
        else if (!pending.request.done)
            vki_connection_lose(client, VKI_ERROR_DISCONNECTED, "it does not answer");
    }
    TRY(vki_request_outcome(&pending.request, error));
    if (ret)
        *ret = pending.report;
    return VKI_OK;
}

void vki_call_release(vki_client *client, uint64_t handle) {
    Vkip__Release release = VKIP__RELEASE__INIT;
    struct call call = CALL(RELEASE, release, &release);

    if (handle == 0 || getpid() != client->owner)
        return;
    LOCK_CLIENT(client);
    release.handle = handle;
    /* If this fails, the object goes with the connection. */
    (void)vki_request_send(client, NULL, &call.message, NULL, 0, NULL);
}

vki_status vki_call_renumber(vki_client *client, uint64_t handle, uint64_t former,
                             vki_error *error) {
    Vkip__Renumber renumber = VKIP__RENUMBER__INIT;

    renumber.handle = handle;
    renumber.former = former;
    return vki_call(client, &CALL(RENUMBER, renumber, &renumber), NULL, error);
}
