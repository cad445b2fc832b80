/* The bytes that a client sends, to a real server and engine in this process. Each input has a
 * server of its own, so its handles count from 1 as those of the tests did. A frame that counts
 * descriptors gets them. Whatever was sent, a second client must still be answered. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/log.h"
#include "proto/bounded.h"
#include "proto/frame.h"
#include "proto/vkinfer.pb-c.h"
#include "settings.h"
#include "tests/fuzz/target.h"
#include "tests/support/onnx_builder.h"

enum {
    PATIENCE_MS = 50, /* for a reply, before the next frame goes anyway */
    MEMORY_BYTES = 1 << 16,
    FRAME_FDS = 2, /* that are sent at most, whatever a frame counts */
};

static const char *const small_limits[][2] = {
    {"device_bytes", "256M"}, {"buffer_bytes", "1M"}, {"result_bytes", "1M"}, {"handles", "16"}};

static struct {
    struct settings *settings;
    struct engine *engine;
    struct server_options options;
    struct sockaddr_un address;
    socklen_t address_bytes;
    int model_fd, memory_fd;
} rig;

static int make_model(void) {
    static const float weights[32 * 24] = {1, 2, 3};
    AUTO(onnx_builder) *b = onnx_builder_new(17);

    onnx_input(b, "x", DTYPE_F32, "batch,32");
    onnx_initializer(b, "w", DTYPE_F32, SHAPE(32, 24), weights);
    onnx_node(b, "MatMul", "x,w", "y");
    onnx_node(b, "Relu", "y", "z");
    onnx_output(b, "y", DTYPE_F32, "batch,24");
    onnx_output(b, "z", DTYPE_F32, "batch,24");
    return onnx_builder_fd(b);
}

static void do_nothing(void *context) {
}

/* The kernel picks an unused name for a socket that is bound to none. */
static int listen_anywhere(void) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr *address = (struct sockaddr *)&rig.address;

    rig.address.sun_family = AF_UNIX;
    rig.address_bytes = sizeof rig.address;
    REQUIRE(bind(fd, address, sizeof(sa_family_t)) == 0 && listen(fd, 2) == 0);
    REQUIRE(getsockname(fd, address, &rig.address_bytes) == 0);
    return fd;
}

static void tear_down(void) {
    engine_free(rig.engine);
    settings_free(rig.settings);
}

static void set_up(void) {
    struct error err;

    log_open(LOG_ERR);
    REQUIRE(settings_new(&rig.settings, &err) == 0);
    for (size_t i = 0; i < COUNT_OF(small_limits); i++)
        REQUIRE(settings_set(rig.settings, "limits", small_limits[i][0], small_limits[i][1],
                             &err) == 0);
    REQUIRE(engine_new(&rig.settings->engine, &rig.engine, &err) == 0);
    REQUIRE(atexit(tear_down) == 0);
    rig.options = (struct server_options){
        .limits = &rig.settings->limits,
        .listen_fd = listen_anywhere(),
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .ready = do_nothing,
        .stopping = do_nothing,
    };
    rig.model_fd = make_model();
    rig.memory_fd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    REQUIRE(ftruncate(rig.memory_fd, MEMORY_BYTES) == 0);
    REQUIRE(fcntl(rig.memory_fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
}

static void *serve(void *context) {
    struct error err;

    REQUIRE(server_run(rig.engine, &rig.options, &err) == 0);
    return NULL;
}

static int connect_to_server(void) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    REQUIRE(connect(fd, (struct sockaddr *)&rig.address, rig.address_bytes) == 0);
    return fd;
}

static bool wants_a_model(const Vkip__Request *request) {
    const ProtobufCFieldDescriptor *body =
        protobuf_c_message_descriptor_get_field(&vkip__request__descriptor, request->body_case);

    return body &&
           (strstr(body->name, "load") || strstr(body->name, "check") || strstr(body->name, "add"));
}

/* Returns how many. Requests with large ids get the wrong kind of file. */
static size_t choose_fds(const uint8_t *message, size_t bytes, int fds[FRAME_FDS]) {
    __attribute__((cleanup(bounded_release))) struct bounded_allocator memory;

    bounded_init(&memory, MIB, 64 * KIB, NULL, 0);
    const Vkip__Request *request = vkip__request__unpack(&memory.allocator, bytes, message);
    if (!request)
        return 0;
    fds[0] = wants_a_model(request) == (request->id < 100) ? rig.model_fd : rig.memory_fd;
    fds[1] = rig.memory_fd;
    return MIN(request->fd_count, FRAME_FDS);
}

static bool send_with_fds(int socket, const uint8_t *data, size_t bytes, const int *fds,
                          size_t count) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(FRAME_FDS * sizeof(int))];
    } control = {.header = {CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr header = {
        .msg_iov = &(struct iovec){(void *)data, bytes},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0,
    };

    memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
    return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)bytes;
}

/* Whether the connection is still open. Descriptors that come with replies are dropped. */
static bool skip_replies(int socket) {
    char replies[1 << 16];

    return poll(&(struct pollfd){socket, POLLIN}, 1, PATIENCE_MS) <= 0 ||
           read(socket, replies, sizeof replies) > 0;
}

static void send_frames(const uint8_t *data, size_t size) {
    AUTO_CLOSE int socket = connect_to_server();
    int fds[FRAME_FDS] = {0};
    uint32_t length;

    while (size >= sizeof length) {
        memcpy(&length, data, sizeof length);
        size_t bytes = sizeof length + (size_t)le32toh(length);
        if (bytes > size)
            break;
        size_t count = choose_fds(data + sizeof length, bytes - sizeof length, fds);
        if (!send_with_fds(socket, data, bytes, fds, count) || !skip_replies(socket))
            return;
        data += bytes;
        size -= bytes;
    }
    send_with_fds(socket, data, size, fds, 0);
}

static void require_an_answer(void) {
    __attribute__((cleanup(frame_writer_reset))) struct frame_writer writer = {0};
    AUTO_CLOSE int socket = connect_to_server();
    Vkip__Request request = VKIP__REQUEST__INIT;
    Vkip__Hello hello = VKIP__HELLO__INIT;
    char first_byte;

    hello.version = PROTOCOL_VERSION;
    request.id = 1;
    request.body_case = VKIP__REQUEST__BODY_HELLO;
    request.hello = &hello;
    REQUIRE(frame_writer_push(&writer, &request.base, FRAME_REQUEST_MAX, NULL, 0) == 0);
    REQUIRE(frame_writer_flush(&writer, socket, 0) == 0);
    /* libFuzzer's timer interrupts calls. */
    REQUIRE(TEMP_FAILURE_RETRY(read(socket, &first_byte, 1)) == 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pthread_t server;
    eventfd_t stops;

    if (!rig.engine)
        set_up();
    REQUIRE(pthread_create(&server, NULL, serve, NULL) == 0);
    send_frames(data, size);
    require_an_answer();
    REQUIRE(eventfd_write(rig.options.stop_fd, 1) == 0 && pthread_join(server, NULL) == 0);
    REQUIRE(eventfd_read(rig.options.stop_fd, &stops) == 0);
    return 0;
}
