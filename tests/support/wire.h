/* Writes protobuf fields by number, for files that no schema would produce. A zeroed `struct wire`
 * with an arena is an empty message. Running out of memory ends the test process. */
#pragma once

#include "base/array.h"

struct wire {
    struct arena *arena;
    ARRAY(uint8_t) bytes;
};

void wire_append(struct wire *wire, const void *data, size_t size);
void wire_varint(struct wire *wire, uint64_t value);

void wire_int(struct wire *wire, uint32_t field, int64_t value);
void wire_float(struct wire *wire, uint32_t field, float value);
void wire_bytes(struct wire *wire, uint32_t field, const void *data, size_t size);
void wire_string(struct wire *wire, uint32_t field, const char *text);
void wire_message(struct wire *wire, uint32_t field, const struct wire *message);
