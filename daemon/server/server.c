#include "server/server.h"

#include <errno.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/recovery.h"
#include "engine/tuning.h"
#include "server/connection.h"

/* With no descriptor to spare the socket stays readable, and accepting would spin. */
#define ACCEPT_PAUSE_NS (100 * NS_PER_MS)
/* What the workers get to finish once the last client is gone. Vulkan cannot cancel a compilation.
 */
#define LAST_WORK_NS (2 * NS_PER_S)
#define LAST_WORK_POLL_NS NS_PER_MS

enum {
    ACCEPTS_PER_TURN = 64
};

enum phase {
    PHASE_SERVING,
    PHASE_RETIRING, /* idle, and no longer to be found; last-moment clients are still served */
    PHASE_DRAINING, /* told to stop; open requests may finish */
};

struct server {
    struct service service;
    const struct server_options *options;
    enum phase phase;

    uv_poll_t listener, stop, reload, mailbox;
    uv_timer_t alarm;
    /* By clock_ns(), or NO_DEADLINE. */
    uint64_t alarm_ns, accept_again_ns, heartbeat_ns, retire_ns, give_up_ns, abandon_ns;
};

static void accept_clients(struct server *server) {
    for (int i = 0; i < ACCEPTS_PER_TURN || server->phase == PHASE_RETIRING; i++) {
        int fd = accept4(server->options->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            connection_open(&server->service, fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != EINTR && errno != ECONNABORTED) {
            log_warning("cannot accept a connection: %m");
            uv_poll_stop(&server->listener);
            server->accept_again_ns = clock_ns() + ACCEPT_PAUSE_NS;
            return;
        }
    }
}

static void on_listener(uv_poll_t *poll, int status, int events) {
    accept_clients(poll->data);
}

static void leave_service(struct server *server, enum phase phase) {
    if (server->phase == PHASE_SERVING)
        server->options->stopping(server->options->context);
    server->phase = phase;
    uv_poll_stop(&server->listener);
    runtime_stop_background_work(server->service.engine->runtime);
}

static void drain(struct server *server) {
    if (server->phase == PHASE_DRAINING)
        return;
    leave_service(server, PHASE_DRAINING);
    uv_poll_stop(&server->stop);
    server->service.draining = true;
    server->give_up_ns = clock_ns() + server->options->limits->stop_seconds * NS_PER_S;
}

static void on_stop(uv_poll_t *poll, int status, int events) {
    drain(poll->data);
}

static void on_reload(uv_poll_t *poll, int status, int events) {
    const struct server *server = poll->data;

    server->options->reload(server->options->context);
}

static void on_mailbox(uv_poll_t *poll, int status, int events) {
    const struct server *server = poll->data;

    mailbox_clear_fd(runtime_mailbox(server->service.engine->runtime));
}

/* A timer may fire before the loop goes to sleep; this keeps it from doing so. */
static void on_alarm(uv_timer_t *timer) {
    struct server *server = timer->data;

    server->alarm_ns = NO_DEADLINE;
    uv_stop(timer->loop);
}

static void close_finished_connections(struct server *server, uint64_t now_ns) {
    struct connection *connection;

    if (now_ns >= server->give_up_ns)
        server->give_up_ns = NO_DEADLINE;
    DL_FOREACH (server->service.connections, connection)
        if (server->give_up_ns == NO_DEADLINE ||
            (connection->requests == 0 && frame_writer_pending(&connection->writer) == 0))
            connection_close(connection);
}

static void retire_if_idle(struct server *server, uint64_t now_ns) {
    if (server->service.connections || tuning_is_running(server->service.engine->tuning)) {
        server->retire_ns = NO_DEADLINE;
    } else if (server->retire_ns == NO_DEADLINE) {
        server->retire_ns = now_ns + server->options->exit_idle_ms * NS_PER_MS;
    } else if (now_ns >= server->retire_ns) {
        leave_service(server, PHASE_RETIRING);
        accept_clients(server);
    }
}

static uint64_t await_last_work(struct server *server, uint64_t now_ns) {
    const struct server_options *options = server->options;

    if (server->abandon_ns == NO_DEADLINE)
        server->abandon_ns = now_ns + LAST_WORK_NS;
    if (now_ns >= server->abandon_ns && options->abandon)
        options->abandon(options->context);
    return now_ns + LAST_WORK_POLL_NS;
}

/* Does what is due, and returns when more will be. */
static uint64_t keep_time(struct server *server) {
    const struct server_options *options = server->options;
    uint64_t now_ns = clock_ns();

    if (now_ns >= server->heartbeat_ns) {
        options->heartbeat(options->context);
        server->heartbeat_ns = now_ns + options->heartbeat_ms * NS_PER_MS;
    }
    if (server->phase == PHASE_DRAINING)
        close_finished_connections(server, now_ns);
    if (server->phase != PHASE_SERVING && server->service.open_count == 0)
        return await_last_work(server, now_ns);
    if (server->phase != PHASE_SERVING)
        return MIN(server->heartbeat_ns, server->give_up_ns);

    if (now_ns >= server->accept_again_ns) {
        server->accept_again_ns = NO_DEADLINE;
        uv_poll_start(&server->listener, UV_READABLE, on_listener);
    }
    if (options->exit_idle_ms > 0)
        retire_if_idle(server, now_ns);
    return MIN(server->heartbeat_ns, MIN(server->accept_again_ns, server->retire_ns));
}

static void sleep_until(struct server *server, uint64_t deadline_ns) {
    if (deadline_ns < server->alarm_ns) {
        uint64_t now_ns = clock_ns();
        uv_update_time(&server->service.loop);
        uv_timer_start(&server->alarm, on_alarm,
                       ceil_div(deadline_ns - MIN(now_ns, deadline_ns), NS_PER_MS), 0);
        server->alarm_ns = deadline_ns;
    }
    uv_run(&server->service.loop, UV_RUN_ONCE);
}

static bool has_stopped(const struct server *server) {
    return server->phase != PHASE_SERVING && !server->service.connections &&
           mailbox_is_quiet(runtime_mailbox(server->service.engine->runtime));
}

static void follow_device(struct server *server) {
    struct service *service = &server->service;
    struct error err;

    if (service->paused != runtime_is_paused(service->engine->runtime))
        service_set_paused(service, !service->paused);
    if (recovery_take_news(service->engine->recovery) && server->phase == PHASE_SERVING)
        server->options->ready(server->options->context);
    if (recovery_check_device(service->engine->recovery, &err) < 0)
        drain(server);
}

static void serve(struct server *server) {
    struct service *service = &server->service;

    while (!has_stopped(server)) {
        uint64_t engine_ns = engine_step(service->engine);
        follow_device(server);
        bool serviced = service_connections(service);
        uint64_t server_ns = keep_time(server);

        if (engine_ns == 0 || serviced || service->due || has_stopped(server))
            uv_run(&service->loop, UV_RUN_NOWAIT);
        else
            sleep_until(server, MIN(engine_ns, server_ns));
    }
}

static int watch(struct server *server, uv_poll_t *poll, int fd, uv_poll_cb callback,
                 struct error *err) {
    int result = uv_poll_init(&server->service.loop, poll, fd);

    poll->data = server;
    if (result >= 0)
        result = uv_poll_start(poll, UV_READABLE, callback);
    if (result < 0)
        return error_set(err, ERROR_IO, "cannot watch a descriptor: %s", uv_strerror(result));
    return 0;
}

static int start_and_serve(struct server *server, struct error *err) {
    const struct server_options *options = server->options;
    struct engine *engine = server->service.engine;

    uv_timer_init(&server->service.loop, &server->alarm);
    server->alarm.data = server;
    if (watch(server, &server->listener, options->listen_fd, on_listener, err) < 0 ||
        watch(server, &server->stop, options->stop_fd, on_stop, err) < 0 ||
        (options->reload &&
         watch(server, &server->reload, options->reload_fd, on_reload, err) < 0) ||
        watch(server, &server->mailbox, mailbox_fd(runtime_mailbox(engine->runtime)), on_mailbox,
              err) < 0)
        return -1;

    options->ready(options->context);
    serve(server);
    return recovery_check_device(engine->recovery, err);
}

static void close_handle(uv_handle_t *handle, void *context) {
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

int server_run(struct engine *engine, const struct server_options *options, struct error *err) {
    struct server server = {
        .service = {.engine = engine, .limits = options->limits, .started_ns = clock_ns()},
        .options = options,
        .alarm_ns = NO_DEADLINE,
        .accept_again_ns = NO_DEADLINE,
        .heartbeat_ns = options->heartbeat_ms > 0 ? 0 : NO_DEADLINE,
        .retire_ns = NO_DEADLINE,
        .give_up_ns = NO_DEADLINE,
        .abandon_ns = NO_DEADLINE,
    };
    uv_loop_t *loop = &server.service.loop;

    int result = uv_loop_init(loop);
    if (result < 0)
        return error_set(err, ERROR_IO, "cannot make an event loop: %s", uv_strerror(result));
    result = start_and_serve(&server, err);

    uv_walk(loop, close_handle, NULL);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
    return result;
}
