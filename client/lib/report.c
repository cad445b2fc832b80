/* Reports are made from messages by reflection, so a new field on the wire needs no code here. */
#include "client.h"

struct vki_report {
    vki_report_kind kind;
    const char *name; /* static */
    size_t count;
    union {
        int64_t integer;
        double real;
        char *text;
        vki_report *children;
    };
};

static bool read_message(vki_report *node, const ProtobufCMessage *message);

static size_t value_size(ProtobufCType type) {
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_ENUM:
        return sizeof(uint32_t);
    default: /* reports have no place for it */
        return 0;
    }
}

static bool set_text(vki_report *node, const char *text) {
    node->kind = VKI_REPORT_TEXT;
    node->text = strdup(text);
    return node->text != NULL;
}

static bool set_enum(vki_report *node, const ProtobufCEnumDescriptor *type, int number) {
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);

    if (!set_text(node, value ? value->name : "unknown"))
        return false;
    /* tolower() would depend on the caller's locale. */
    for (char *letter = node->text; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return true;
}

static bool read_value(vki_report *node, const ProtobufCFieldDescriptor *field, const void *value) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return read_message(node, *(const ProtobufCMessage *const *)value);
    case PROTOBUF_C_TYPE_STRING:
        return set_text(node, *(const char *const *)value);
    case PROTOBUF_C_TYPE_ENUM:
        return set_enum(node, field->descriptor, *(const int *)value);
    case PROTOBUF_C_TYPE_DOUBLE:
        node->kind = VKI_REPORT_REAL;
        node->real = *(const double *)value;
        return true;
    default:
        node->kind = field->type == PROTOBUF_C_TYPE_BOOL ? VKI_REPORT_BOOL : VKI_REPORT_INTEGER;
        node->integer = value_size(field->type) == sizeof(int64_t) ? *(const int64_t *)value
                                                                   : *(const uint32_t *)value;
        return true;
    }
}

static bool add_children(vki_report *node, vki_report_kind kind, size_t room) {
    node->kind = kind;
    node->children = calloc(MAX(room, 1), sizeof *node->children);
    return node->children != NULL;
}

static bool read_list(vki_report *node, const ProtobufCFieldDescriptor *field,
                      const uint8_t *message) {
    size_t count = *(const size_t *)(message + field->quantifier_offset);
    const uint8_t *items = *(const uint8_t *const *)(message + field->offset);

    if (!add_children(node, VKI_REPORT_LIST, count))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!read_value(&node->children[node->count++], field, items + i * value_size(field->type)))
            return false;
    return true;
}

/* Lists and bools always are: empty or false if they were not sent. */
static bool is_present(const ProtobufCFieldDescriptor *field, const uint8_t *message) {
    const void *quantifier = message + field->quantifier_offset;

    if (value_size(field->type) == 0)
        return false;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)quantifier == field->id;
    if (field->label != PROTOBUF_C_LABEL_OPTIONAL || field->type == PROTOBUF_C_TYPE_BOOL)
        return true;
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE)
        return *(const void *const *)(message + field->offset) != NULL;
    return *(const protobuf_c_boolean *)quantifier;
}

static bool read_message(vki_report *node, const ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    const uint8_t *bytes = (const uint8_t *)message;

    if (!add_children(node, VKI_REPORT_RECORD, type->n_fields))
        return false;
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        if (!is_present(field, bytes))
            continue;

        vki_report *child = &node->children[node->count++];
        child->name = field->name;
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        if (repeated ? !read_list(child, field, bytes)
                     : !read_value(child, field, bytes + field->offset))
            return false;
    }
    return true;
}

vki_report *vki_report_from_message(const ProtobufCMessage *message) {
    vki_report *report = calloc(1, sizeof *report);

    if (report && read_message(report, message))
        return report;
    vki_report_free(report);
    return NULL;
}

static void clear(vki_report *node) {
    for (size_t i = 0; i < node->count; i++)
        clear(&node->children[i]);
    if (node->kind == VKI_REPORT_TEXT)
        free(node->text);
    else if (node->kind == VKI_REPORT_LIST || node->kind == VKI_REPORT_RECORD)
        free(node->children);
}

void vki_report_free(vki_report *report) {
    if (report)
        clear(report);
    free(report);
}

vki_report_kind vki_report_kind_of(const vki_report *node) {
    return node ? node->kind : VKI_REPORT_NONE;
}

size_t vki_report_count(const vki_report *node) {
    return node ? node->count : 0;
}

const vki_report *vki_report_at(const vki_report *node, size_t index) {
    return index < vki_report_count(node) ? &node->children[index] : NULL;
}

const vki_report *vki_report_get(const vki_report *record, const char *name) {
    if (vki_report_kind_of(record) != VKI_REPORT_RECORD)
        return NULL;
    for (size_t i = 0; i < record->count; i++)
        if (strcmp(record->children[i].name, name) == 0)
            return &record->children[i];
    return NULL;
}

const char *vki_report_name(const vki_report *node) {
    return node ? node->name : NULL;
}

int64_t vki_report_integer(const vki_report *node) {
    vki_report_kind kind = vki_report_kind_of(node);

    return kind == VKI_REPORT_INTEGER || kind == VKI_REPORT_BOOL ? node->integer : 0;
}

double vki_report_real(const vki_report *node) {
    return vki_report_kind_of(node) == VKI_REPORT_REAL ? node->real
                                                       : (double)vki_report_integer(node);
}

const char *vki_report_text(const vki_report *node) {
    return vki_report_kind_of(node) == VKI_REPORT_TEXT ? node->text : NULL;
}
