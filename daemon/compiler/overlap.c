/* Lets a large input cross the bus beside the arithmetic that follows from it.
 *
 * That part of the graph is built again for each of a few chunks along the input's first axis, and
 * the chunks' results are concatenated. They write one storage, so they end in successive levels,
 * and each dispatch runs as late as it can. So every level holds one chunk's transfer, and one
 * stage of the arithmetic for each of the chunks beside it. A large output gains nothing from the
 * same. */
#include <math.h>

#include "compiler/compilation.h"
#include "compiler/separable.h"
#include "kernels/attention.h"
#include "kernels/recurrent.h"
#include "ops/core/product.h"

/* Of a chunk's transfer, so that the barrier after it counts for little. */
#define CHUNK_SECONDS_MIN 40e-6
/* Of the arithmetic, over the transfer's time. Chunks take longer than their share of the whole. */
#define ARITHMETIC_MAX 0.7
#define ARITHMETIC_MIN 0.15
/* The share of the peak that kernels reach. */
#define EFFICIENCY 0.45

enum {
    CHUNKS_MIN = 4,
    CHUNKS_MAX = 16,
    ENDS_TRIED = 32,
};

struct member {
    int64_t stride;      /* as in separable.h; 0 if no part is asked for, -1 if two kinds are */
    uint32_t inner_uses; /* by members, and in parts */
    bool is_inside;
    struct value *chunk; /* the one that is being built */
};

/* Values that only their last, the root, hands on. */
struct region {
    struct compilation *c;
    int64_t rows; /* along the input's first axis that is longer than one */
    int64_t chunks;
    double transfer_seconds;
    struct value *root;
    struct member *members; /* by the values' index */
};

static struct member *member_of(const struct region *region, const struct value *value) {
    return &region->members[value->index];
}

static double kernel_seconds(const struct compilation *c, const struct value *value) {
    const struct caps *caps = c->builder.caps;
    bool has_halves = c->options.precision == PRECISION_FP16 || value->dtype == DTYPE_F16;
    double elements = (double)value_count(value);
    double terms = 1;

    if (value->kind != VALUE_KERNEL)
        return 0;
    if (is_product(value))
        terms = (double)value_columns(value->inputs[1]);
    if (value_is_kernel(value, &attention_kernel))
        terms = 4 * (double)value->inputs[1]->shape.dims[value->shape.rank - 2];
    double bytes = (elements + (double)value_count(value->inputs[0])) * (has_halves ? 2 : 4);
    return fmax(2 * elements * terms / (has_halves ? caps->matrix_flops : caps->flops),
                bytes / caps->bytes_per_second) /
           EFFICIENCY;
}

/* The axis of which a chunk is one slice, or AXIS_MIXED. */
static int chunk_axis(const struct region *region, const struct value *value, int64_t stride) {
    int axis = stride > 0 && value_count(value) > 0 ? axis_of_parts(value, stride, region->rows)
                                                    : AXIS_MIXED;

    return axis != AXIS_MIXED &&
                   shape_span(&value->shape, axis, value->shape.rank) == stride * region->rows
               ? axis
               : AXIS_MIXED;
}

static int64_t input_stride(const struct region *region, const struct value *value,
                            uint32_t input) {
    return source_stride(value, member_of(region, value)->stride, region->rows, input);
}

static bool can_join(const struct region *region, const struct value *value) {
    const struct member *member = member_of(region, value);

    if (value->folded || value->input_count == 0 || value->kind == VALUE_BROADCAST ||
        (value != region->root && member->inner_uses != value->use_count) ||
        chunk_axis(region, value, member->stride) == AXIS_MIXED)
        return false;
    for (uint32_t i = 0; i < value->input_count; i++) {
        int64_t stride = input_stride(region, value, i);
        if (stride != 0 && chunk_axis(region, value->inputs[i], stride) == AXIS_MIXED)
            return false;
    }
    return true;
}

static void join(struct region *region, const struct value *value) {
    member_of(region, value)->is_inside = true;
    for (uint32_t i = 0; i < value->input_count; i++) {
        struct member *source = member_of(region, value->inputs[i]);
        int64_t stride = input_stride(region, value, i);
        if (stride == 0)
            continue;
        source->stride = source->stride == 0 || source->stride == stride ? stride : -1;
        source->inner_uses++;
    }
}

/* Backwards from the root. Returns the time of the arithmetic. */
static double grow(struct region *region, struct value *root) {
    double seconds = 0;
    int64_t kernels = 0;

    memset(region->members, 0, (root->index + 1) * sizeof *region->members);
    region->root = root;
    if (value_count(root) % region->rows == 0)
        member_of(region, root)->stride = value_count(root) / region->rows;
    for (size_t index = root->index + 1; index-- > 0;) {
        const struct value *value = region->c->graph.values.items[index];
        if (!can_join(region, value))
            continue;
        double longer = seconds + kernel_seconds(region->c, value);
        if (value->kind == VALUE_KERNEL &&
            (longer > ARITHMETIC_MAX * region->transfer_seconds || ++kernels > region->chunks))
            continue;
        seconds = longer;
        join(region, value);
    }
    return seconds;
}

/* Leaves what follows from `input`. */
static void trim(struct region *region, const struct value *input) {
    for (size_t index = 0; index <= region->root->index; index++) {
        const struct value *value = region->c->graph.values.items[index];
        bool follows = false;
        for (uint32_t i = 0; i < value->input_count; i++)
            follows |= value->inputs[i] == input || member_of(region, value->inputs[i])->is_inside;
        member_of(region, value)->is_inside &= follows;
    }
}

static struct value *build_member(const struct region *region, const struct value *value,
                                  int64_t first, int64_t rows) {
    struct builder *b = &region->c->builder;
    struct value **inputs = ARENA_NEW(b->arena, struct value *, value->input_count);
    struct shape shape = value->shape;
    int64_t *size = &shape.dims[chunk_axis(region, value, member_of(region, value)->stride)];

    b->node = value->origin;
    *size = *size / region->rows * rows;
    for (uint32_t i = 0; i < value->input_count; i++) {
        struct value *whole = value->inputs[i];
        int axis = chunk_axis(region, whole, input_stride(region, value, i));
        int64_t row = axis == AXIS_MIXED ? 0 : whole->shape.dims[axis] / region->rows;
        inputs[i] = member_of(region, whole)->chunk
                        ?: (row == 0 ? whole : slice(b, whole, axis, first * row, rows * row));
    }
    return rebuild(b, value, inputs, shape);
}

static void build_chunks(const struct region *region) {
    struct compilation *c = region->c;
    struct value *root = region->root;
    struct value *chunks[CHUNKS_MAX];
    int64_t rows = (int64_t)ceil_div(region->rows, region->chunks);
    size_t count = 0;

    for (int64_t first = 0; first < region->rows; first += rows) {
        for (size_t index = 0; index <= root->index; index++)
            if (region->members[index].is_inside)
                region->members[index].chunk = build_member(region, c->graph.values.items[index],
                                                            first, MIN(rows, region->rows - first));
        chunks[count++] = member_of(region, root)->chunk;
    }
    root->replacement = concat(&c->builder, chunks, count,
                               chunk_axis(region, root, member_of(region, root)->stride));
    c->builder.node = NULL;
    value_graph_sort(&c->graph, c->builder.arena);
}

/* False if the input is too small. */
static bool start_region(struct compilation *c, const struct value *input, struct region *ret) {
    double bytes = (double)value_count(input) * (double)dtype_size(input->dtype);

    *ret = (struct region){c, 1, .transfer_seconds = bytes / c->builder.caps->bus_bytes_per_second};
    for (int axis = 0; axis < input->shape.rank && ret->rows == 1; axis++)
        ret->rows = input->shape.dims[axis];
    ret->chunks =
        MIN((int64_t)fmin(ret->transfer_seconds / CHUNK_SECONDS_MIN, CHUNKS_MAX), ret->rows);
    if (ret->chunks < CHUNKS_MIN)
        return false;
    ret->members = ARENA_NEW(c->builder.arena, struct member, c->graph.values.count);
    return true;
}

/* Whether all that follows from the input goes through `root`. */
static bool encloses(struct region *region, struct value *root, const struct value *input) {
    double seconds = grow(region, root);
    const struct member *member = member_of(region, input);

    trim(region, input);
    return member->inner_uses == input->use_count &&
           member->stride == value_count(input) / region->rows &&
           seconds >= ARITHMETIC_MIN * region->transfer_seconds &&
           member_of(region, root)->is_inside;
}

/* The region may end at any stored value, and ends at the last that will do. */
static bool split_input(struct compilation *c, const struct value *input) {
    struct value *ends[ENDS_TRIED];
    struct region region;
    size_t count = 0;

    if (!start_region(c, input, &region))
        return false;

    bool *follows = ARENA_NEW(c->builder.arena, bool, c->graph.values.count);
    follows[input->index] = true;
    for (size_t index = input->index; index < c->graph.values.count && count < ENDS_TRIED;
         index++) {
        const struct value *value = c->graph.values.items[index];
        for (uint32_t i = 0; i < value->input_count; i++)
            follows[index] |= follows[value->inputs[i]->index];
        struct value *source = value->input_count > 0 ? value->inputs[0] : NULL;
        if (source && follows[source->index] && value->kind != VALUE_ELEMENTWISE &&
            !value_is_view(source))
            ends[count++] = source;
    }
    while (count-- > 0) {
        if (encloses(&region, ends[count], input)) {
            build_chunks(&region);
            return true;
        }
    }
    return false;
}

/* A job's tensors cannot be bound in repeated dispatches, and those may fall between the chunks. */
static bool is_straight(const struct value_graph *graph) {
    ARRAY_FOREACH (value, &graph->values)
        if ((*value)->is_state || value_is_of_repeat(*value) ||
            value_is_kernel(*value, &recurrent_kernel))
            return false;
    return true;
}

void overlap_upload(struct compilation *c) {
    const struct value *input = NULL;

    if (c->builder.caps->bus_bytes_per_second == 0 || !is_straight(&c->graph))
        return;
    ARRAY_FOREACH (value, &c->graph.values)
        if ((*value)->kind == VALUE_INPUT && (!input || value_count(*value) > value_count(input)))
            input = *value;
    if (input && split_input(c, input))
        c->chunked_input = input->port + 1;
}
