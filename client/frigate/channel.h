/* The ZeroMQ socket. To Frigate it is a REP socket, but it can tell its peers apart. */
#pragma once

#include <zmq.h>

#include "models.h"

#define MESSAGE_PARTS_MAX 3

struct channel {
    void *context, *socket;
    char endpoint[PATH_MAX]; /* with the port that was chosen for a `*` */
};

struct message {
    struct peer_id peer;
    size_t count; /* parts past the most are dropped */
    struct bytes parts[MESSAGE_PARTS_MAX];
    zmq_msg_t storage[MESSAGE_PARTS_MAX];
};

/* `channel` starts zeroed. Close it whether this succeeds or not. */
int channel_open(struct channel *channel, const char *endpoint, vki_error *err);
void channel_close(struct channel *channel);

/* Once the socket is readable. `message` starts zeroed. */
int channel_receive(struct channel *channel, struct message *message, vki_error *err);
void message_clear(struct message *message);
/* Never blocks. Fails if the peer has gone, which is how Frigate gives up on a request. */
int channel_reply(struct channel *channel, const struct message *message, const void *data,
                  size_t size, vki_error *err);
