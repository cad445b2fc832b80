/* Lists what a model needs that cannot run, without knowing its sizes. */
#include <stdio.h>

#include "compiler/compiler.h"
#include "ops/core/op.h"

/* Kinds of thing listed one by one; a real model has a handful. */
enum {
    FINDINGS_MAX = 256
};

struct finding {
    const char *text, *example;
    size_t count;
};

struct survey {
    const struct model *model;
    const struct caps *caps;
    struct arena *arena;
    size_t count;
    struct finding findings[FINDINGS_MAX];
    bool out_of_memory;
};

static void note(struct survey *survey, const char *text, const char *example) {
    for (size_t i = 0; i < survey->count; i++) {
        if (strcmp(survey->findings[i].text, text) == 0) {
            survey->findings[i].count++;
            return;
        }
    }
    if (survey->count == FINDINGS_MAX)
        return;
    const char *kept = arena_strdup(survey->arena, text);
    if (kept)
        survey->findings[survey->count++] = (struct finding){kept, example, 1};
    survey->out_of_memory |= !kept;
}

static void check_type(struct survey *survey, enum dtype dtype, const char *example) {
    char text[80];

    if (dtype == DTYPE_F64 && survey->caps && !caps_have(survey->caps, FEATURE_F64)) {
        note(survey, "this device has no float64 arithmetic", example);
    } else if (dtype != DTYPE_NONE && dtype_size(dtype) == 0) {
        snprintf(text, sizeof text, "the type %s is not supported", dtype_name(dtype));
        note(survey, text, example);
    }
}

static void check_symbol(struct survey *survey, const struct symbol *symbol) {
    char text[80];

    /* A float64 constant may well be folded on the host. */
    if (symbol->constant && symbol->last_use >= 0 && symbol->constant->dtype != DTYPE_F64)
        check_type(survey, symbol->constant->dtype, symbol->name);
    if (!symbol->declaration)
        return;
    if (symbol->declaration->unsupported) {
        snprintf(text, sizeof text, "the type %s is not supported",
                 symbol->declaration->unsupported);
        note(survey, text, symbol->name);
    } else {
        check_type(survey, symbol->declaration->dtype, symbol->name);
    }
}

static void check_graph(struct survey *survey, const struct graph *graph) {
    for (const struct node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const struct op *op;
        struct error why;
        if (op_find(node, &op, &why) < 0)
            note(survey, why.text, node->name);

        for (size_t i = 0; i < node->attribute_count; i++) {
            const struct attribute *attribute = &node->attributes[i];
            if (attribute->type == ATTRIBUTE_GRAPH)
                check_graph(survey, attribute->graph);
            else if (attribute->type == ATTRIBUTE_INT && strcmp(attribute->name, "to") == 0 &&
                     attribute->ints[0] != DTYPE_F64)
                check_type(survey, (enum dtype)attribute->ints[0], node->name);
        }
    }
}

int list_unsupported(const struct model *model, const struct caps *caps, unsupported_report *report,
                     void *context, struct error *err) {
    AUTO(arena) *arena = arena_new(LIMIT_COMPILER_BYTES);
    struct survey survey = {.model = model, .caps = caps, .arena = arena};

    if (!arena)
        return error_no_memory(err);
    check_graph(&survey, model->graph);
    ARRAY_FOREACH (symbol, &model->symbols)
        check_symbol(&survey, symbol);
    if (survey.out_of_memory)
        return error_no_memory(err);

    for (const struct finding *found = survey.findings; found < survey.findings + survey.count;
         found++) {
        char text[sizeof err->text];
        if (found->count == 1)
            snprintf(text, sizeof text, "%.600s ('%.200s')", found->text, found->example);
        else
            snprintf(text, sizeof text, "%.600s ('%.200s' and %zu more)", found->text,
                     found->example, found->count - 1);
        report(context, text);
    }
    return (int)survey.count;
}
