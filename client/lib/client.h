/* A connection and the requests in flight on it.
 *
 * There is no reader thread. Of the threads that wait, one at a time reads the socket, without the
 * lock, and then finishes every request that has its reply, whoever sent it. The others sleep on
 * `changed`. So a lone thread pays one send and one receive for a request. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>
#include <sys/un.h>

#include "proto/frame.h"
#include "proto/vkinfer.pb-c.h"
#include "support.h"

#define NO_DEADLINE UINT64_MAX

struct reply {
    const Vkip__Reply *message;
    const int *fds; /* closed after the handler */
    size_t fd_count;
};

/* The callbacks run with the client's lock held, on whichever thread has read the reply. */
struct request {
    /* Gets each reply that is not an error. What it returns for the last is the outcome. */
    vki_status (*on_reply)(struct request *request, const struct reply *reply);
    /* Optional. The client's last use of the request, which it may free. */
    void (*on_done)(struct request *request);

    TAILQ_ENTRY(request) link;
    uint64_t id;
    uint64_t due_ns; /* when the reply is expected, if it is worth spinning for; else 0 */
    bool done;
    bool progressed; /* ends a wait early; the waiter clears it */
    vki_status status;
    vki_error error;
};

struct tenant;
typedef vki_status tenant_restore(struct tenant *tenant, vki_error *error);

/* Embedded in a model or a host buffer, which is made again after a reconnection. */
struct tenant {
    tenant_restore *restore; /* called without the lock; NULL until it is added */
    TAILQ_ENTRY(tenant) link;
};

struct vki_client {
    atomic_uint references; /* the caller's, and one for each model, buffer and event */
    int socket;
    pid_t owner;
    bool may_spin;
    vki_client_options options; /* without the socket */
    struct sockaddr_un address;

    pthread_mutex_t lock; /* guards all below, and the state of requests */
    pthread_cond_t changed;
    bool reading; /* a thread is using `reader` without the lock */
    struct frame_reader reader;
    struct frame_writer writer;
    uint64_t last_id;
    TAILQ_HEAD(, request) in_flight;
    vki_error lost; /* why the connection ended; its code is VKI_OK until then */
    bool was_greeted, freed;
    vki_buffer *spare; /* for the next vki_read() or vki_write() */

    bool reconnecting; /* only `reconnector` may send, and `tenants` does not change */
    pthread_t reconnector;
    uint64_t inherited_handle; /* those up to here are from earlier connections */
    TAILQ_HEAD(, tenant) tenants;

    int poll_fd, wake_fd;         /* -1 until an event loop asks */
    TAILQ_HEAD(, vki_event) ripe; /* ended, with a callback to call */
};

extern const char vki_system_socket[];

static inline void unlock_client(vki_client **client) {
    pthread_mutex_unlock(&(*client)->lock);
}

/* Holds the client's lock to the end of the scope. */
#define LOCK_CLIENT(client)                                                         \
    __attribute__((cleanup(unlock_client), unused)) vki_client *locked_ = (client); \
    pthread_mutex_lock(&locked_->lock)

vki_client *vki_client_ref(vki_client *client);
void vki_client_unref(vki_client *client);

/* Lock held. Sends the message, with copies of the descriptors. After VKI_OK the request is sure
 * to end; with none, the reply is dropped. Blocks while the socket is full, and with a request
 * while it reconnects. */
vki_status vki_request_send(vki_client *client, struct request *request, Vkip__Request *message,
                            const int *fds, size_t fd_count, vki_error *error);
/* Lock held. Returns when the request is done or has progressed, or at the deadline. */
void vki_request_wait(vki_client *client, struct request *request, uint64_t deadline_ns);
/* Lock held. The outcome of a request that is done. */
vki_status vki_request_outcome(const struct request *request, vki_error *error);
/* Lock held. Takes in what has arrived, unless another thread is about to. */
void vki_connection_poll(vki_client *client);
/* Lock held. Ends the connection and all its requests. */
void vki_connection_lose(vki_client *client, vki_status code, const char *reason);

/* Lock held. Keeps a connection that has ended from waking an event loop. */
void vki_connection_unwatch(vki_client *client);

/* A socket that is connected to the client's address; and the first request on it. These block. */
vki_status vki_dial(const vki_client *client, int *ret, vki_error *error);
vki_status vki_greet(vki_client *client, vki_error *error);

/* Lock held, and dropped while it waits. Fails unless there is a connection, or it has made one. */
vki_status vki_connection_ensure(vki_client *client, bool reconnects, vki_error *error);
/* Lock held. Whether this thread could reconnect now. */
bool vki_connection_may_return(const vki_client *client);
/* Whether a failure may be gone at the next attempt. */
bool vki_may_pass(vki_status status);
/* These take the lock. Removing a tenant that was never added does nothing. */
vki_status vki_tenant_add(vki_client *client, struct tenant *tenant, uint64_t handle,
                          tenant_restore *restore, vki_error *error);
void vki_tenant_remove(vki_client *client, struct tenant *tenant);

/* A request whose reply becomes a report. */
struct call {
    Vkip__Request message;
    const int *fds;
    size_t fd_count;
    uint32_t timeout_ms; /* 0: none. Passing it ends the connection. */
    int *ret_fd;         /* for a reply that brings a descriptor; the caller closes it */
    void (*progress)(uint64_t done, uint64_t total, const char *text, void *context);
    /* Optional, for what a report cannot hold. Called with the lock held. */
    vki_status (*read)(const Vkip__Reply *reply, void *context, vki_error *error);
    void *context;
};

#define CALL(kind, field, value)                                                 \
    (struct call) {                                                              \
        .message = {.base = PROTOBUF_C_MESSAGE_INIT(&vkip__request__descriptor), \
                    .body_case = VKIP__REQUEST__BODY_##kind,                     \
                    .field = (value)},                                           \
    }

#define EMPTY_CALL(kind, field) CALL(kind, field, &(Vkip__Empty)VKIP__EMPTY__INIT)

/* These take the lock, and all but a release block. `ret` may be NULL. */
vki_status vki_call(vki_client *client, struct call *call, vki_report **ret, vki_error *error);
void vki_call_release(vki_client *client, uint64_t handle);
vki_status vki_call_renumber(vki_client *client, uint64_t handle, uint64_t former,
                             vki_error *error);

/* NULL when out of memory. */
vki_report *vki_report_from_message(const ProtobufCMessage *message);
