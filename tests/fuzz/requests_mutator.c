/* Mostly changes a field of one frame, and leaves the other frames as they are. */
#include <endian.h>
#include <string.h>

#include "base/macros.h"
#include "proto/frame.h"
#include "tests/fuzz/fields.h"

static size_t frame_length(const uint8_t *frame) {
    uint32_t length;

    memcpy(&length, frame, sizeof length);
    return le32toh(length);
}

/* NULL if there is no whole frame. */
static uint8_t *pick_frame(uint8_t *data, size_t size, unsigned *random) {
    uint8_t *picked = NULL;
    int count = 0;

    while (size >= FRAME_HEADER_BYTES && frame_length(data) <= size - FRAME_HEADER_BYTES) {
        size_t bytes = FRAME_HEADER_BYTES + frame_length(data);
        if (rand_r(random) % ++count == 0)
            picked = data;
        data += bytes;
        size -= bytes;
    }
    return picked;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint8_t *frame = pick_frame(data, size, &seed);

    if (!frame || frame_length(frame) == 0 || rand_r(&seed) % 4 == 0)
        return LLVMFuzzerMutate(data, size, capacity);

    /* The later frames wait at the end of the buffer while this one changes its length. */
    uint8_t *message = frame + FRAME_HEADER_BYTES;
    size_t length = frame_length(frame);
    size_t later_bytes = (size_t)(data + size - message) - length;
    uint8_t *later = memmove(data + capacity - later_bytes, message + length, later_bytes);
    size_t changed = mutate_fields(message, length, (size_t)(later - message), &seed);

    memmove(message + changed, later, later_bytes);
    memcpy(frame, &(uint32_t){htole32((uint32_t)changed)}, FRAME_HEADER_BYTES);
    return size - length + changed;
}
