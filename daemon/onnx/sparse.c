/* Sparse tensors become dense constants. */
#include <inttypes.h>

#include "onnx/importer.h"

static int import_part(struct onnx_import *import, const Onnx__Tensor *tensor,
                       struct constant **ret) {
    size_t externals = import->externals.count;

    if (import_tensor(import, tensor, ret) < 0)
        return -1;
    if (import->externals.count > externals)
        return error_set(import->err, ERROR_UNSUPPORTED,
                         "a sparse tensor in external data is not supported");
    return constant_load(import, *ret);
}

/* Each index is either one position in the flattened tensor or a row of coordinates. */
static int scatter(struct onnx_import *import, const struct constant *values,
                   const struct constant *indices, struct constant *dense) {
    struct shape extent =
        indices->shape.rank == 1 ? SHAPE(shape_count(&dense->shape)) : dense->shape;
    const int64_t *index = indices->data;
    size_t size = dtype_size(dense->dtype);
    char *data = arena_alloc(import->model->memory, constant_size(dense), 1);

    for (int64_t i = 0; i < values->shape.dims[0]; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < extent.rank; axis++, index++) {
            if (*index < 0 || *index >= extent.dims[axis])
                return invalid_model(import, "the sparse tensor's index %" PRId64 " is outside %s",
                                     *index, SHAPE_TEXT(&extent));
            position = position * extent.dims[axis] + *index;
        }
        memcpy(data + position * size, (const char *)values->data + i * size, size);
    }
    dense->data = data;
    return 0;
}

static bool parts_agree(const struct constant *values, const struct constant *indices, int rank) {
    int64_t count = values->shape.dims[0];

    return values->shape.rank == 1 && indices->dtype == DTYPE_I64 &&
           (shape_equal(&indices->shape, &SHAPE(count)) ||
            shape_equal(&indices->shape, &SHAPE(count, rank)));
}

static int densify(struct onnx_import *import, const Onnx__SparseTensor *sparse,
                   struct constant *dense) {
    struct constant *values;
    struct constant *indices;

    if (constant_size(dense) > LIMIT_SPARSE_TENSOR_BYTES)
        return error_set(import->err, ERROR_LIMIT,
                         "made dense, the sparse tensor %s passes the limit of %" PRIu64 " MiB",
                         SHAPE_TEXT(&dense->shape), LIMIT_SPARSE_TENSOR_BYTES / MIB);
    if (import_part(import, sparse->values, &values) < 0 ||
        import_part(import, sparse->indices, &indices) < 0)
        return -1;
    if (!parts_agree(values, indices, dense->shape.rank))
        return invalid_model(import, "the sparse tensor's values %s do not match its %s indices %s",
                             SHAPE_TEXT(&values->shape), dtype_name(indices->dtype),
                             SHAPE_TEXT(&indices->shape));
    return scatter(import, values, indices, dense);
}

int import_sparse_tensor(struct onnx_import *import, const Onnx__SparseTensor *sparse,
                         struct constant **ret) {
    struct constant *dense;

    if (!sparse->values || !sparse->indices)
        return invalid_model(import, "the sparse tensor lacks its values or its indices");
    if (constant_new(import, sparse->values->data_type, sparse->dims, sparse->n_dims, &dense) < 0)
        return -1;
    if (dtype_size(dense->dtype) > 0 && densify(import, sparse, dense) < 0)
        return -1;
    *ret = dense;
    return 0;
}
