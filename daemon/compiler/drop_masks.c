/* A known mask that is a band becomes the bounds of its attention, and is neither computed nor
 * stored. */
#include "compiler/bands.h"
#include "compiler/passes.h"
#include "kernels/attention.h"

enum {
    MASK_INPUT = 3
};

static struct value *within_band(struct builder *b, const struct value *attention,
                                 struct band band) {
    struct attention_attributes attributes =
        *(const struct attention_attributes *)attention->kernel.attributes;
    struct shape scores = attention->inputs[MASK_INPUT]->shape;
    int64_t queries = scores.dims[scores.rank - 2];
    int64_t keys = scores.dims[scores.rank - 1];
    int32_t *tails = ARENA_NEW(b->arena, int32_t, queries);
    struct value *inputs[MASK_INPUT + 1];

    for (int64_t query = 0; query < queries; query++)
        tails[query] = (int32_t)(keys - 1 - band.most - query);
    scores.dims[scores.rank - 1] = 1;
    memcpy(inputs, attention->inputs, sizeof inputs);
    inputs[MASK_INPUT] =
        broadcast(b, sized_literal(b, DTYPE_I32, SHAPE(queries, 1), tails), scores);
    attributes.replaces = false;
    attributes.window = band.window;
    attributes.bounded = attributes.window > 0 || band.most < keys - 1;
    return kernel_value(b, &attention_kernel, &attributes, sizeof attributes, inputs,
                        MASK_INPUT + attributes.bounded, attention->dtype, attention->shape);
}

/* The mask without its repeats, if it is known and a whole matrix. */
static struct value *known_mask(const struct value *value) {
    if (!value_is_kernel(value, &attention_kernel) || value->input_count <= MASK_INPUT)
        return NULL;

    const struct attention_attributes *attributes = value->kernel.attributes;
    if (attributes->bounded || attributes->bias)
        return NULL;

    struct value *mask = value_without_broadcast(value->inputs[MASK_INPUT]);
    return mask->known && value_columns(mask) >= KNOWN_KEYS_MIN && value_rows(mask) > 1 &&
                   value_rows(mask) == value_rows(value)
               ? mask
               : NULL;
}

bool drop_masks(struct builder *b, const struct value_graph *graph) {
    /* By the index of the mask, which layers share. */
    struct band **bands = NULL;
    uint64_t host_work = 0;
    bool changed = false;

    ARRAY_FOREACH (item, &graph->values) {
        struct value *value = *item;
        struct value *mask = known_mask(value);
        if (!mask)
            continue;
        b->node = value->origin;
        bands = bands ?: ARENA_NEW(b->arena, struct band *, graph->values.count);
        if (!bands[mask->index]) {
            struct band band = find_band(b, mask, &host_work);
            bands[mask->index] = arena_copy(b->arena, &band, sizeof band);
        }
        if (bands[mask->index]->found) {
            value->replacement = within_band(b, value, *bands[mask->index]);
            changed = true;
        }
    }
    b->node = NULL;
    return changed;
}
