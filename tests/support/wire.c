#include "tests/support/wire.h"

#include <err.h>

enum {
    WIRE_VARINT = 0,
    WIRE_LENGTH = 2,
    WIRE_32BIT = 5,
};

void wire_append(struct wire *wire, const void *data, size_t size) {
    if (size == 0)
        return;
    while (!range_fits(wire->bytes.count, size, wire->bytes.capacity))
        if (!array_grow(wire->arena, (void **)&wire->bytes.items, &wire->bytes.capacity, 1))
            errx(EXIT_FAILURE, "out of memory");
    memcpy(wire->bytes.items + wire->bytes.count, data, size);
    wire->bytes.count += size;
}

void wire_varint(struct wire *wire, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        wire_append(wire, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    wire_append(wire, &(uint8_t){(uint8_t)value}, 1);
}

void wire_int(struct wire *wire, uint32_t field, int64_t value) {
    wire_varint(wire, field << 3 | WIRE_VARINT);
    wire_varint(wire, (uint64_t)value);
}

void wire_float(struct wire *wire, uint32_t field, float value) {
    wire_varint(wire, field << 3 | WIRE_32BIT);
    wire_append(wire, &value, sizeof value);
}

void wire_bytes(struct wire *wire, uint32_t field, const void *data, size_t size) {
    wire_varint(wire, field << 3 | WIRE_LENGTH);
    wire_varint(wire, size);
    wire_append(wire, data, size);
}

void wire_string(struct wire *wire, uint32_t field, const char *text) {
    wire_bytes(wire, field, text, strlen(text));
}

void wire_message(struct wire *wire, uint32_t field, const struct wire *message) {
    wire_bytes(wire, field, message->bytes.items, message->bytes.count);
}
