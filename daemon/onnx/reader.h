/* Reads protobuf's primitives from a range of a file, through a window. Blocks. */
#pragma once

#include "base/error.h"

enum {
    READER_WINDOW = 16 * 1024
};

/* Set `fd`, `position` and `end`, and zero the rest. `position` may be moved forward. */
struct reader {
    int fd;
    uint64_t position, end;
    uint64_t window_start, window_size;
    uint8_t window[READER_WINDOW];
};

int reader_varint(struct reader *reader, uint64_t *ret, struct error *err);
int reader_bytes(struct reader *reader, void *data, size_t size, struct error *err);
