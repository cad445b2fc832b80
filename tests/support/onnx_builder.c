#include "tests/support/onnx_builder.h"

#include <ctype.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "onnx/import.h"
#include "tests/support/onnx_fields.h"
#include "tests/support/seeds.h"

/* A graph or a function being written. Its last node stays open for attributes. */
struct level {
    struct level *outer;
    const char *attribute; /* that a subgraph is the value of */
    bool is_function;
    struct wire body, node;
};

struct onnx_builder {
    struct arena *arena;
    int ir_version;
    struct wire model; /* all but the version and the graph */
    struct level *level;
};

static void out_of_memory(void *context, bool past_limit) {
    errx(EXIT_FAILURE, "out of memory");
}

struct wire onnx_message(struct onnx_builder *b) {
    return (struct wire){.arena = b->arena};
}

static struct level *push_level(struct onnx_builder *b) {
    struct level *level = ARENA_NEW(b->arena, struct level, 1);

    *level = (struct level){.outer = b->level, .body = onnx_message(b), .node = onnx_message(b)};
    b->level = level;
    return level;
}

static void close_node(struct level *level) {
    if (level->node.bytes.count > 0)
        wire_message(&level->body, level->is_function ? FUNCTION_NODE : GRAPH_NODE, &level->node);
    level->node.bytes.count = 0;
}

struct wire *onnx_graph_message(struct onnx_builder *b) {
    close_node(b->level);
    return &b->level->body;
}

struct onnx_builder *onnx_builder_new(int opset) {
    struct arena *arena = arena_new(SIZE_MAX);

    if (!arena)
        errx(EXIT_FAILURE, "out of memory");
    arena_on_failure(arena, out_of_memory, NULL);

    struct onnx_builder *b = ARENA_NEW(arena, struct onnx_builder, 1);
    *b = (struct onnx_builder){.arena = arena, .ir_version = 9, .model.arena = arena};
    push_level(b);
    onnx_opset(b, "", opset);
    return b;
}

void onnx_builder_free(struct onnx_builder *b) {
    if (b)
        arena_free(b->arena);
}

/* A copy of a list for strsep(); an empty list has no items. */
static char *items_of(struct onnx_builder *b, const char *list) {
    return *list ? arena_strdup(b->arena, list) : NULL;
}

static void put_list(struct onnx_builder *b, struct wire *wire, uint32_t field, const char *list) {
    for (char *rest = items_of(b, list); rest;)
        wire_string(wire, field, strsep(&rest, ","));
}

static void put_entry(struct onnx_builder *b, struct wire *wire, uint32_t field, const char *key,
                      const char *value) {
    struct wire entry = onnx_message(b);

    wire_string(&entry, ENTRY_KEY, key);
    wire_string(&entry, ENTRY_VALUE, value);
    wire_message(wire, field, &entry);
}

static void put_opset(struct onnx_builder *b, struct wire *wire, uint32_t field, const char *domain,
                      int version) {
    struct wire opset = onnx_message(b);

    wire_string(&opset, OPSET_DOMAIN, domain);
    wire_int(&opset, OPSET_VERSION, version);
    wire_message(wire, field, &opset);
}

static void put_qualified(struct wire *wire, uint32_t domain_field, uint32_t name_field,
                          const char *name) {
    const char *colon = strchr(name, ':');

    if (colon)
        wire_bytes(wire, domain_field, name, (size_t)(colon - name));
    wire_string(wire, name_field, colon ? colon + 1 : name);
}

void onnx_ir_version(struct onnx_builder *b, int version) {
    b->ir_version = version;
}

void onnx_opset(struct onnx_builder *b, const char *domain, int version) {
    put_opset(b, &b->model, MODEL_OPSET, domain, version);
}

void onnx_metadata(struct onnx_builder *b, const char *key, const char *value) {
    put_entry(b, &b->model, MODEL_METADATA, key, value);
}

static struct wire shape_message(struct onnx_builder *b, const char *dims) {
    struct wire shape = onnx_message(b);

    for (char *rest = items_of(b, dims); rest;) {
        const char *item = strsep(&rest, ",");
        struct wire dim = onnx_message(b);
        if (isdigit((unsigned char)*item) || *item == '-')
            wire_int(&dim, DIM_VALUE, strtoll(item, NULL, 10));
        else if (*item != '?')
            wire_string(&dim, DIM_NAME, item);
        wire_message(&shape, SHAPE_DIM, &dim);
    }
    return shape;
}

static void put_value(struct onnx_builder *b, uint32_t field, const char *name, enum dtype dtype,
                      const char *dims) {
    struct wire value = onnx_message(b);
    struct wire type = onnx_message(b);
    struct wire tensor = onnx_message(b);

    wire_int(&tensor, TENSOR_TYPE_ELEMENT, dtype);
    if (dims) {
        struct wire shape = shape_message(b, dims);
        wire_message(&tensor, TENSOR_TYPE_SHAPE, &shape);
    }
    wire_message(&type, TYPE_TENSOR, &tensor);
    wire_string(&value, VALUE_NAME, name);
    wire_message(&value, VALUE_TYPE, &type);
    wire_message(&b->level->body, field, &value);
}

void onnx_input(struct onnx_builder *b, const char *name, enum dtype dtype, const char *dims) {
    put_value(b, GRAPH_INPUT, name, dtype, dims);
}

void onnx_output(struct onnx_builder *b, const char *name, enum dtype dtype, const char *dims) {
    put_value(b, GRAPH_OUTPUT, name, dtype, dims);
}

struct wire onnx_tensor_message(struct onnx_builder *b, const char *name, enum dtype dtype,
                                struct shape shape, const void *data) {
    struct wire tensor = onnx_message(b);

    for (int axis = 0; axis < shape.rank; axis++)
        wire_int(&tensor, TENSOR_DIMS, shape.dims[axis]);
    wire_int(&tensor, TENSOR_TYPE, dtype);
    wire_string(&tensor, TENSOR_NAME, name);
    if (data)
        wire_bytes(&tensor, TENSOR_RAW, data, (size_t)shape_count(&shape) * dtype_size(dtype));
    return tensor;
}

void onnx_initializer(struct onnx_builder *b, const char *name, enum dtype dtype,
                      struct shape shape, const void *data) {
    struct wire tensor = onnx_tensor_message(b, name, dtype, shape, data);

    wire_message(&b->level->body, GRAPH_INITIALIZER, &tensor);
}

void onnx_external_initializer(struct onnx_builder *b, const char *name, enum dtype dtype,
                               struct shape shape, const char *location, uint64_t offset) {
    struct wire tensor = onnx_tensor_message(b, name, dtype, shape, NULL);

    put_entry(b, &tensor, TENSOR_EXTERNAL, "location", location);
    put_entry(b, &tensor, TENSOR_EXTERNAL, "offset", arena_printf(b->arena, "%" PRIu64, offset));
    wire_int(&tensor, TENSOR_LOCATION, 1);
    wire_message(&b->level->body, GRAPH_INITIALIZER, &tensor);
}

void onnx_node(struct onnx_builder *b, const char *op_type, const char *inputs,
               const char *outputs) {
    struct wire *node = &b->level->node;

    close_node(b->level);
    put_list(b, node, NODE_INPUT, inputs);
    put_list(b, node, NODE_OUTPUT, outputs);
    put_qualified(node, NODE_DOMAIN, NODE_OP_TYPE, op_type);
}

static void add_attribute(struct onnx_builder *b, const char *name, uint32_t value_field,
                          struct wire *attribute) {
    struct level *level = b->level;

    wire_string(attribute, ATTR_NAME, name);
    if (value_field != ATTR_REFERENCE)
        wire_int(attribute, ATTR_TYPE, value_field - 1);
    if (level->node.bytes.count > 0)
        wire_message(&level->node, NODE_ATTRIBUTE, attribute);
    else if (level->is_function)
        wire_message(&level->body, FUNCTION_DEFAULT, attribute);
    else
        errx(EXIT_FAILURE, "attribute '%s' comes before any node", name);
}

static void add_bytes_attribute(struct onnx_builder *b, const char *name, uint32_t field,
                                const void *data, size_t size) {
    struct wire attribute = onnx_message(b);

    wire_bytes(&attribute, field, data, size);
    add_attribute(b, name, field, &attribute);
}

void onnx_int(struct onnx_builder *b, const char *name, int64_t value) {
    struct wire attribute = onnx_message(b);

    wire_int(&attribute, ATTR_INT, value);
    add_attribute(b, name, ATTR_INT, &attribute);
}

void onnx_float(struct onnx_builder *b, const char *name, float value) {
    struct wire attribute = onnx_message(b);

    wire_float(&attribute, ATTR_FLOAT, value);
    add_attribute(b, name, ATTR_FLOAT, &attribute);
}

void onnx_string(struct onnx_builder *b, const char *name, const char *value) {
    add_bytes_attribute(b, name, ATTR_STRING, value, strlen(value));
}

void onnx_ints(struct onnx_builder *b, const char *name, const int64_t *values, size_t count) {
    struct wire attribute = onnx_message(b);

    for (size_t i = 0; i < count; i++)
        wire_int(&attribute, ATTR_INTS, values[i]);
    add_attribute(b, name, ATTR_INTS, &attribute);
}

void onnx_floats(struct onnx_builder *b, const char *name, const float *values, size_t count) {
    add_bytes_attribute(b, name, ATTR_FLOATS, values, count * sizeof *values);
}

void onnx_strings(struct onnx_builder *b, const char *name, const char *list) {
    struct wire attribute = onnx_message(b);

    put_list(b, &attribute, ATTR_STRINGS, list);
    add_attribute(b, name, ATTR_STRINGS, &attribute);
}

void onnx_tensor(struct onnx_builder *b, const char *name, enum dtype dtype, struct shape shape,
                 const void *data) {
    struct wire tensor = onnx_tensor_message(b, "", dtype, shape, data);

    add_bytes_attribute(b, name, ATTR_TENSOR, tensor.bytes.items, tensor.bytes.count);
}

void onnx_reference(struct onnx_builder *b, const char *name, const char *referent) {
    add_bytes_attribute(b, name, ATTR_REFERENCE, referent, strlen(referent));
}

void onnx_begin_graph(struct onnx_builder *b, const char *attribute) {
    push_level(b)->attribute = arena_strdup(b->arena, attribute);
}

void onnx_begin_function(struct onnx_builder *b, const char *name, int opset, const char *inputs,
                         const char *outputs) {
    struct level *level = push_level(b);

    level->is_function = true;
    put_qualified(&level->body, FUNCTION_DOMAIN, FUNCTION_NAME, name);
    put_list(b, &level->body, FUNCTION_INPUT, inputs);
    put_list(b, &level->body, FUNCTION_OUTPUT, outputs);
    put_opset(b, &level->body, FUNCTION_OPSET, "", opset);
}

void onnx_end(struct onnx_builder *b) {
    const struct level *level = b->level;
    const struct wire *body = onnx_graph_message(b);

    b->level = level->outer;
    if (level->is_function)
        wire_message(&b->model, MODEL_FUNCTION, body);
    else
        add_bytes_attribute(b, level->attribute, ATTR_GRAPH, body->bytes.items, body->bytes.count);
}

const void *onnx_builder_bytes(struct onnx_builder *b, size_t *ret_size) {
    struct wire file = onnx_message(b);

    if (b->level->outer)
        errx(EXIT_FAILURE, "a graph or a function lacks its onnx_end()");
    wire_int(&file, MODEL_IR_VERSION, b->ir_version);
    wire_message(&file, MODEL_GRAPH, onnx_graph_message(b));
    wire_append(&file, b->model.bytes.items, b->model.bytes.count);
    save_seed("model", file.bytes.items, file.bytes.count);
    *ret_size = file.bytes.count;
    return file.bytes.items;
}

int memfd_with(const void *data, size_t size) {
    int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || pwrite(fd, data, size, 0) != (ssize_t)size)
        err(EXIT_FAILURE, "cannot fill a memfd");
    return fd;
}

int onnx_builder_fd(struct onnx_builder *b) {
    size_t size;
    const void *data = onnx_builder_bytes(b, &size);

    return memfd_with(data, size);
}

void onnx_builder_save(struct onnx_builder *b, const char *path) {
    size_t size;
    const void *data = onnx_builder_bytes(b, &size);
    FILE *file = fopen(path, "wbe");

    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        err(EXIT_FAILURE, "cannot write %s", path);
}

struct model *onnx_builder_model(struct onnx_builder *b) {
    AUTO_CLOSE int fd = onnx_builder_fd(b);
    struct error failure;
    struct model *model;

    if (onnx_import_file(fd, &model, &failure) < 0)
        errx(EXIT_FAILURE, "cannot import the test's model: %s", failure.text);
    return model;
}
