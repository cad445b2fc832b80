/* Copies an ONNX file's structure into a message that protobuf-c can parse safely and cheaply.
 * Tensor data becomes spans of the file, fields outside our schema are dropped, and whatever would
 * make protobuf-c recurse deeply, merge messages or allocate without bound is refused. */
#pragma once

#include "base/error.h"

/* The numbers of a tensor's data fields, as a span reports them. */
enum tensor_field {
    TENSOR_FLOAT_DATA = 4,
    TENSOR_INT32_DATA = 5,
    TENSOR_INT64_DATA = 7,
    TENSOR_RAW_DATA = 9,
    TENSOR_DOUBLE_DATA = 10,
    TENSOR_UINT64_DATA = 11,
};

/* The caller frees `*ret_data`, which is NULL when nothing is left. Blocks. */
int onnx_prescan(int fd, uint64_t file_size, uint8_t **ret_data, size_t *ret_size,
                 struct error *err);
