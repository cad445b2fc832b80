#include <inttypes.h>

#include "onnx/importer.h"

/* What a comparison or a look-up costs beside the bytes of its name. */
enum {
    STEP_WORK = 16
};

void spend(struct onnx_import *import, uint64_t work) {
    import->work += work + STEP_WORK;
    if (import->work <= LIMIT_IMPORT_WORK)
        return;
    error_format(import->err, ERROR_LIMIT,
                 "with its functions inlined, the model passes the limit of %" PRIu64
                 " MiB of names and attributes to go through",
                 LIMIT_IMPORT_WORK / MIB);
    longjmp(import->abandon, 1);
}

bool same_text(struct onnx_import *import, const char *a, const char *b) {
    spend(import, strlen(a));
    return strcmp(a, b) == 0;
}

int count_node(struct onnx_import *import) {
    if (++import->node_count > LIMIT_MODEL_NODES)
        return error_set(import->err, ERROR_LIMIT,
                         "with its functions inlined, the model passes the limit of %d nodes",
                         LIMIT_MODEL_NODES);
    return 0;
}

int descend(struct onnx_import *import) {
    if (++import->depth > LIMIT_GRAPH_DEPTH)
        return error_set(import->err, ERROR_LIMIT,
                         "graphs and functions nest past the limit of %d levels",
                         LIMIT_GRAPH_DEPTH);
    return 0;
}
