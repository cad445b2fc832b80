/* Bad requests get an error that names the cause, and the daemon serves the next job. */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/socket/dense.h"

TestSuite(refusals, .fini = daemon_clean_up);

static const float zeros[4 * DENSE_IN];

static void expect_refusal(struct peer *peer, Vkip__Request *request, const char *text) {
    expect_error(peer_try(peer, request, -1), ERROR_INVALID_ARGUMENT, text);
}

static void expect_bad_input(struct peer *peer, uint64_t model, Vkip__Tensor *input,
                             const char *text) {
    expect_refusal(peer, run_request(peer, model, INPUTS(input), NULL), text);
}

Test(refusals, wrong_inputs) {
    daemon_start(NULL);
    AUTO(peer) *peer = peer_connect();
    uint64_t model = dense_load(peer, 1);
    Vkip__Tensor *x = inline_tensor(peer, "x", DTYPE_F32, DENSE_X(1), zeros);

    expect_bad_input(peer, model, inline_tensor(peer, "x", DTYPE_F32, SHAPE(2, 31), zeros),
                     "input 'x': expected shape [batch,32], found [2,31]");
    expect_bad_input(peer, model, inline_tensor(peer, NULL, DTYPE_F32, SHAPE(32), zeros),
                     "input 'x': expected shape [batch,32], found [32]");
    expect_bad_input(peer, model, inline_tensor(peer, "x", DTYPE_I32, DENSE_X(1), zeros),
                     "input 'x': expected type float32, found int32");
    expect_bad_input(peer, model, inline_tensor(peer, "image", DTYPE_F32, DENSE_X(1), zeros),
                     "no input 'image'; it has 'x'");
    expect_bad_input(peer, model, shaped_tensor(peer, "x", DTYPE_F32, DENSE_X(1)),
                     "expected 128 bytes for float32 [1,32], found 0");
    expect_bad_input(peer, model, shaped_tensor(peer, "x", DTYPE_F32, DENSE_X(-1)), "negative");
    expect_bad_input(peer, model, NULL, "input 'x': it is missing");
    expect_refusal(peer, run_request(peer, model, INPUTS(x, x), NULL), "given twice");
    expect_refusal(peer,
                   run_request(peer, model, INPUTS(x), OUTPUTS(wanted_output(peer, "q", 0, 0))),
                   "no output 'q'; it has 'y', 'z'");

    Vkip__Tensor *huge = shaped_tensor(peer, "x", DTYPE_F32, DENSE_X(INT64_MAX));
    expect_error(peer_try(peer, run_request(peer, model, INPUTS(huge), NULL), -1), ERROR_LIMIT,
                 "elements");
    dense_check(peer, model, (struct dense){1, 2, 3});
    daemon_stop();
}

Test(refusals, wrong_buffers_and_handles) {
    daemon_start("[limits]\nbuffer_bytes = 16K\n");
    AUTO(peer) *peer = peer_connect();
    AUTO(peer) *stranger = peer_connect();
    AUTO_CLOSE int unsealed = memfd_with(zeros, sizeof zeros);
    AUTO_CLOSE int sealed = sealed_memfd(8192);
    uint64_t model = dense_load(peer, 1);
    uint64_t buffer = peer_share(peer, 4096).handle;
    Vkip__Tensor *x = buffer_tensor(peer, DENSE_X(1), buffer, 0);

    expect_error(peer_try_register(peer, unsealed, 256), ERROR_INVALID_ARGUMENT, "F_SEAL_SHRINK");
    expect_error(peer_try_register(peer, sealed, 8193), ERROR_INVALID_ARGUMENT, "holds 8192 bytes");
    expect_error(peer_try_register(peer, -1, 8192), ERROR_INVALID_ARGUMENT, "descriptors");
    expect_success(peer_try_register(peer, sealed, 8192));
    expect_error(peer_try_register(peer, sealed, 8192), ERROR_LIMIT, "buffer_bytes");

    expect_bad_input(peer, model, buffer_tensor(peer, DENSE_X(1), buffer, 4000), "do not fit");
    expect_bad_input(peer, model, buffer_tensor(peer, DENSE_X(1), buffer, UINT64_MAX),
                     "do not fit");
    expect_refusal(
        peer, run_request(peer, model, INPUTS(x), OUTPUTS(wanted_output(peer, "y", buffer, 64))),
        "output 'y' overlaps input 'x'");
    expect_refusal(
        peer, run_request(peer, model, INPUTS(x), OUTPUTS(wanted_output(peer, "y", buffer, 4097))),
        "outside a buffer");

    expect_error(peer_try(stranger, run_request(peer, model, INPUTS(x), NULL), -1), ERROR_NOT_FOUND,
                 "no model");
    expect_error(
        peer_try(stranger, run_request(peer, dense_load(stranger, 1), INPUTS(x), NULL), -1),
        ERROR_NOT_FOUND, "no buffer");
    expect_error(peer_try(peer, run_request(peer, buffer, INPUTS(x), NULL), -1), ERROR_NOT_FOUND,
                 "no model");
    peer_release(peer, buffer);
    expect_error(peer_try(peer, release_request(peer, buffer), -1), ERROR_NOT_FOUND, "no handle");
    expect_success(peer_try_register(peer, sealed, 8192));
    dense_check(peer, model, (struct dense){1, 2, 3});
    daemon_stop();
}

Test(refusals, wrong_models) {
    daemon_start(NULL);
    AUTO(peer) *peer = peer_connect();
    AUTO(onnx_builder) *whole = dense_model(1);
    size_t size;
    const void *bytes = onnx_builder_bytes(whole, &size);
    AUTO_CLOSE int truncated = memfd_with(bytes, size / 2);
    AUTO_CLOSE int folder = open(temporary("."), O_RDONLY | O_CLOEXEC);
    dense_save(temporary("m.onnx"), 1);
    AUTO_CLOSE int write_only = open(temporary("m.onnx"), O_WRONLY | O_CLOEXEC);

    expect_error(peer_try_load(peer, truncated), ERROR_INVALID_MODEL, "truncated");
    expect_error(peer_try_load(peer, folder), ERROR_INVALID_ARGUMENT, "not a regular file");
    /* Not even once the model is loaded, and could be known by its file alone. */
    peer_load_path(peer, temporary("m.onnx"));
    expect_error(peer_try_load(peer, write_only), ERROR_INVALID_ARGUMENT, "not open for reading");

    AUTO(onnx_builder) *b = onnx_builder_new(17);
    onnx_input(b, "x", DTYPE_F32, "1");
    onnx_node(b, "Frobnicate", "x", "t");
    onnx_node(b, "Twiddle", "t", "y");
    onnx_output(b, "y", DTYPE_F32, "1");
    uint64_t model = peer_load(peer, b);
    Vkip__Tensor *x = inline_tensor(peer, "x", DTYPE_F32, SHAPE(1), zeros);
    expect_error(peer_try(peer, run_request(peer, model, INPUTS(x), NULL), -1), ERROR_UNSUPPORTED,
                 "Frobnicate");
    const Vkip__CheckResult *check =
        peer_call(peer, REQUEST(CHECK, check, MESSAGE(Check, check, .model = model)), -1)->check;
    cr_assert_eq(check->n_unsupported, 2);
    cr_assert(strstr(check->unsupported[0], "Frobnicate") &&
              strstr(check->unsupported[1], "Twiddle"));

    expect_daemon_to_serve();
    daemon_stop();
}

static void expect_broken_off(struct peer *peer, const char *text) {
    const Vkip__Reply *reply = peer_receive(peer);

    expect_error(reply, ERROR_PROTOCOL, text);
    cr_assert_eq(reply->id, 0);
    cr_assert_null(peer_receive(peer));
    peer_free(peer);
}

static struct peer *send_bytes(const void *bytes, size_t size) {
    struct peer *peer = peer_connect();

    cr_assert_eq(send(peer->fd, bytes, size, 0), (ssize_t)size);
    return peer;
}

Test(refusals, broken_frames) {
    daemon_start(NULL);
    AUTO(peer) *half = send_bytes("\x40\0\0\0\x08", 5);
    AUTO_CLOSE int fd = sealed_memfd(1);

    expect_broken_off(send_bytes("\x04\0\0\0\xff\xff\xff\xff", 8), "not a valid request");
    expect_broken_off(send_bytes("\0\0\0\0", 4), "not a valid request");
    expect_broken_off(send_bytes("GET / HTTP/1.1\r\n\r\n", 18), "past the limit");

    struct peer *peer = peer_connect_silently();
    peer_queue(peer, REQUEST(STATUS, status, EMPTY), NULL, 0);
    expect_broken_off(peer, "must be a hello");

    peer = peer_connect();
    peer_queue(peer, MESSAGE(Request, request, .has_fd_count = true, .fd_count = 2), &fd, 1);
    expect_broken_off(peer, "counts 2 descriptors; 1 came");

    /* A kind of request from the future does not end the connection; a stray descriptor does. */
    peer = send_bytes("\x05\0\0\0\x08\x07\xc2\x3e\x00", 9);
    expect_error(peer_receive(peer), ERROR_UNSUPPORTED, "kind of request");
    expect_error(peer_try(peer, REQUEST(STATUS, status, EMPTY), fd), ERROR_INVALID_ARGUMENT,
                 "takes no descriptor");
    expect_error(peer_try(peer, MESSAGE(Request, request, .has_fd_count = true), fd),
                 ERROR_UNSUPPORTED, "kind of request");
    expect_broken_off(peer, "no request counts");

    expect_daemon_to_serve();
    daemon_stop();
}

Test(refusals, a_client_that_never_reads_stalls_only_itself) {
    enum {
        JOBS = 200
    };
    struct dense run = {1, 2, 200};

    daemon_start("[limits]\nrequests = 8\n");
    AUTO(peer) *deaf = peer_connect();
    AUTO(peer) *observer = peer_connect();
    Vkip__Request *request = dense_request(deaf, dense_load(deaf, 1), run);
    for (int i = 0; i < JOBS; i++)
        peer_queue(deaf, request, NULL, 0);

    /* Send until the daemon takes no more, though it has nothing to do. */
    for (uint64_t sent = UINT64_MAX; sent != deaf->writer.sent;) {
        sent = deaf->writer.sent;
        peer_await_counter(observer, "jobs", "active", 0);
        wait_a_little("the daemon to stop reading");
        cr_assert_eq(frame_writer_flush(&deaf->writer, deaf->fd, MSG_DONTWAIT), -EAGAIN);
    }
    cr_assert_lt(peer_counter(observer, "jobs", "completed"), JOBS / 2);
    expect_daemon_to_serve();
    peer_free(TAKE(deaf));
    peer_await_counter(observer, "clients", "connected", 1);
    daemon_stop();
}

Test(refusals, too_many_connections_and_handles) {
    daemon_start("[limits]\nconnections = 1\nhandles = 2\n");
    AUTO(peer) *peer = peer_connect();
    AUTO(peer) *late = peer_connect_silently();
    AUTO_CLOSE int fd = sealed_memfd(4096);

    expect_error(peer_receive(late), ERROR_BUSY, "limit of 1 connections");
    uint64_t model = dense_load(peer, 1);
    expect_success(peer_try_register(peer, fd, 4096));
    expect_error(peer_try_register(peer, fd, 4096), ERROR_LIMIT, "at most 2 models and buffers");
    dense_check(peer, model, (struct dense){1, 2, 3});
    daemon_stop();
}

enum {
    BUSY_PEERS = 4,
    CALLS_EACH = 4, /* together, all that a user may have at work */
};

/* They stay at work until the result, a lock on the store, is closed. */
static int occupy_the_users_turns(struct peer *peers[BUSY_PEERS]) {
    Vkip__StoreAdd *add = MESSAGE(StoreAdd, store_add, .name = "dense");

    peers[0] = peer_connect();
    cr_assert_eq(mkdir(temporary("state/models"), 0700), 0);
    int store = open(temporary("state/models"), O_DIRECTORY | O_CLOEXEC);
    cr_assert_eq(flock(store, LOCK_EX), 0);
    for (int i = 0; i < BUSY_PEERS; i++) {
        peers[i] = peers[i] ?: peer_connect();
        add->model = dense_load(peers[i], 1);
        for (int call = 0; call < CALLS_EACH; call++)
            peer_queue(peers[i], REQUEST(STORE_ADD, store_add, add), NULL, 0);
        peer_flush(peers[i]);
    }
    return store;
}

Test(refusals, calls_that_wait_their_turn_count_and_go_with_their_connection) {
    struct peer *busy[BUSY_PEERS] = {0};
    int many[32];
    int ends[2];

    daemon_start("[access]\nlimit_owner = yes\nuser_descriptors = 16\n");
    int store = occupy_the_users_turns(busy);
    AUTO(peer) *leaver = peer_connect();
    cr_assert_eq(pipe2(ends, O_CLOEXEC | O_NONBLOCK), 0);
    for (size_t i = 0; i < COUNT_OF(many); i++)
        many[i] = ends[1];

    peer_queue(leaver, REQUEST(CACHE_IMPORT, cache_import, EMPTY), many, 1);
    peer_queue(leaver, REQUEST(CACHE_IMPORT, cache_import, EMPTY), many, COUNT_OF(many));
    expect_error(peer_receive(leaver), ERROR_LIMIT, "user_descriptors");
    close(ends[1]);
    peer_free(TAKE(leaver));
    while (read(ends[0], &(char){0}, 1) != 0)
        wait_a_little("the daemon to close the pipe");

    close(ends[0]);
    close(store);
    for (int i = 0; i < BUSY_PEERS; i++) {
        for (int call = 0; call < CALLS_EACH; call++)
            expect_success(peer_receive(busy[i]));
        peer_free(busy[i]);
    }
    daemon_stop();
}
