#include <limits.h>

#include "onnx/importer.h"

const char *plain_domain(const char *domain) {
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

const char *scope_qualify(struct onnx_import *import, const struct scope *scope, const char *name) {
    if (scope->call)
        return arena_printf(import->model->memory, "%s/%s", scope->call->name, name);
    return arena_strdup(import->model->memory, name);
}

int scope_bind(struct onnx_import *import, struct scope *scope, const char *name,
               symbol_id symbol) {
    spend(import, strlen(name));
    if (!*name)
        return invalid_model(import, "an input or an initializer has no name");
    if (names_find(&scope->symbols, name))
        return invalid_model(import, "'%.200s' is defined twice", name);
    names_add(&scope->symbols, import->scratch, name, symbol);
    return 0;
}

int scope_define(struct onnx_import *import, struct scope *scope, const char *name,
                 symbol_id *ret) {
    struct model *model = import->model;
    const uint64_t *result = names_find(&scope->results, name);
    symbol_id id = (symbol_id)(result ? *result : model->symbols.count);

    if (scope_bind(import, scope, name, id) < 0)
        return -1;
    if (!result) {
        struct symbol symbol = {.name = scope_qualify(import, scope, name), .last_use = -1};
        ARRAY_PUSH(model->memory, &model->symbols, symbol);
        ARRAY_PUSH(import->scratch, &import->owners, scope->draft->graph_id);
    }
    *ret = id;
    return 0;
}

int scope_resolve(struct onnx_import *import, const struct scope *scope, const char *name,
                  symbol_id *ret) {
    if (!*name) {
        *ret = NO_SYMBOL;
        return 0;
    }
    for (; scope; scope = scope->parent) {
        spend(import, strlen(name));
        const uint64_t *found = names_find(&scope->symbols, name);
        if (found) {
            *ret = (symbol_id)*found;
            return 0;
        }
    }
    return invalid_model(import, "'%.200s' is not defined by any input, initializer or node", name);
}

static int find_opset(struct onnx_import *import, Onnx__Opset *const *opsets, size_t count,
                      const char *domain) {
    for (size_t i = count; i-- > 0;)
        if (same_text(import, domain, plain_domain(opsets[i]->domain)))
            return (int)MAX(MIN(opsets[i]->version, INT_MAX), 0);
    return 0;
}

int scope_opset(struct onnx_import *import, const struct scope *scope, const char *domain) {
    const Onnx__Model *file = import->file;
    int version = 0;

    if (scope && scope->call) {
        const Onnx__Function *function = scope->call->function;
        version = find_opset(import, function->opset_import, function->n_opset_import, domain);
    }
    if (version == 0)
        version = find_opset(import, file->opset_import, file->n_opset_import, domain);
    /* Opsets came with version 3 of the format. */
    if (version == 0 && file->ir_version > 0 && file->ir_version < 3)
        return 1;
    return version;
}
