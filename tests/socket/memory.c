/* Requests about memory that the library would never send. */
#include <criterion/criterion.h>

#include "tests/socket/dense.h"

TestSuite(memory, .fini = daemon_clean_up);

enum {
    ROOM = 65536
};

#define REGION(handle, start, length)                                                   \
    MESSAGE(Region, region, .has_buffer = true, .buffer = (handle), .has_offset = true, \
            .offset = (start), .has_bytes = true, .bytes = (length))
#define FILL(where, text, ...)                     \
    REQUEST(FILL, fill,                            \
            MESSAGE(Fill, fill, .target = (where), \
                    .pattern = {sizeof text - 1, (uint8_t *)(text)}, __VA_ARGS__))
#define COPY(to, from) REQUEST(COPY, copy, MESSAGE(Copy, copy, .target = (to), .source = (from)))
#define LOCK(handle) \
    REQUEST(LOCK, lock, MESSAGE(Lock, lock, .buffer = (handle), .has_read = true, .read = true))
#define RENUMBER(from, to) \
    REQUEST(RENUMBER, renumber, MESSAGE(Renumber, renumber, .handle = (from), .former = (to)))

static uint64_t device_buffer(struct peer *peer) {
    Vkip__RegisterBuffer *body = MESSAGE(RegisterBuffer, register_buffer, .bytes = ROOM,
                                         .has_kind = true, .kind = VKIP__BUFFER_KIND__DEVICE);

    return peer_call(peer, REQUEST(REGISTER_BUFFER, register_buffer, body), -1)
        ->register_buffer->handle;
}

static void expect_start(struct peer *peer, uint64_t buffer, const char *text) {
    const Vkip__Reply *reply = peer_call(peer, COPY(NULL, REGION(buffer, 0, strlen(text))), -1);

    cr_assert_arr_eq(reply->copy->data.data, text, strlen(text));
}

static void expect_invalid(struct peer *peer, Vkip__Request *request, const char *text) {
    expect_error(peer_try(peer, request, -1), ERROR_INVALID_ARGUMENT, text);
}

static void try_wrong_regions(struct peer *peer, uint64_t buffer) {
    Vkip__Plane *plane = MESSAGE(Plane, plane, .offset = 0, .pitch = ROOM);
    Vkip__Image *image = MESSAGE(Image, image, .buffer = buffer, .format = VKIP__IMAGE_FORMAT__R8,
                                 .width = 2, .height = 2, .n_planes = 1, .planes = &plane);

    expect_invalid(peer, FILL(REGION(buffer, ROOM, 1), "x"), "do not fit");
    expect_invalid(peer, FILL(REGION(buffer, UINT64_MAX, 2), "x"), "do not fit");
    expect_invalid(peer, FILL(REGION(buffer, 2, UINT64_MAX), "x"), "do not fit");
    expect_invalid(peer, FILL(MESSAGE(Region, region, .image = image), "x"), "do not fit");
    expect_invalid(peer, FILL(MESSAGE(Region, region), "x"), "a region is");
    expect_invalid(peer, FILL(REGION(buffer, 0, 4), ""), "a pattern has");
    expect_invalid(peer, COPY(REGION(buffer, 0, 4), REGION(buffer, 8, 5)), "cannot copy 5 bytes");
    expect_invalid(peer, COPY(REGION(buffer, 0, 4), NULL), "a copy has");
    expect_error(peer_try(peer, COPY(NULL, REGION(buffer, 0, ROOM)), -1), ERROR_LIMIT, "a reply");
}

static void try_foreign_handle(struct peer *peer, uint64_t foreign) {
    Vkip__Request *requests[] = {
        FILL(REGION(foreign, 0, 4), "x"),
        COPY(NULL, REGION(foreign, 0, 4)),
        LOCK(foreign),
        REQUEST(UNLOCK, unlock, MESSAGE(Unlock, unlock, .buffer = foreign)),
        REQUEST(EXPORT_BUFFER, export_buffer, MESSAGE(Handle, handle, .handle = foreign)),
        RENUMBER(foreign, 1),
        release_request(peer, foreign),
    };

    for (size_t i = 0; i < COUNT_OF(requests); i++)
        expect_error(peer_try(peer, requests[i], -1), ERROR_NOT_FOUND, "this connection has no");
}

Test(memory, wrong_regions_foreign_handles_and_double_frees_harm_no_one) {
    daemon_start(NULL);
    AUTO(peer) *owner = peer_connect();
    AUTO(peer) *other = peer_connect();
    uint64_t kept = device_buffer(owner);
    uint64_t freed = device_buffer(other);

    peer_call(owner, FILL(REGION(kept, 0, ROOM), "mine"), -1);
    try_wrong_regions(owner, kept);
    try_foreign_handle(other, kept);
    expect_invalid(other, RENUMBER(freed, kept), "not a free handle");
    peer_release(other, freed);
    try_foreign_handle(other, freed);
    expect_start(owner, kept, "minemine");
    daemon_stop();
}

Test(memory, operations_hold_their_buffers_whatever_the_client_does) {
    daemon_start(NULL);
    AUTO(peer) *peer = peer_connect();
    struct shared result = peer_share(peer, ROOM);
    uint64_t passing = device_buffer(peer);

    peer_queue(peer, FILL(REGION(passing, 0, ROOM), "held"), NULL, 0);
    peer_queue(peer, COPY(REGION(result.handle, 0, ROOM), REGION(passing, 0, ROOM)), NULL, 0);
    peer_queue(peer, release_request(peer, passing), NULL, 0);
    for (int i = 0; i < 3; i++)
        expect_success(peer_receive(peer));
    cr_assert_arr_eq(result.data + ROOM - 4, "held", 4);

    passing = device_buffer(peer);
    for (int i = 0; i < 200; i++)
        peer_queue(peer, FILL(REGION(passing, 1, ROOM - 1), "gone"), NULL, 0);
    peer_queue(peer, LOCK(result.handle), NULL, 0);
    expect_success(peer_receive(peer));
    peer_free(peer);
    peer = peer_connect();
    peer_await_counter(peer, "memory", "clients_bytes", 0);
    daemon_stop();
}

Test(memory, nothing_runs_after_a_failure_however_old) {
    daemon_start(NULL);
    AUTO(peer) *peer = peer_connect();
    uint64_t buffer = device_buffer(peer);
    Vkip__Region *start = REGION(buffer, 0, 4);
    uint64_t succeeded = peer_call(peer, FILL(start, "a"), -1)->id;
    uint64_t failed = peer_try(peer, release_request(peer, 0), -1)->id;
    uint64_t too_many[65] = {0};

    peer_call(peer, FILL(start, "b", .n_after = 1, .after = &succeeded), -1);
    expect_error(peer_try(peer, FILL(start, "c", .n_after = 1, .after = &failed), -1),
                 ERROR_NOT_FOUND, "waits for");
    expect_error(peer_try(peer, FILL(start, "d", .n_after = 65, .after = too_many), -1),
                 ERROR_LIMIT, "at most 64");
    for (int i = 0; i < 300; i++)
        peer_try(peer, release_request(peer, 0), -1);
    expect_error(peer_try(peer, FILL(start, "e", .n_after = 1, .after = &failed), -1),
                 ERROR_CANCELLED, "too long ago");
    expect_start(peer, buffer, "bbbb");
    daemon_stop();
}
