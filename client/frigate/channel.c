#include "channel.h"

#include <libgen.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define IPC "ipc://"
#define LIMIT_PART_BYTES (INT64_C(1) << 30)

enum {
    LIMIT_QUEUED_MESSAGES = 4
};

static int set_number(struct channel *channel, int option, int value) {
    return zmq_setsockopt(channel->socket, option, &value, sizeof value);
}

/* ZeroMQ would replace whatever is at the path, even the socket of another gateway. */
static int prepare_path(const char *path, vki_error *err) {
    struct sockaddr_un address = {AF_UNIX};
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat status;

    if (strlen(path) >= sizeof address.sun_path)
        return fail_usage(err, "the path is over the limit of %zu bytes",
                          sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    if (stat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return fail(err, VKI_ERROR_IO, "there is a file there that is not a socket");
    if (connect(probe, (struct sockaddr *)&address, sizeof address) == 0)
        return fail(err, VKI_ERROR_BUSY, "another program listens there");
    return make_directories(dirname(address.sun_path), ACCESSPERMS, err);
}

int channel_open(struct channel *channel, const char *endpoint, vki_error *err) {
    const int64_t part_bytes = LIMIT_PART_BYTES;
    size_t size = sizeof channel->endpoint;

    if (strncmp(endpoint, IPC, strlen(IPC)) == 0 && endpoint[strlen(IPC)] != '@' &&
        prepare_path(endpoint + strlen(IPC), err) != 0)
        return fail_within(err, "cannot listen on %s", endpoint);
    channel->context = zmq_ctx_new();
    channel->socket = zmq_socket(channel->context, ZMQ_ROUTER);
    if (!channel->socket || set_number(channel, ZMQ_LINGER, 0) < 0 ||
        set_number(channel, ZMQ_ROUTER_MANDATORY, 1) < 0 ||
        set_number(channel, ZMQ_RCVHWM, LIMIT_QUEUED_MESSAGES) < 0 ||
        set_number(channel, ZMQ_IPV6, strchr(endpoint, '[') != NULL) < 0 ||
        zmq_setsockopt(channel->socket, ZMQ_MAXMSGSIZE, &part_bytes, sizeof part_bytes) < 0 ||
        zmq_bind(channel->socket, endpoint) < 0 ||
        zmq_getsockopt(channel->socket, ZMQ_LAST_ENDPOINT, channel->endpoint, &size) < 0)
        return fail(err, VKI_ERROR_IO, "cannot listen on %s: %s", endpoint,
                    zmq_strerror(zmq_errno()));
    return 0;
}

void channel_close(struct channel *channel) {
    if (channel->socket)
        zmq_close(channel->socket);
    if (channel->context)
        zmq_ctx_term(channel->context);
}

int channel_receive(struct channel *channel, struct message *message, vki_error *err) {
    bool has_envelope = false;

    for (size_t index = 0, more = 1; more; index++) {
        CLEANUP(zmq_msg_close) zmq_msg_t part;
        zmq_msg_init(&part);
        if (zmq_msg_recv(&part, channel->socket, ZMQ_DONTWAIT) < 0)
            return fail(err, VKI_ERROR_IO, "cannot receive: %s", zmq_strerror(zmq_errno()));
        more = (size_t)zmq_msg_more(&part);

        if (index == 0) {
            message->peer.size = (uint8_t)MIN(zmq_msg_size(&part), sizeof message->peer.bytes);
            memcpy(message->peer.bytes, zmq_msg_data(&part), message->peer.size);
        } else if (index == 1) {
            has_envelope = zmq_msg_size(&part) == 0;
        } else if (message->count < MESSAGE_PARTS_MAX) {
            zmq_msg_t *kept = &message->storage[message->count];
            zmq_msg_init(kept);
            zmq_msg_move(kept, &part);
            message->parts[message->count++] =
                (struct bytes){zmq_msg_data(kept), zmq_msg_size(kept)};
        }
    }
    if (!has_envelope)
        return fail(err, VKI_ERROR_PROTOCOL, "a message did not come from a REQ socket");
    return 0;
}

void message_clear(struct message *message) {
    for (size_t i = 0; i < message->count; i++)
        zmq_msg_close(&message->storage[i]);
}

int channel_reply(struct channel *channel, const struct message *message, const void *data,
                  size_t size, vki_error *err) {
    const int more = ZMQ_SNDMORE | ZMQ_DONTWAIT;

    if (zmq_send(channel->socket, message->peer.bytes, message->peer.size, more) < 0 ||
        zmq_send(channel->socket, "", 0, more) < 0 ||
        zmq_send(channel->socket, data, size, ZMQ_DONTWAIT) < 0)
        return fail(err, VKI_ERROR_TIMEOUT,
                    "Frigate stopped waiting for an answer; raise its request_timeout_ms, or use a "
                    "smaller model");
    return 0;
}
