/* Framing over a socketpair, and the bounded allocator. */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/macros.h"
#include "proto/bounded.h"
#include "proto/frame.h"
#include "proto/vkinfer.pb-c.h"

static int ends[2];
static struct frame_reader reader;
static struct frame_writer writer;

static void open_pair(void) {
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
}

static void close_pair(void) {
    frame_reader_reset(&reader);
    frame_writer_reset(&writer);
    close(ends[0]);
    close(ends[1]);
}

TestSuite(frame, .init = open_pair, .fini = close_pair);

/* Frame `number` has a payload and descriptors that follow from it. Each descriptor is a file whose
 * size is the number. */
static size_t payload_bytes(unsigned number) {
    return number % 7 == 3 ? 300000 + number : number % 50;
}

static size_t descriptor_count(unsigned number) {
    return number == 20 || number == 21 ? FRAME_FDS_MAX : number % 3;
}

static void push_frame(unsigned number) {
    Vkip__Tensor message = VKIP__TENSOR__INIT;
    AUTO_FREE uint8_t *payload = malloc(payload_bytes(number) + 1);
    size_t count = descriptor_count(number);
    int fds[FRAME_FDS_MAX];

    cr_assert_not_null(payload);
    for (size_t i = 0; i < count; i++) {
        fds[i] = memfd_create("test", MFD_CLOEXEC);
        cr_assert_eq(ftruncate(fds[i], number), 0);
    }
    message.has_data = true;
    message.data.len = payload_bytes(number);
    message.data.data = memset(payload, (int)number, message.data.len);
    cr_assert_eq(frame_writer_push(&writer, &message.base, FRAME_REQUEST_MAX, fds, count), 0);
}

static void check_frame(unsigned number, const uint8_t *bytes, size_t size) {
    Vkip__Tensor *message = vkip__tensor__unpack(NULL, size, bytes);
    int fds[FRAME_FDS_MAX];

    cr_assert(message && message->data.len == payload_bytes(number));
    for (size_t i = 0; i < message->data.len; i++)
        if (message->data.data[i] != number)
            cr_assert_fail("frame %u differs at byte %zu", number, i);
    vkip__tensor__free_unpacked(message, NULL);

    cr_assert_eq(frame_reader_take_fds(&reader, descriptor_count(number), fds), 0);
    for (size_t i = 0; i < descriptor_count(number); i++) {
        cr_assert_eq(lseek(fds[i], 0, SEEK_END), number);
        close(fds[i]);
    }
}

Test(frame, frames_keep_their_order_and_descriptors_through_a_full_socket) {
    enum {
        FRAMES = 40
    };
    const uint8_t *bytes;
    size_t size;

    for (unsigned number = 0; number < FRAMES; number++)
        push_frame(number);
    cr_assert_eq(frame_writer_flush(&writer, ends[0], MSG_DONTWAIT), -EAGAIN);
    for (unsigned number = 0; number < FRAMES; number++) {
        while (frame_reader_next(&reader, FRAME_REQUEST_MAX, &bytes, &size) == 0) {
            frame_writer_flush(&writer, ends[0], MSG_DONTWAIT);
            cr_assert_gt(frame_reader_fill(&reader, ends[1], MSG_DONTWAIT), 0);
        }
        check_frame(number, bytes, size);
    }
    cr_assert(frame_writer_pending(&writer) == 0 && writer.fd_count == 0 && reader.fd_count == 0);
}

Test(frame, a_frame_may_come_a_byte_at_a_time) {
    static const char stream[] = "\3\0\0\0abc";
    const uint8_t *bytes;
    size_t size;

    for (size_t i = 0; i < sizeof stream - 1; i++) {
        cr_assert_eq(frame_reader_next(&reader, 3, &bytes, &size), 0);
        cr_assert_eq(write(ends[0], &stream[i], 1), 1);
        cr_assert_eq(frame_reader_fill(&reader, ends[1], 0), 1);
    }
    cr_assert_eq(frame_reader_next(&reader, 2, &bytes, &size), -EMSGSIZE);
    cr_assert_eq(frame_reader_next(&reader, 3, &bytes, &size), 1);
    cr_assert(size == 3 && memcmp(bytes, "abc", 3) == 0);
    cr_assert_eq(frame_reader_take_fds(&reader, 1, &(int){0}), -EBADMSG);
    cr_assert_eq(frame_reader_fill(&reader, ends[1], MSG_DONTWAIT), -EAGAIN);
    shutdown(ends[0], SHUT_WR);
    cr_assert_eq(frame_reader_fill(&reader, ends[1], 0), 0);
}

Test(frame, descriptors_that_no_one_takes_do_not_pile_up) {
    for (int i = 0; i < 3; i++) {
        push_frame(20);
        cr_assert_eq(frame_writer_flush(&writer, ends[0], 0), 0);
        ssize_t got = frame_reader_fill(&reader, ends[1], 0);
        cr_assert(i < 2 ? got > 0 : got == -EMFILE);
    }
}

Test(frame, a_closed_peer_is_an_error_and_no_signal) {
    close(TAKE_FD(ends[1]));
    push_frame(1);
    cr_assert_eq(frame_writer_flush(&writer, ends[0], 0), -EPIPE);
}

static enum bounded_failure unpack_run(size_t budget_bytes, size_t stack_bytes) {
    static uint8_t bytes[2002] = {0x08, 1};
    struct bounded_allocator memory;
    uint64_t scratch[32];

    /* A model handle, and a thousand empty tensors. */
    for (size_t i = 2; i < sizeof bytes; i += 2)
        bytes[i] = 0x12;
    bounded_init(&memory, budget_bytes, stack_bytes, scratch, sizeof scratch);
    const Vkip__Run *run = vkip__run__unpack(&memory.allocator, sizeof bytes, bytes);
    cr_assert(run ? run->n_inputs == 1000 : memory.failure != BOUNDED_OK);
    bounded_release(&memory);
    return memory.failure;
}

Test(bounded, stops_at_its_budget_and_its_depth) {
    cr_assert_eq(unpack_run(MIB, MIB), BOUNDED_OK);
    cr_assert_eq(unpack_run(64 * KIB, MIB), BOUNDED_TOO_LARGE);
    cr_assert_eq(unpack_run(MIB, 256), BOUNDED_TOO_DEEP);
}
