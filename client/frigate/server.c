#include "server.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <syslog.h>

#include "client/gateway/json.h"
#include "client/gateway/service.h"

enum {
    /* Frigate waits 30 s for a model, and does not ask again if the first answer is no. */
    DAEMON_WAIT_MS = 20000,
    DAEMON_RETRY_MS = 250,
};

static void reply(struct server *server, const struct message *message, const void *data,
                  size_t size, const char *served) {
    vki_error err;

    if (channel_reply(&server->channel, message, data, size, &err) != 0)
        health_failed(&server->health, &err);
    else if (served)
        health_served(&server->health, served);
}

/* The model's name, or NULL after a failure. */
static const char *detect(struct server *server, const struct message *message,
                          const struct request *request, struct detections *ret) {
    detector *found = NULL;
    const char *label = NULL;
    vki_error err;

    if (models_find(&server->models, &message->peer, &found, &label, &err) == 0) {
        if (detector_run(found, request, ret, &err) == 0)
            return label;
        error_prefix(&err, "model '%s'", label);
    }
    health_failed(&server->health, &err);
    return NULL;
}

/* As detect(). */
static const char *provide_model(struct server *server, const struct message *message,
                                 const struct request *request) {
    struct pollfd stop = {.fd = server->stop_fd, .events = POLLIN};
    const char *name = request->model_name;
    const bool is_query = request->kind == REQUEST_MODEL_QUERY;
    const double end_ms = now_ms() + DAEMON_WAIT_MS;
    vki_error err;

    do {
        if ((is_query
                 ? models_select(&server->models, &message->peer, name, &err)
                 : models_upload(&server->models, &message->peer, name, request->model, &err)) == 0)
            return name;
        if (is_query && err.code == VKI_ERROR_NOT_FOUND)
            return NULL;
        error_prefix(&err, "model '%s'", name);
        health_failed(&server->health, &err);
    } while (daemon_is_away(&err) && now_ms() < end_ms && poll(&stop, 1, DAEMON_RETRY_MS) == 0);
    return NULL;
}

static void answer(struct server *server, const struct message *message) {
    struct detections detections = {0};
    struct request request;
    const char *served = NULL;
    vki_error err;

    if (request_parse(message->parts, message->count, &request, &err) != 0)
        health_failed(&server->health, &err);
    else if (request.kind == REQUEST_PICTURE)
        served = detect(server, message, &request, &detections);
    else
        served = provide_model(server, message, &request);

    if (request.kind == REQUEST_PICTURE) {
        reply(server, message, &detections, sizeof detections, served);
        return;
    }
    /* A saved file that does not load is called unavailable, so that Frigate sends its own. */
    const char *field = request.kind == REQUEST_MODEL_QUERY ? "model_available" : "model_saved";
    json_auto_t *verdict = json_pack("{s:b, s:b}", field, !!served, "model_loaded", !!served);
    AUTO_FREE char *text = json_dumps(verdict, 0);
    reply(server, message, text, text ? strlen(text) : 0, served);
}

static void warm_default_model(struct server *server) {
    detector *found = NULL;
    const char *label = NULL;
    vki_error err;

    if (models_find(&server->models, &(struct peer_id){0}, &found, &label, &err) == 0)
        health_served(&server->health, label);
    else if (err.code == VKI_ERROR_NOT_FOUND)
        service_status("Waiting for Frigate to send a model");
    else
        health_failed(&server->health, &err);
}

int server_run(struct server *server, vki_error *err) {
    zmq_pollitem_t items[] = {{.fd = server->stop_fd, .events = ZMQ_POLLIN},
                              {.socket = server->channel.socket, .events = ZMQ_POLLIN}};

    service_log(LOG_INFO, "listening on %s", server->channel.endpoint);
    service_ready();
    warm_default_model(server);
    while (!items[0].revents) {
        CLEANUP(message_clear) struct message message = {0};
        vki_error refusal;

        if (health_flush_in_ms(&server->health) == 0)
            health_flush(&server->health);
        if (zmq_poll(items, COUNT_OF(items), health_flush_in_ms(&server->health)) < 0 &&
            zmq_errno() != EINTR)
            return fail(err, VKI_ERROR_IO, "cannot wait: %s", zmq_strerror(zmq_errno()));
        if (!items[1].revents)
            continue;
        if (channel_receive(&server->channel, &message, &refusal) == 0)
            answer(server, &message);
        else
            health_failed(&server->health, &refusal);
    }
    health_flush(&server->health);
    return 0;
}
