#include "onnx/reader.h"

#include <inttypes.h>
#include <string.h>

#include "base/io.h"

/* Makes the window hold the byte at the reader's position. */
static int slide(struct reader *reader, struct error *err) {
    if (reader->position - reader->window_start < reader->window_size)
        return 0;
    if (reader->position >= reader->end)
        return error_set(err, ERROR_INVALID_MODEL, "truncated at byte %" PRIu64, reader->end);

    size_t size = MIN(reader->end - reader->position, READER_WINDOW);
    if (read_exactly(reader->fd, reader->window, size, reader->position, err) < 0)
        return -1;
    reader->window_start = reader->position;
    reader->window_size = size;
    return 0;
}

int reader_varint(struct reader *reader, uint64_t *ret, struct error *err) {
    uint64_t value = 0;

    for (int shift = 0; shift < 64; shift += 7) {
        if (slide(reader, err) < 0)
            return -1;
        uint8_t byte = reader->window[reader->position++ - reader->window_start];
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *ret = value;
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID_MODEL, "damaged: a number at byte %" PRIu64 " has no end",
                     reader->position);
}

int reader_bytes(struct reader *reader, void *data, size_t size, struct error *err) {
    for (size_t done = 0; done < size;) {
        if (slide(reader, err) < 0)
            return -1;
        size_t first = reader->position - reader->window_start;
        size_t part = MIN(size - done, reader->window_size - first);
        memcpy((char *)data + done, reader->window + first, part);
        reader->position += part;
        done += part;
    }
    return 0;
}
