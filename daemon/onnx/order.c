/* The last step, on symbols alone: finds what each node reads through its subgraphs, puts the nodes
 * in an order in which they can run, and notes each symbol's last use. A file that is in order
 * keeps its order. */
#include "onnx/importer.h"

enum progress {
    UNVISITED,
    VISITING,
    PLACED,
};

/* What is known of a symbol. */
struct facts {
    size_t producer;  /* 1 + the index of the node that defines it in its graph, or 0 */
    uint64_t mark;    /* of the last list that took it */
    bool overridable; /* a job may replace its initializer */
};

struct ordering {
    struct onnx_import *import;
    struct facts *facts;
    uint64_t mark;
};

struct symbol_list {
    ARRAY(symbol_id) ids;
};

/* A node on its way to its place. */
struct visit {
    struct node node;
    struct symbol_list reads; /* what its subgraphs read from outside, then its inputs */
    size_t next_read;
    struct visit *waiting; /* the node that is placed once this one is */
    enum progress progress;
};

static int order_graph(struct ordering *o, struct graph *graph, struct symbol_list *outer_reads);

/* Drops the repeats and NO_SYMBOL. */
static void keep_distinct(struct ordering *o, struct symbol_list *list) {
    size_t kept = 0;

    o->mark++;
    ARRAY_FOREACH (id, &list->ids) {
        if (*id == NO_SYMBOL || o->facts[*id].mark == o->mark)
            continue;
        o->facts[*id].mark = o->mark;
        list->ids.items[kept++] = *id;
    }
    list->ids.count = kept;
}

static void set_captures(struct ordering *o, struct node *node, const struct symbol_list *reads) {
    const struct model *model = o->import->model;
    symbol_id *captures = ARENA_NEW(model->memory, symbol_id, reads->ids.count);

    node->captures = captures;
    ARRAY_FOREACH (id, &reads->ids)
        if (!model->symbols.items[*id].constant || o->facts[*id].overridable)
            captures[node->capture_count++] = *id;
}

static int find_reads(struct ordering *o, struct visit *visit) {
    struct node *node = &visit->node;

    for (size_t i = 0; i < node->attribute_count; i++) {
        const struct attribute *attribute = &node->attributes[i];
        if (attribute->type == ATTRIBUTE_GRAPH &&
            order_graph(o, (struct graph *)attribute->graph, &visit->reads) < 0)
            return error_wrap(o->import->err, "node '%.150s' (%.60s)", node->name, node->op_type);
    }
    keep_distinct(o, &visit->reads);
    if (visit->reads.ids.count > 0)
        set_captures(o, node, &visit->reads);
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != NO_SYMBOL)
            ARRAY_PUSH(o->import->scratch, &visit->reads.ids, node->inputs[i]);
    return 0;
}

static void note_use(struct ordering *o, const struct graph *graph, symbol_id id, size_t position,
                     struct symbol_list *outer_reads) {
    if (o->import->owners.items[id] == graph->id)
        o->import->model->symbols.items[id].last_use = (int64_t)position;
    else
        ARRAY_PUSH(o->import->scratch, &outer_reads->ids, id);
}

/* A graph whose nodes are being placed. */
struct placing {
    const struct graph *graph;
    struct visit *visits;
    struct node *placed;
    size_t placed_count;
    struct symbol_list *outer_reads;
};

/* Places a node after all that it depends on. A loop, since chains are too long for recursion. */
static int place(struct ordering *o, struct placing *p, struct visit *visit) {
    while (visit) {
        visit->progress = VISITING;
        if (visit->next_read == visit->reads.ids.count) {
            ARRAY_FOREACH (id, &visit->reads.ids)
                note_use(o, p->graph, *id, p->placed_count, p->outer_reads);
            p->placed[p->placed_count++] = visit->node;
            visit->progress = PLACED;
            visit = visit->waiting;
            continue;
        }

        symbol_id id = visit->reads.ids.items[visit->next_read++];
        if (o->import->owners.items[id] != p->graph->id || o->facts[id].producer == 0)
            continue;
        struct visit *producer = &p->visits[o->facts[id].producer - 1];
        if (producer->progress == VISITING)
            return invalid_model(o->import,
                                 "the graph has a cycle: node '%.150s' (%.60s) reads '%.200s', "
                                 "which depends on that node",
                                 visit->node.name, visit->node.op_type,
                                 o->import->model->symbols.items[id].name);
        if (producer->progress == UNVISITED) {
            producer->waiting = visit;
            visit = producer;
        }
    }
    return 0;
}

/* Adds what the graph reads from outside itself to `outer_reads`. */
static int order_graph(struct ordering *o, struct graph *graph, struct symbol_list *outer_reads) {
    struct placing p = {
        .graph = graph,
        .visits = ARENA_NEW(o->import->scratch, struct visit, graph->node_count),
        .placed = ARENA_NEW(o->import->model->memory, struct node, graph->node_count),
        .outer_reads = outer_reads,
    };

    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = &graph->nodes[i];
        p.visits[i].node = *node;
        if (find_reads(o, &p.visits[i]) < 0)
            return -1;
        for (size_t k = 0; k < node->output_count; k++)
            if (node->outputs[k] != NO_SYMBOL)
                o->facts[node->outputs[k]].producer = i + 1;
    }
    for (size_t i = 0; i < graph->node_count; i++)
        if (p.visits[i].progress == UNVISITED && place(o, &p, &p.visits[i]) < 0)
            return -1;
    for (size_t i = 0; i < graph->output_count; i++)
        note_use(o, graph, graph->outputs[i], graph->node_count, outer_reads);
    graph->nodes = p.placed;
    return 0;
}

int order_model(struct onnx_import *import, struct graph *graph) {
    struct ordering o = {
        .import = import,
        .facts = ARENA_NEW(import->scratch, struct facts, import->model->symbols.count),
    };
    struct symbol_list outer_reads = {0};

    for (size_t i = graph->required_input_count; i < graph->input_count; i++)
        o.facts[graph->inputs[i]].overridable = true;
    return order_graph(&o, graph, &outer_reads);
}
