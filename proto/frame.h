/* Frames on a Unix stream socket: a little-endian 32-bit length, then one protobuf message, with
 * descriptors passed beside the first byte. Both ends use this, so it needs only libc and
 * protobuf-c. Failures are negative errno values. A reader or writer belongs to one thread at a
 * time; a zeroed one is ready for use. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <sys/types.h>

enum {
    PROTOCOL_VERSION = 1,

    FRAME_HEADER_BYTES = 4,
    FRAME_REQUEST_MAX = 4 << 20,
    FRAME_REPLY_MAX = 256 << 20,
    FRAME_FDS_MAX = 128,
    /* A read may bring one frame's descriptors while the previous frame's are still queued. */
    FRAME_QUEUED_FDS_MAX = 2 * FRAME_FDS_MAX,
    /* Above this, a tensor is better off in a memfd than in the message. */
    FRAME_INLINE_TENSOR_MAX = 32 << 10,
};

struct frame_reader {
    uint8_t *bytes;
    size_t start, end, capacity;
    int fds[FRAME_QUEUED_FDS_MAX];
    size_t fd_count;
};

/* Closes the queued descriptors and leaves the reader as new. */
void frame_reader_reset(struct frame_reader *reader);

/* One recvmsg() with `flags` (0 or MSG_DONTWAIT). Returns the bytes read, 0 at the end of the
 * stream, or -EAGAIN. After -EMFILE (too many descriptors) and other errors the stream is lost.
 * Call it only once frame_reader_next() has returned 0; earlier frames become invalid. */
ssize_t frame_reader_fill(struct frame_reader *reader, int socket, int flags);

/* Returns 1 and the next whole message, 0 if more bytes are needed, or -EMSGSIZE as soon as a
 * length above `limit` is seen. */
int frame_reader_next(struct frame_reader *reader, size_t limit, const uint8_t **ret_message,
                      size_t *ret_bytes);

/* Hands over the oldest `count` descriptors, or returns -EBADMSG if fewer have come. */
int frame_reader_take_fds(struct frame_reader *reader, size_t count, int *ret_fds);

/* Whether part of a frame, or a whole one, is waiting. */
static inline bool frame_reader_has_bytes(const struct frame_reader *reader) {
    return reader->start < reader->end;
}

struct frame_attachment;

struct frame_writer {
    uint8_t *bytes;
    size_t start, end, capacity;
    uint64_t sent; /* bytes since the stream began */
    struct frame_attachment *first, *last;
    size_t fd_count;
};

/* Drops what is unsent, closes its descriptors and leaves the writer as new. */
void frame_writer_reset(struct frame_writer *writer);

/* Queues a frame. On success the writer owns the descriptors, and closes them once sent. Fails with
 * -EMSGSIZE past `limit` or FRAME_FDS_MAX, or with -ENOMEM. The caller sets the message's
 * `fd_count`. */
int frame_writer_push(struct frame_writer *writer, const ProtobufCMessage *message, size_t limit,
                      const int *fds, size_t fd_count);

/* Sends with `flags` (0 or MSG_DONTWAIT) until nothing is queued, and returns 0; or -EAGAIN when
 * the socket is full. Never raises SIGPIPE. */
int frame_writer_flush(struct frame_writer *writer, int socket, int flags);

static inline size_t frame_writer_pending(const struct frame_writer *writer) {
    return writer->end - writer->start;
}
