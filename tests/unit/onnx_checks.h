/* What the importer's tests share. */
#pragma once

#include <criterion/criterion.h>

#include "onnx/import.h"
#include "tests/support/onnx_builder.h"
#include "tests/support/onnx_fields.h"

static inline const struct symbol *symbol_named(const struct model *model, const char *name) {
    ARRAY_FOREACH (symbol, &model->symbols)
        if (strcmp(symbol->name, name) == 0)
            return symbol;
    cr_assert_fail("no symbol '%s'", name);
    abort();
}

static inline const char *name_of(const struct model *model, symbol_id id) {
    return model->symbols.items[id].name;
}

static inline void expect_constant(const struct model *model, const char *name, enum dtype dtype,
                                   struct shape shape, const void *expected) {
    const struct constant *constant = symbol_named(model, name)->constant;
    size_t size = (size_t)shape_count(&shape) * dtype_size(dtype);
    AUTO_FREE void *data = malloc(size + 1);
    struct error err;

    cr_assert_not_null(constant, "%s", name);
    cr_assert_eq(constant->dtype, dtype, "%s", name);
    cr_assert(shape_equal(&constant->shape, &shape), "%s", name);
    cr_assert_eq(constant_read(constant, 0, size, data, &err), 0, "%s", err.text);
    cr_assert_arr_eq(data, expected, size, "%s", name);
}

static inline void expect_bytes_refused(const void *data, size_t size, enum error_code code,
                                        const char *cause) {
    AUTO_CLOSE int fd = memfd_with(data, size);
    AUTO(model) *model = NULL;
    struct error err = {0};

    cr_assert_lt(onnx_import_file(fd, &model, &err), 0, "accepted, despite: %s", cause);
    cr_assert_not_null(strstr(err.text, cause), "'%s' is not in: %s", cause, err.text);
    cr_assert_eq(err.code, code, "%s", err.text);
}

/* Frees the builder. */
static inline void expect_refused(struct onnx_builder *b, enum error_code code, const char *cause) {
    size_t size;
    const void *data = onnx_builder_bytes(b, &size);

    expect_bytes_refused(data, size, code, cause);
    onnx_builder_free(b);
}

/* A graph from "x" to "y" that has no nodes yet. */
static inline struct onnx_builder *x_to_y(void) {
    struct onnx_builder *b = onnx_builder_new(17);

    onnx_input(b, "x", DTYPE_F32, "2");
    onnx_output(b, "y", DTYPE_F32, NULL);
    return b;
}

static inline struct onnx_builder *relu_model(void) {
    struct onnx_builder *b = x_to_y();

    onnx_node(b, "Relu", "x", "y");
    return b;
}
