#include "onnx/prescan.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/limits.h"
#include "onnx/reader.h"
#include "proto/onnx.pb-c.h"

enum {
    SPANS_FIELD = 1000,
    /* A nested message's length is written after its contents, padded to this size. */
    LENGTH_BYTES = 5,
    VARINT_BYTES_MAX = 10,
    /* About what protobuf-c allocates for a field beside its contents. */
    FIELD_COST = 48,
};

struct scan {
    struct reader reader;
    ARRAY(uint8_t) out;
    uint64_t cost, nodes;
    int graph_depth;
    struct error *err;
};

/* A field of the file, whose contents are the `size` bytes at `offset`. */
struct field {
    uint64_t tag, offset, size;
    uint64_t number; /* the contents, of a varint */
    ProtobufCWireType wire_type;
    const ProtobufCFieldDescriptor *schema; /* NULL when we do not read it */
};

static int scan_message(struct scan *scan, const ProtobufCMessageDescriptor *message, uint64_t end);

static int damaged(struct scan *scan, const char *what) {
    return error_set(scan->err, ERROR_INVALID_MODEL, "damaged near byte %" PRIu64 ": %s",
                     scan->reader.position, what);
}

/* Makes room for `size` more bytes of output, whose parsing will allocate `cost` more. */
static int reserve(struct scan *scan, uint64_t size, uint64_t cost) {
    scan->cost = saturating_add(scan->cost, saturating_add(size, cost));
    if (scan->cost > LIMIT_MODEL_STRUCTURE_BYTES)
        return error_set(scan->err, ERROR_LIMIT,
                         "its structure, weights aside, passes the limit of %" PRIu64 " MiB",
                         LIMIT_MODEL_STRUCTURE_BYTES / MIB);
    while (!range_fits(scan->out.count, size, scan->out.capacity))
        if (!array_grow(NULL, (void **)&scan->out.items, &scan->out.capacity, 1))
            return error_no_memory(scan->err);
    return 0;
}

static int put_varint(struct scan *scan, uint64_t value) {
    uint8_t bytes[VARINT_BYTES_MAX];
    size_t size = 0;

    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    if (reserve(scan, size, 0) < 0)
        return -1;
    memcpy(scan->out.items + scan->out.count, bytes, size);
    scan->out.count += size;
    return 0;
}

static int begin_nested(struct scan *scan, uint32_t id, const ProtobufCMessageDescriptor *message,
                        size_t *ret_start) {
    if (put_varint(scan, id << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) < 0 ||
        reserve(scan, LENGTH_BYTES, FIELD_COST + message->sizeof_message) < 0)
        return -1;
    scan->out.count += LENGTH_BYTES;
    *ret_start = scan->out.count;
    return 0;
}

static void end_nested(struct scan *scan, size_t start) {
    uint8_t *prefix = scan->out.items + start - LENGTH_BYTES;
    size_t length = scan->out.count - start;

    for (int i = 0; i < LENGTH_BYTES; i++, length >>= 7)
        prefix[i] = (uint8_t)((length & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static int read_extent(struct scan *scan, struct field *field) {
    struct reader *reader = &scan->reader;

    field->offset = reader->position;
    switch (field->wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        if (reader_varint(reader, &field->number, scan->err) < 0)
            return -1;
        field->size = reader->position - field->offset;
        return 0;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        if (reader_varint(reader, &field->size, scan->err) < 0)
            return -1;
        field->offset = reader->position;
        return 0;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        field->size = sizeof(uint32_t);
        return 0;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        field->size = sizeof(uint64_t);
        return 0;
    default:
        return damaged(scan, "not a protobuf field");
    }
}

static bool has_wire_type(const ProtobufCFieldDescriptor *schema, ProtobufCWireType wire_type) {
    if (wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED &&
        schema->label == PROTOBUF_C_LABEL_REPEATED)
        return true;
    switch (schema->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE:
        return wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    case PROTOBUF_C_TYPE_FLOAT:
        return wire_type == PROTOBUF_C_WIRE_TYPE_32BIT;
    case PROTOBUF_C_TYPE_DOUBLE:
        return wire_type == PROTOBUF_C_WIRE_TYPE_64BIT;
    default:
        return wire_type == PROTOBUF_C_WIRE_TYPE_VARINT;
    }
}

static int read_field(struct scan *scan, const ProtobufCMessageDescriptor *message, uint64_t end,
                      struct field *field) {
    if (reader_varint(&scan->reader, &field->tag, scan->err) < 0)
        return -1;
    uint32_t id = (uint32_t)(field->tag >> 3);
    if (id == 0 || field->tag > UINT32_MAX)
        return damaged(scan, "not a protobuf field");
    field->wire_type = (ProtobufCWireType)(field->tag & 7);
    if (read_extent(scan, field) < 0)
        return -1;

    if (id != SPANS_FIELD)
        field->schema = protobuf_c_message_descriptor_get_field(message, id);
    if (field->schema && !has_wire_type(field->schema, field->wire_type))
        return damaged(scan, "a field has the wrong type");
    if (range_fits(field->offset, field->size, end))
        return 0;
    if (message != &onnx__model__descriptor)
        return damaged(scan, "a field is longer than the message around it");
    return error_set(scan->err, ERROR_INVALID_MODEL,
                     "truncated: it has %" PRIu64 " bytes and needs at least %" PRIu64, end,
                     saturating_add(field->offset, field->size));
}

static bool is_tensor_data(const ProtobufCMessageDescriptor *message, uint32_t id) {
    return message == &onnx__tensor__descriptor &&
           (id == TENSOR_RAW_DATA || id == TENSOR_FLOAT_DATA || id == TENSOR_DOUBLE_DATA ||
            id == TENSOR_INT32_DATA || id == TENSOR_INT64_DATA || id == TENSOR_UINT64_DATA);
}

static int put_span(struct scan *scan, const struct field *field) {
    const uint64_t values[] = {field->schema->id, field->offset, field->size};
    size_t start;

    if (field->size == 0)
        return 0;
    if (begin_nested(scan, SPANS_FIELD, &onnx__span__descriptor, &start) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (put_varint(scan, (i + 1) << 3) < 0 || put_varint(scan, values[i]) < 0)
            return -1;
    end_nested(scan, start);
    return 0;
}

static int put_message(struct scan *scan, const struct field *field) {
    const ProtobufCMessageDescriptor *message = field->schema->descriptor;
    /* The schema recurses only through graphs. */
    bool is_graph = message == &onnx__graph__descriptor;
    size_t start;

    if (message == &onnx__node__descriptor && ++scan->nodes > LIMIT_MODEL_NODES)
        return error_set(scan->err, ERROR_LIMIT, "it passes the limit of %d nodes",
                         LIMIT_MODEL_NODES);
    scan->graph_depth += is_graph;
    if (scan->graph_depth > LIMIT_GRAPH_DEPTH)
        return error_set(scan->err, ERROR_LIMIT, "its graphs nest past the limit of %d levels",
                         LIMIT_GRAPH_DEPTH);
    if (begin_nested(scan, field->schema->id, message, &start) < 0 ||
        scan_message(scan, message, field->offset + field->size) < 0)
        return -1;
    end_nested(scan, start);
    scan->graph_depth -= is_graph;
    return 0;
}

static int put_plain(struct scan *scan, const struct field *field) {
    /* A packed integer of one byte is parsed into eight. */
    uint64_t growth = field->schema->type == PROTOBUF_C_TYPE_INT64 ? sizeof(int64_t) : 1;

    if (reserve(scan, 0, FIELD_COST + saturating_mul(MIN(field->size, UINT32_MAX), growth)) < 0 ||
        put_varint(scan, field->tag) < 0)
        return -1;
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        return put_varint(scan, field->number);
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED &&
        put_varint(scan, field->size) < 0)
        return -1;
    if (reserve(scan, field->size, 0) < 0)
        return -1;

    uint8_t *contents = scan->out.items + scan->out.count;
    if (reader_bytes(&scan->reader, contents, field->size, scan->err) < 0)
        return -1;
    scan->out.count += field->size;
    /* protobuf-c would cut it there, and two names could become one. */
    if (field->schema->type == PROTOBUF_C_TYPE_STRING && memchr(contents, 0, field->size))
        return damaged(scan, "a name has a NUL byte in it");
    return 0;
}

/* `seen` has a bit for each single nested message met so far; their numbers are all below 64. */
static int put_field(struct scan *scan, const ProtobufCMessageDescriptor *message,
                     const struct field *field, uint64_t *seen) {
    if (is_tensor_data(message, field->schema->id))
        return put_span(scan, field);
    if (field->schema->type != PROTOBUF_C_TYPE_MESSAGE)
        return put_plain(scan, field);
    if (field->schema->label != PROTOBUF_C_LABEL_REPEATED) {
        uint64_t bit = UINT64_C(1) << field->schema->id;
        if (*seen & bit)
            return error_set(scan->err, ERROR_INVALID_MODEL, "damaged: a %s has a second '%s'",
                             message->short_name, field->schema->name);
        *seen |= bit;
    }
    return put_message(scan, field);
}

static int scan_message(struct scan *scan, const ProtobufCMessageDescriptor *message,
                        uint64_t end) {
    uint64_t seen = 0;

    while (scan->reader.position < end) {
        struct field field = {0};
        if (read_field(scan, message, end, &field) < 0)
            return -1;
        if (field.schema && put_field(scan, message, &field, &seen) < 0)
            return -1;
        scan->reader.position = field.offset + field.size;
    }
    return 0;
}

int onnx_prescan(int fd, uint64_t file_size, uint8_t **ret_data, size_t *ret_size,
                 struct error *err) {
    struct scan scan = {.reader = {.fd = fd, .end = file_size}, .err = err};

    if (scan_message(&scan, &onnx__model__descriptor, file_size) < 0) {
        free(scan.out.items);
        return -1;
    }
    *ret_data = scan.out.items;
    *ret_size = scan.out.count;
    return 0;
}
