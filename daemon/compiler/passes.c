#include "compiler/passes.h"

#include "compiler/compiler.h"

#define TRACE "trace"
#define EVERY_PASS "all"

/* It takes a twentieth of a plan's time, so only the builds for tests do it. */
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
#define VALIDATES_PASSES true
#else
#define VALIDATES_PASSES false
#endif

static const struct pass {
    const char *name;
    rewrite_function *rewrite;
    sweep_function *sweep;
} passes[] = {
    {"fuse-rotary", fuse_rotary},
    {"raise-curves", raise_curves},
    {"requantise", requantise},
    {"fuse-norms", fuse_norms},
    {"fuse-attention", fuse_attention},
    {"drop-masks", .sweep = drop_masks},
    {"split-rows", split_rows},
    {"compose-moves", .sweep = compose_moves},
    {"interleave", interleave},
    {"compose-views", compose_views},
    {"nest-concats", .sweep = nest_concats},
    {"split-at-concat", split_at_concat},
    {"sink-views", sink_views},
    {"fold-scale", fold_scale},
    {"merge-gates", .sweep = merge_gates},
    {"merge-products", .sweep = merge_products},
};

struct value *sized_literal(struct builder *b, enum dtype dtype, struct shape shape,
                            const void *data) {
    b->varying = !b->fixed_sizes;
    struct value *table = literal(b, dtype, shape, data);
    b->varying = false;
    return table;
}

static bool run_pass(struct builder *b, const struct value_graph *graph, const struct pass *pass) {
    bool changed = false;

    ARRAY_FOREACH (item, &graph->values) {
        struct value *value = *item;
        if (value->folded)
            continue;
        for (uint32_t i = 0; i < value->input_count && changed; i++)
            value->inputs[i] = value_resolve(value->inputs[i]);

        b->node = value->origin;
        struct value *better = pass->rewrite(b, value);
        if (better && better != value) {
            better->use_count += value->use_count;
            value->replacement = better;
            changed = true;
        }
    }
    b->node = NULL;
    return changed;
}

int check_pass_name(const char *name, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(passes); i++)
        if (strcmp(name, passes[i].name) == 0)
            return 0;
    if (strcmp(name, TRACE) == 0 || strcmp(name, EVERY_PASS) == 0)
        return 0;
    return error_set(err, ERROR_INVALID_ARGUMENT,
                     "there is no pass '%.100s'; '" EVERY_PASS "' shows their names", name);
}

static void print_if_asked(struct builder *b, const struct value_graph *graph, const char *pass,
                           const char *print_after) {
    if (print_after && (strcmp(print_after, pass) == 0 || strcmp(print_after, EVERY_PASS) == 0))
        print_graph(b->arena, graph, pass);
}

static void tidy_after(struct builder *b, struct value_graph *graph, const struct pass *pass) {
    value_graph_sort(graph, b->arena);
    if (VALIDATES_PASSES && value_graph_validate(graph, b->err) < 0) {
        error_prefix(b->err, "after the pass %s", pass->name);
        fail_with_error(b);
    }
}

void run_passes(struct builder *b, struct value_graph *graph, const char *print_after) {
    print_if_asked(b, graph, TRACE, print_after);
    for (const struct pass *pass = passes; pass < passes + COUNT_OF(passes); pass++) {
        if (pass->sweep ? pass->sweep(b, graph) : run_pass(b, graph, pass))
            tidy_after(b, graph, pass);
        print_if_asked(b, graph, pass->name, print_after);
    }
}
