#include "tests/socket/peer.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/support/seeds.h"

enum {
    PATIENCE_S = 120
};

static void *allocate(struct peer *peer, size_t bytes) {
    void *block = peer->memory.allocator.alloc(&peer->memory, bytes);

    if (!block)
        cr_assert_fail("out of memory");
    return block;
}

static void *keep(struct peer *peer, const void *data, size_t bytes) {
    void *copy = allocate(peer, bytes);

    return data ? memcpy(copy, data, bytes) : copy;
}

#define KEPT(peer, Type, ...) \
    ((Vkip__##Type *)keep(peer, MESSAGE(Type, __VA_ARGS__), sizeof(Vkip__##Type)))

struct peer *peer_connect_silently(void) {
    struct peer *peer = calloc(1, sizeof *peer);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval patience = {.tv_sec = PATIENCE_S};

    cr_assert_not_null(peer);
    peer->reply_fd = -1;
    peer->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bounded_init(&peer->memory, GIB, SIZE_MAX, NULL, 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", temporary("socket"));
    while (connect(peer->fd, (struct sockaddr *)&address, sizeof address) < 0)
        wait_a_little("the daemon's socket");
    setsockopt(peer->fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(peer->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    return peer;
}

struct peer *peer_connect(void) {
    struct peer *peer = peer_connect_silently();

    peer_call(peer, REQUEST(HELLO, hello, MESSAGE(Hello, hello, .version = PROTOCOL_VERSION)), -1);
    return peer;
}

void peer_free(struct peer *peer) {
    if (!peer)
        return;
    close(peer->fd);
    close_cleanup(&peer->reply_fd);
    save_seed("requests", peer->transcript.bytes, frame_writer_pending(&peer->transcript));
    frame_writer_reset(&peer->transcript);
    frame_reader_reset(&peer->reader);
    frame_writer_reset(&peer->writer);
    bounded_release(&peer->memory);
    free(peer);
}

static void keep_as_seed(struct peer *peer, const Vkip__Request *request, const int *fds) {
    char text[SEED_BYTES_MAX + 1];

    if (frame_writer_pending(&peer->transcript) < SEED_BYTES_MAX / 4)
        frame_writer_push(&peer->transcript, &request->base, SEED_BYTES_MAX / 2, NULL, 0);
    if (request->body_case == VKIP__REQUEST__BODY_CACHE_IMPORT && request->fd_count > 0)
        save_seed("cache", text, (size_t)pread(fds[0], text, sizeof text, 0));
}

uint64_t peer_queue(struct peer *peer, Vkip__Request *request, const int *fds, size_t fd_count) {
    int copies[FRAME_FDS_MAX];

    for (size_t i = 0; i < fd_count; i++)
        copies[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
    request->id = ++peer->last_id;
    if (!request->has_fd_count)
        request->fd_count = (uint32_t)fd_count;
    request->has_fd_count = true;
    if (frame_writer_push(&peer->writer, &request->base, FRAME_REPLY_MAX, copies, fd_count) < 0)
        cr_assert_fail("cannot queue a request");
    if (seeds_are_wanted())
        keep_as_seed(peer, request, fds);
    return request->id;
}

void peer_flush(struct peer *peer) {
    int result = frame_writer_flush(&peer->writer, peer->fd, 0);

    if (result < 0 && result != -EPIPE)
        cr_assert_fail("cannot send: %s\n%s", strerror(-result), daemon_log());
}

const Vkip__Reply *peer_receive(struct peer *peer) {
    const uint8_t *message;
    size_t bytes;

    peer_flush(peer);
    while (frame_reader_next(&peer->reader, FRAME_REPLY_MAX, &message, &bytes) != 1) {
        ssize_t got = frame_reader_fill(&peer->reader, peer->fd, 0);
        if (got == 0 || got == -ECONNRESET)
            return NULL;
        if (got < 0)
            cr_assert_fail("no reply: %s\n%s", strerror((int)-got), daemon_log());
    }

    const Vkip__Reply *reply = vkip__reply__unpack(&peer->memory.allocator, bytes, message);
    if (!reply)
        cr_assert_fail("a reply cannot be unpacked");
    if (reply && reply->fd_count > 0) {
        close_cleanup(&peer->reply_fd);
        cr_assert_eq(reply->fd_count, 1);
        cr_assert_eq(frame_reader_take_fds(&peer->reader, 1, &peer->reply_fd), 0);
    }
    return reply;
}

const Vkip__Reply *peer_try(struct peer *peer, Vkip__Request *request, int fd) {
    peer_queue(peer, request, &fd, fd >= 0);
    return peer_receive(peer);
}

const Vkip__Reply *peer_call(struct peer *peer, Vkip__Request *request, int fd) {
    const Vkip__Reply *reply = peer_try(peer, request, fd);

    expect_success(reply);
    cr_assert_eq(reply->id, request->id);
    return reply;
}

void expect_success(const Vkip__Reply *reply) {
    if (!reply)
        cr_assert_fail("the daemon closed the connection\n%s", daemon_log());
    else if (reply->body_case == VKIP__REPLY__BODY_ERROR)
        cr_assert_fail("refused: %s", reply->error->text);
}

void expect_error(const Vkip__Reply *reply, enum error_code code, const char *text) {
    cr_assert_not_null(reply, "expected '%s', found a closed connection\n%s", text, daemon_log());
    cr_assert_eq(reply->body_case, VKIP__REPLY__BODY_ERROR, "expected '%s', found success", text);
    cr_assert(reply->error->code == code && strstr(reply->error->text, text),
              "expected %d '%s', found %u '%s'", code, text, reply->error->code,
              reply->error->text);
}

const Vkip__Reply *peer_try_load(struct peer *peer, int fd) {
    cr_assert_geq(fd, 0);
    return peer_try(peer, REQUEST(LOAD, load, MESSAGE(Load, load)), fd);
}

static uint64_t load_and_close(struct peer *peer, int fd) {
    const Vkip__Reply *reply = peer_try_load(peer, fd);

    close(fd);
    expect_success(reply);
    cr_assert_not_null(reply->load->signature);
    return reply->load->model;
}

uint64_t peer_load_path(struct peer *peer, const char *path) {
    return load_and_close(peer, open(path, O_RDONLY | O_CLOEXEC));
}

uint64_t peer_load(struct peer *peer, struct onnx_builder *model) {
    return load_and_close(peer, onnx_builder_fd(model));
}

Vkip__Request *release_request(struct peer *peer, uint64_t handle) {
    return KEPT(peer, Request, request, .body_case = VKIP__REQUEST__BODY_RELEASE,
                .release = KEPT(peer, Release, release, .handle = handle));
}

void peer_release(struct peer *peer, uint64_t handle) {
    peer_call(peer, release_request(peer, handle), -1);
}

void peer_collect(struct peer *peer) {
    peer_call(peer, REQUEST(GC, gc, MESSAGE(Gc, gc, .has_level = true, .level = 100)), -1);
}

uint64_t peer_counter(struct peer *peer, const char *group, const char *name) {
    const Vkip__Status *status = peer_call(peer, REQUEST(STATUS, status, EMPTY), -1)->status;

    for (size_t i = 0; i < status->n_counters; i++)
        if (strcmp(status->counters[i]->group, group) == 0 &&
            strcmp(status->counters[i]->name, name) == 0)
            return status->counters[i]->value;
    cr_assert_fail("there is no counter %s.%s", group, name);
    return 0;
}

void peer_await_counter(struct peer *peer, const char *group, const char *name, uint64_t value) {
    while (peer_counter(peer, group, name) != value)
        wait_a_little(name);
}

int sealed_memfd(size_t bytes) {
    int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    cr_assert_geq(fd, 0);
    cr_assert_eq(ftruncate(fd, (off_t)bytes), 0);
    cr_assert_eq(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    return fd;
}

const Vkip__Reply *peer_try_register(struct peer *peer, int fd, uint64_t bytes) {
    Vkip__RegisterBuffer *body = MESSAGE(RegisterBuffer, register_buffer, .bytes = bytes);

    return peer_try(peer, REQUEST(REGISTER_BUFFER, register_buffer, body), fd);
}

struct shared peer_share(struct peer *peer, size_t bytes) {
    AUTO_CLOSE int fd = sealed_memfd(bytes);
    uint8_t *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    cr_assert_neq(data, MAP_FAILED);
    memset(data, 0xff, bytes);
    const Vkip__Reply *reply = peer_try_register(peer, fd, bytes);
    expect_success(reply);
    return (struct shared){reply->register_buffer->handle, data};
}

Vkip__Tensor *shaped_tensor(struct peer *peer, const char *name, enum dtype dtype,
                            struct shape shape) {
    return KEPT(peer, Tensor, tensor, .name = (char *)name, .has_dtype = true, .dtype = dtype,
                .n_shape = (size_t)shape.rank, .shape = keep(peer, shape.dims, sizeof shape.dims));
}

Vkip__Tensor *inline_tensor(struct peer *peer, const char *name, enum dtype dtype,
                            struct shape shape, const void *data) {
    Vkip__Tensor *tensor = shaped_tensor(peer, name, dtype, shape);
    size_t bytes = (size_t)shape_count(&shape) * dtype_size(dtype);

    tensor->has_data = true;
    tensor->data = (ProtobufCBinaryData){bytes, keep(peer, data, bytes)};
    return tensor;
}

Vkip__Tensor *buffer_tensor(struct peer *peer, struct shape shape, uint64_t buffer,
                            uint64_t offset) {
    Vkip__Tensor *tensor = shaped_tensor(peer, NULL, DTYPE_F32, shape);

    tensor->has_buffer = true;
    tensor->buffer = buffer;
    tensor->has_offset = true;
    tensor->offset = offset;
    return tensor;
}

Vkip__Output *wanted_output(struct peer *peer, const char *name, uint64_t buffer, uint64_t offset) {
    return KEPT(peer, Output, output, .name = (char *)name, .has_buffer = buffer != 0,
                .buffer = buffer, .has_offset = true, .offset = offset);
}

Vkip__Request *run_request(struct peer *peer, uint64_t model, Vkip__Tensor *const *inputs,
                           Vkip__Output *const *outputs) {
    Vkip__Run *run = KEPT(peer, Run, run, .model = model);

    while (inputs && inputs[run->n_inputs])
        run->n_inputs++;
    while (outputs && outputs[run->n_outputs])
        run->n_outputs++;
    run->inputs = keep(peer, inputs, run->n_inputs * sizeof(void *));
    run->outputs = keep(peer, outputs, run->n_outputs * sizeof(void *));
    return KEPT(peer, Request, request, .body_case = VKIP__REQUEST__BODY_RUN, .run = run);
}

Vkip__Shapes *shapes_of(struct peer *peer, uint64_t model, Vkip__Tensor *input) {
    return KEPT(peer, Shapes, shapes, .model = model, .n_inputs = input != NULL,
                .inputs = keep(peer, &input, sizeof(void *)));
}

const void *output_elements(struct peer *peer, const Vkip__Reply *reply, size_t index,
                            enum dtype dtype, struct shape shape) {
    size_t bytes = (size_t)shape_count(&shape) * dtype_size(dtype);
    struct shape found = {0};

    expect_success(reply);
    cr_assert_lt(index, reply->run->n_outputs);
    const Vkip__Tensor *tensor = reply->run->outputs[index];
    for (size_t axis = 0; axis < tensor->n_shape; axis++)
        found.dims[found.rank++] = tensor->shape[axis];
    cr_assert(tensor->dtype == dtype && shape_equal(&found, &shape), "expected %s %s, found %s %s",
              dtype_name(dtype), SHAPE_TEXT(&shape), dtype_name(tensor->dtype), SHAPE_TEXT(&found));

    if (!tensor->has_fd_index) {
        cr_assert(tensor->has_data && tensor->data.len == bytes);
        return tensor->data.data;
    }
    void *elements = allocate(peer, bytes);
    cr_assert_eq(pread(peer->reply_fd, elements, bytes, (off_t)tensor->offset), (ssize_t)bytes);
    return elements;
}
