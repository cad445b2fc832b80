#include "proto/frame.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    BUFFER_MIN = 16 << 10,
    /* A buffer that one large frame blew up is given back once it is empty. */
    BUFFER_KEPT_MAX = 256 << 10,
};

struct frame_attachment {
    struct frame_attachment *next;
    uint64_t position; /* of its frame in the stream */
    size_t count;
    int fds[];
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FRAME_FDS_MAX * sizeof(int))];
};

static void close_all(const int *fds, size_t count) {
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
}

/* Makes room for `extra` bytes after `*end`. Bytes move to the front only when at least as many
 * have been consumed, so the work stays linear in the stream. */
static int reserve(uint8_t **bytes, size_t *start, size_t *end, size_t *capacity, size_t extra) {
    size_t used = *end - *start;

    if (used == 0 && *capacity > BUFFER_KEPT_MAX) {
        free(*bytes);
        *bytes = NULL;
        *capacity = 0;
    }
    if (*start >= used) {
        if (used > 0)
            memmove(*bytes, *bytes + *start, used);
        *start = 0;
        *end = used;
    }
    if (*bytes && *capacity - *end >= extra)
        return 0;

    size_t larger = *capacity ? *capacity * 2 : BUFFER_MIN;
    if (larger < *end + extra)
        larger = *end + extra;
    uint8_t *moved = realloc(*bytes, larger);
    if (!moved)
        return -ENOMEM;
    *bytes = moved;
    *capacity = larger;
    return 0;
}

void frame_reader_reset(struct frame_reader *reader) {
    close_all(reader->fds, reader->fd_count);
    free(reader->bytes);
    *reader = (struct frame_reader){0};
}

static int queue_fds(struct frame_reader *reader, struct msghdr *header) {
    int result = header->msg_flags & MSG_CTRUNC ? -EMFILE : 0;

    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        size_t count = (part->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        for (size_t i = 0; i < count; i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + i * sizeof fd, sizeof fd);
            if (reader->fd_count < FRAME_QUEUED_FDS_MAX) {
                reader->fds[reader->fd_count++] = fd;
            } else {
                close(fd);
                result = -EMFILE;
            }
        }
    }
    return result;
}

ssize_t frame_reader_fill(struct frame_reader *reader, int socket, int flags) {
    if (reserve(&reader->bytes, &reader->start, &reader->end, &reader->capacity, BUFFER_MIN / 2))
        return -ENOMEM;

    union control control;
    struct iovec room = {reader->bytes + reader->end, reader->capacity - reader->end};
    struct msghdr header = {
        .msg_iov = &room,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    ssize_t got;
    do
        got = recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC);
    while (got < 0 && errno == EINTR);
    if (got < 0)
        return -errno;

    reader->end += (size_t)got;
    int result = queue_fds(reader, &header);
    return result < 0 ? result : got;
}

int frame_reader_next(struct frame_reader *reader, size_t limit, const uint8_t **ret_message,
                      size_t *ret_bytes) {
    size_t available = reader->end - reader->start;
    uint32_t length;

    if (available < FRAME_HEADER_BYTES)
        return 0;
    memcpy(&length, reader->bytes + reader->start, sizeof length);
    length = le32toh(length);
    if (length > limit)
        return -EMSGSIZE;
    if (available - FRAME_HEADER_BYTES < length)
        return 0;

    *ret_message = reader->bytes + reader->start + FRAME_HEADER_BYTES;
    *ret_bytes = length;
    reader->start += FRAME_HEADER_BYTES + (size_t)length;
    return 1;
}

int frame_reader_take_fds(struct frame_reader *reader, size_t count, int *ret_fds) {
    if (count > reader->fd_count || count > FRAME_FDS_MAX)
        return -EBADMSG;
    if (count == 0)
        return 0;
    memcpy(ret_fds, reader->fds, count * sizeof(int));
    reader->fd_count -= count;
    memmove(reader->fds, reader->fds + count, reader->fd_count * sizeof(int));
    return 0;
}

static void drop_attachment(struct frame_writer *writer) {
    struct frame_attachment *attachment = writer->first;

    writer->first = attachment->next;
    writer->fd_count -= attachment->count;
    close_all(attachment->fds, attachment->count);
    free(attachment);
}

void frame_writer_reset(struct frame_writer *writer) {
    while (writer->first)
        drop_attachment(writer);
    free(writer->bytes);
    *writer = (struct frame_writer){0};
}

static int attach(struct frame_writer *writer, const int *fds, size_t count) {
    struct frame_attachment *attachment = malloc(sizeof *attachment + count * sizeof(int));

    if (!attachment)
        return -ENOMEM;
    attachment->next = NULL;
    attachment->position = writer->sent + frame_writer_pending(writer);
    attachment->count = count;
    memcpy(attachment->fds, fds, count * sizeof(int));

    if (writer->first)
        writer->last->next = attachment;
    else
        writer->first = attachment;
    writer->last = attachment;
    writer->fd_count += count;
    return 0;
}

int frame_writer_push(struct frame_writer *writer, const ProtobufCMessage *message, size_t limit,
                      const int *fds, size_t fd_count) {
    size_t bytes = protobuf_c_message_get_packed_size(message);

    if (bytes > limit || fd_count > FRAME_FDS_MAX)
        return -EMSGSIZE;
    if (reserve(&writer->bytes, &writer->start, &writer->end, &writer->capacity,
                FRAME_HEADER_BYTES + bytes))
        return -ENOMEM;
    if (fd_count > 0 && attach(writer, fds, fd_count) < 0)
        return -ENOMEM;

    uint32_t length = htole32((uint32_t)bytes);
    memcpy(writer->bytes + writer->end, &length, sizeof length);
    protobuf_c_message_pack(message, writer->bytes + writer->end + FRAME_HEADER_BYTES);
    writer->end += FRAME_HEADER_BYTES + bytes;
    return 0;
}

static void set_control(struct msghdr *header, union control *control,
                        const struct frame_attachment *attachment) {
    size_t bytes = attachment->count * sizeof(int);

    memset(control, 0, CMSG_SPACE(bytes));
    header->msg_control = control;
    header->msg_controllen = CMSG_SPACE(bytes);
    control->header.cmsg_level = SOL_SOCKET;
    control->header.cmsg_type = SCM_RIGHTS;
    control->header.cmsg_len = CMSG_LEN(bytes);
    memcpy(CMSG_DATA(&control->header), attachment->fds, bytes);
}

/* Sends up to the next frame that has descriptors, so that they go with its first byte. */
static int send_some(struct frame_writer *writer, int socket, int flags) {
    struct iovec span = {writer->bytes + writer->start, frame_writer_pending(writer)};
    struct msghdr header = {.msg_iov = &span, .msg_iovlen = 1};
    const struct frame_attachment *ahead = writer->first;
    union control control;

    bool has_fds = ahead && ahead->position == writer->sent;
    if (has_fds) {
        set_control(&header, &control, ahead);
        ahead = ahead->next;
    }
    if (ahead)
        span.iov_len = (size_t)(ahead->position - writer->sent);

    ssize_t sent = sendmsg(socket, &header, flags | MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EINTR ? 0 : -errno;
    if (has_fds)
        drop_attachment(writer);
    writer->start += (size_t)sent;
    writer->sent += (uint64_t)sent;
    return 0;
}

int frame_writer_flush(struct frame_writer *writer, int socket, int flags) {
    while (frame_writer_pending(writer) > 0) {
        int result = send_some(writer, socket, flags);
        if (result < 0)
            return result;
    }
    return 0;
}
