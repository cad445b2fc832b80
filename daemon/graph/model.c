#include "graph/model.h"

#include "base/io.h"
#include "base/small_types.h"

struct model *model_new(size_t memory_limit) {
    AUTO(arena) *memory = arena_new(memory_limit);
    struct model *model = memory ? ARENA_NEW(memory, struct model, 1) : NULL;

    if (model)
        model->memory = TAKE(memory);
    return model;
}

void model_free(struct model *model) {
    if (!model)
        return;
    ARRAY_FOREACH (fd, &model->fds)
        close(*fd);
    arena_free(model->memory);
}

static int read_packed(const struct constant *constant, uint64_t first, size_t count, void *data,
                       struct error *err) {
    enum dtype dtype = constant->small_type;
    uint64_t start = first * dtype_bits(dtype) / 8;
    size_t skipped = dtype_bits(dtype) < 8 ? first % (dtype_bits(dtype) == 4 ? 2 : 4) : 0;
    size_t bytes = count > 0 ? packed_bytes(dtype, skipped + count) : 0;

    if (read_exactly(constant->fd, data, bytes, constant->offset + start, err) < 0)
        return -1;
    unpack_small(dtype, data, skipped, count);
    return 0;
}

int constant_read(const struct constant *constant, uint64_t first, size_t bytes, void *data,
                  struct error *err) {
    size_t size = constant->dtype == DTYPE_F32 ? sizeof(float) : 1; /* of a carrier */

    if (!constant->data && constant->small_type)
        return read_packed(constant, first / size, bytes / size, data, err);
    if (!constant->data)
        return read_exactly(constant->fd, data, bytes, constant->offset + first, err);
    memcpy(data, (const char *)constant->data + first, bytes);
    return 0;
}

const struct attribute *node_attribute(const struct node *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

bool node_is(const struct node *node, const char *op_type) {
    return strcmp(node->op_type, op_type) == 0;
}

bool node_is_one_of(const struct node *node, const char *const *op_types) {
    while (*op_types && !node_is(node, *op_types))
        op_types++;
    return *op_types;
}
