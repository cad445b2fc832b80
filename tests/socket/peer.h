/* A client that speaks the protocol directly, so that it can also say what no library would. */
#pragma once

#include "base/shape.h"
#include "proto/bounded.h"
#include "proto/frame.h"
#include "proto/vkinfer.pb-c.h"
#include "tests/socket/daemon.h"
#include "tests/support/onnx_builder.h"

struct peer {
    int fd;
    uint64_t last_id;
    struct frame_reader reader;
    struct frame_writer writer;
    struct bounded_allocator memory; /* replies stay valid as long as the peer */
    struct frame_writer transcript;  /* of all its requests, when they are wanted as a seed */
    int reply_fd;                    /* of the last reply that had one */
};

/* These wait for the daemon's socket. The second also says hello. */
struct peer *peer_connect_silently(void);
struct peer *peer_connect(void);
void peer_free(struct peer *peer);
DEFINE_AUTO(peer)

/* MESSAGE(Gc, gc, .level = 1) is a pointer to an initialised message, valid in its block. */
#define MESSAGE(Type, type, ...) \
    (&(Vkip__##Type){.base = PROTOBUF_C_MESSAGE_INIT(&vkip__##type##__descriptor), __VA_ARGS__})
#define REQUEST(CASE, field, body) \
    MESSAGE(Request, request, .body_case = VKIP__REQUEST__BODY_##CASE, .field = (body))
#define EMPTY MESSAGE(Empty, empty)

/* Queues a request with copies of `fds`, and returns its id. Receiving sends what is queued. */
uint64_t peer_queue(struct peer *peer, Vkip__Request *request, const int *fds, size_t fd_count);
void peer_flush(struct peer *peer);
/* NULL when the daemon has closed the connection. */
const Vkip__Reply *peer_receive(struct peer *peer);
/* One request with at most one descriptor, and its reply. The second must succeed. */
const Vkip__Reply *peer_try(struct peer *peer, Vkip__Request *request, int fd);
const Vkip__Reply *peer_call(struct peer *peer, Vkip__Request *request, int fd);

void expect_success(const Vkip__Reply *reply);
/* `text` must be part of the error's. */
void expect_error(const Vkip__Reply *reply, enum error_code code, const char *text);

const Vkip__Reply *peer_try_load(struct peer *peer, int fd);
uint64_t peer_load_path(struct peer *peer, const char *path);
uint64_t peer_load(struct peer *peer, struct onnx_builder *model);
Vkip__Request *release_request(struct peer *peer, uint64_t handle);
void peer_release(struct peer *peer, uint64_t handle);
void peer_collect(struct peer *peer);

uint64_t peer_counter(struct peer *peer, const char *group, const char *name);
void peer_await_counter(struct peer *peer, const char *group, const char *name, uint64_t value);

/* A registered memfd, full of NaNs. It stays mapped until the test ends. */
struct shared {
    uint64_t handle;
    uint8_t *data;
};
int sealed_memfd(size_t bytes);
const Vkip__Reply *peer_try_register(struct peer *peer, int fd, uint64_t bytes);
struct shared peer_share(struct peer *peer, size_t bytes);

/* These are allocated in the peer's memory. `name` may be NULL. */
Vkip__Tensor *shaped_tensor(struct peer *peer, const char *name, enum dtype dtype,
                            struct shape shape);
Vkip__Tensor *inline_tensor(struct peer *peer, const char *name, enum dtype dtype,
                            struct shape shape, const void *data);
Vkip__Tensor *buffer_tensor(struct peer *peer, struct shape shape, uint64_t buffer,
                            uint64_t offset);
/* `buffer` may be 0. */
Vkip__Output *wanted_output(struct peer *peer, const char *name, uint64_t buffer, uint64_t offset);

/* The lists end with NULL, and `outputs` may be NULL. */
Vkip__Request *run_request(struct peer *peer, uint64_t model, Vkip__Tensor *const *inputs,
                           Vkip__Output *const *outputs);
#define INPUTS(...) ((Vkip__Tensor *[]){__VA_ARGS__, NULL})
#define OUTPUTS(...) ((Vkip__Output *[]){__VA_ARGS__, NULL})
Vkip__Shapes *shapes_of(struct peer *peer, uint64_t model, Vkip__Tensor *input);

/* The elements of an output that came in the last reply, inline or in its memfd. */
const void *output_elements(struct peer *peer, const Vkip__Reply *reply, size_t index,
                            enum dtype dtype, struct shape shape);
