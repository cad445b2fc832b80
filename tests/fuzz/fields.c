#include "tests/fuzz/fields.h"

#include <string.h>

#include "tests/fuzz/target.h"
#include "tests/support/wire.h"

enum {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,

    DEPTH_MAX = 12,
    SPARES = 4096,
    SPARE_BYTES = 256,
};

struct span {
    const uint8_t *start, *end;
};

struct field {
    struct span whole, payload;
    uint64_t tag;
};

struct mutation {
    struct arena *memory;
    unsigned *random;
    int depth;
    uint64_t path; /* a hash of the tags that lead here */
};

/* The field last seen at each path, in whichever input: an operator's name, an attribute, a node.
 */
static struct spare {
    size_t size;
    uint8_t bytes[SPARE_BYTES];
} spares[SPARES];

static size_t size_of(struct span span) {
    return (size_t)(span.end - span.start);
}

static size_t pick(struct mutation *m, size_t count) {
    return (size_t)rand_r(m->random) % count;
}

static bool take_varint(struct span *rest, uint64_t *ret) {
    *ret = 0;
    for (int shift = 0; shift < 64 && rest->start < rest->end; shift += 7) {
        *ret |= (uint64_t)(*rest->start & 0x7f) << shift;
        if (*rest->start++ < 0x80)
            return true;
    }
    return false;
}

static bool take_field(struct span *rest, struct field *ret) {
    uint64_t size = 0;

    ret->whole.start = rest->start;
    if (!take_varint(rest, &ret->tag) || ret->tag >> 3 == 0)
        return false;
    int type = (int)(ret->tag & 7);
    if ((type == WIRE_VARINT || type == WIRE_BYTES) && !take_varint(rest, &size))
        return false;
    if (type != WIRE_BYTES)
        size = type == WIRE_VARINT    ? 0
               : type == WIRE_FIXED32 ? sizeof(uint32_t)
               : type == WIRE_FIXED64 ? sizeof(uint64_t)
                                      : UINT64_MAX;
    if (size > size_of(*rest))
        return false;
    ret->payload = (struct span){rest->start, rest->start + size};
    ret->whole.end = rest->start = ret->payload.end;
    return true;
}

/* False if it is no message. Fields that hold more are likelier. */
static bool pick_field(struct mutation *m, struct span message, struct field *ret) {
    size_t total = 0;
    struct field field;

    while (message.start < message.end) {
        if (!take_field(&message, &field))
            return false;
        size_t weight = MIN(size_of(field.whole), 64);
        total += weight;
        if (total == weight || pick(m, total) < weight)
            *ret = field;
    }
    return total > 0;
}

/* Small, or next to a power of two, and of either sign. */
static uint64_t awkward_number(struct mutation *m) {
    uint64_t number = pick(m, 2) ? pick(m, 10) : (UINT64_C(1) << pick(m, 64)) + pick(m, 3) - 1;

    return pick(m, 4) ? number : -number;
}

static void append(struct wire *out, struct span span) {
    wire_append(out, span.start, size_of(span));
}

static void change_bytes(struct mutation *m, struct span old, bool may_resize, struct wire *out) {
    size_t size = size_of(old);
    size_t capacity = size + (may_resize ? 16 : 0);
    uint8_t *bytes = arena_alloc(m->memory, capacity, 1);
    uint64_t number = awkward_number(m);

    REQUIRE(bytes);
    memcpy(bytes, old.start, size);
    if (size > 0 && size % sizeof number == 0 && pick(m, 2))
        memcpy(bytes + pick(m, size / sizeof number) * sizeof number, &number, sizeof number);
    else
        size = LLVMFuzzerMutate(bytes, size, capacity);
    wire_append(out, bytes, may_resize ? size : capacity);
}

static bool change_message(struct mutation *m, struct span message, struct wire *out);

static void change_field(struct mutation *m, const struct field *field, struct wire *out) {
    struct wire payload = {m->memory};

    wire_varint(out, field->tag);
    if ((field->tag & 7) == WIRE_VARINT) {
        wire_varint(out, awkward_number(m));
    } else if ((field->tag & 7) != WIRE_BYTES) {
        change_bytes(m, field->payload, false, out);
    } else {
        if (m->depth++ == DEPTH_MAX || !change_message(m, field->payload, &payload))
            change_bytes(m, field->payload, pick(m, 2) || size_of(field->payload) == 0, &payload);
        wire_varint(out, payload.bytes.count);
        wire_append(out, payload.bytes.items, payload.bytes.count);
    }
}

static bool change_message(struct mutation *m, struct span message, struct wire *out) {
    struct field field;

    if (!pick_field(m, message, &field))
        return false;
    struct spare *sibling = &spares[m->path % SPARES];
    m->path = m->path * 1021 + field.tag;
    struct spare *same = &spares[(m->path + SPARES / 2) % SPARES];

    append(out, (struct span){message.start, field.whole.start});
    switch (pick(m, 24)) {
    case 0:
        break;
    case 1:
        append(out, field.whole);
        append(out, field.whole);
        break;
    case 2:
        append(out, field.whole);
        wire_append(out, sibling->bytes, sibling->size);
        break;
    case 3:
    case 4:
        wire_append(out, same->bytes, same->size);
        break;
    default:
        change_field(m, &field, out);
    }
    append(out, (struct span){field.whole.end, message.end});

    if (size_of(field.whole) <= SPARE_BYTES) {
        same->size = size_of(field.whole);
        memcpy(same->bytes, field.whole.start, same->size);
        *sibling = *same;
    }
    return true;
}

size_t mutate_fields(uint8_t *data, size_t size, size_t capacity, unsigned *random) {
    AUTO(arena) *memory = arena_new(GIB);
    struct mutation mutation = {memory, random};
    struct wire changed = {memory};

    REQUIRE(memory);
    if (!change_message(&mutation, (struct span){data, data + size}, &changed) ||
        changed.bytes.count == 0 || changed.bytes.count > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    memcpy(data, changed.bytes.items, changed.bytes.count);
    return changed.bytes.count;
}
