/* Writes small ONNX files for tests. Arguments are copied. A failure ends the test process.
 *
 *     AUTO(onnx_builder) *b = onnx_builder_new(17);
 *     onnx_input(b, "x", DTYPE_F32, "batch,3,8,8");
 *     onnx_initializer(b, "w", DTYPE_F32, SHAPE(4, 3, 3, 3), weights);
 *     onnx_node(b, "Conv", "x,w", "y");
 *     ONNX_INTS(b, "pads", 1, 1, 1, 1);
 *     onnx_output(b, "y", DTYPE_F32, NULL);
 *     AUTO(model) *model = onnx_builder_model(b);
 *
 * Lists of names are separated by commas; an empty name leaves an optional one out. */
#pragma once

#include "graph/model.h"
#include "tests/support/wire.h"

struct onnx_builder;

struct onnx_builder *onnx_builder_new(int opset);
void onnx_builder_free(struct onnx_builder *b);
DEFINE_AUTO(onnx_builder)

void onnx_ir_version(struct onnx_builder *b, int version);
void onnx_opset(struct onnx_builder *b, const char *domain, int version);
void onnx_metadata(struct onnx_builder *b, const char *key, const char *value);

/* `dims` lists numbers, names of symbolic sizes and "?"; "" is a scalar, NULL declares no shape. */
void onnx_input(struct onnx_builder *b, const char *name, enum dtype dtype, const char *dims);
void onnx_output(struct onnx_builder *b, const char *name, enum dtype dtype, const char *dims);

void onnx_initializer(struct onnx_builder *b, const char *name, enum dtype dtype,
                      struct shape shape, const void *data);
void onnx_external_initializer(struct onnx_builder *b, const char *name, enum dtype dtype,
                               struct shape shape, const char *location, uint64_t offset);
/* A one-dimensional int64 initializer: a shape, axes, pads. */
#define ONNX_INT64S(b, name, ...)                                                              \
    onnx_initializer(b, name, DTYPE_I64, SHAPE((int64_t)COUNT_OF(((int64_t[]){__VA_ARGS__}))), \
                     (int64_t[]){__VA_ARGS__})
#define ONNX_SCALAR(b, name, value) \
    onnx_initializer(b, name, DTYPE_F32, SHAPE_SCALAR, (float[]){value})

/* `op_type` is "Conv", or "domain:Name". The node has no name of its own. */
void onnx_node(struct onnx_builder *b, const char *op_type, const char *inputs,
               const char *outputs);

/* Attributes of the last node; in a function that has no node yet, the function's defaults. */
void onnx_int(struct onnx_builder *b, const char *name, int64_t value);
void onnx_float(struct onnx_builder *b, const char *name, float value);
void onnx_string(struct onnx_builder *b, const char *name, const char *value);
void onnx_ints(struct onnx_builder *b, const char *name, const int64_t *values, size_t count);
void onnx_floats(struct onnx_builder *b, const char *name, const float *values, size_t count);
void onnx_strings(struct onnx_builder *b, const char *name, const char *list);
void onnx_tensor(struct onnx_builder *b, const char *name, enum dtype dtype, struct shape shape,
                 const void *data);
/* Stands for the attribute `referent` of the function's caller. */
void onnx_reference(struct onnx_builder *b, const char *name, const char *referent);
#define ONNX_INTS(b, name, ...) \
    onnx_ints(b, name, (int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))
#define ONNX_FLOATS(b, name, ...) \
    onnx_floats(b, name, (float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__})))

/* Until onnx_end(), calls build a subgraph that is an attribute of the last node, or the body of a
 * function named "domain:Name". */
void onnx_begin_graph(struct onnx_builder *b, const char *attribute);
void onnx_begin_function(struct onnx_builder *b, const char *name, int opset, const char *inputs,
                         const char *outputs);
void onnx_end(struct onnx_builder *b);

/* For what the calls above cannot say: an empty message, a tensor, and the graph being built. */
struct wire onnx_message(struct onnx_builder *b);
/* Without its data when `data` is NULL. */
struct wire onnx_tensor_message(struct onnx_builder *b, const char *name, enum dtype dtype,
                                struct shape shape, const void *data);
struct wire *onnx_graph_message(struct onnx_builder *b);

/* The file's bytes, which the builder owns. */
const void *onnx_builder_bytes(struct onnx_builder *b, size_t *ret_size);
/* A memfd that holds the file. The caller closes it. */
int onnx_builder_fd(struct onnx_builder *b);
void onnx_builder_save(struct onnx_builder *b, const char *path);
/* The file, imported. The caller frees it. */
struct model *onnx_builder_model(struct onnx_builder *b);

/* A memfd that holds `data`. The caller closes it. */
int memfd_with(const void *data, size_t size);
