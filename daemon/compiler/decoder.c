#include "compiler/decoder.h"

#include "compiler/static_cache.h"

#define PAST "past_key_values."
#define PRESENT "present."

static const char *const input_names[DECODER_INPUTS] = {
    [DECODER_TOKENS] = "input_ids",
    [DECODER_MASK] = "attention_mask",
    [DECODER_POSITIONS] = "position_ids",
    [DECODER_CACHE_POSITIONS] = "cache_position",
    [DECODER_HAS_PAST] = "use_cache_branch",
    [DECODER_ENCODED] = "encoder_hidden_states",
    [DECODER_ENCODED_MASK] = "encoder_attention_mask",
};

static const char *after(const char *prefix, const char *name) {
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

/* The search starts at `guess`, since presents come in the order of their pasts. */
static size_t find_output(const struct model *model, const char *prefix, const char *rest,
                          size_t guess) {
    const struct graph *graph = model->graph;

    for (size_t i = 0; i < MIN(graph->output_count, 4 * (size_t)LIMIT_DECODER_CACHES); i++) {
        size_t index = (guess + i) % graph->output_count;
        const char *own = after(prefix, model->symbols.items[graph->outputs[index]].name);
        if (own && strcmp(own, rest) == 0)
            return index;
    }
    return NO_PORT;
}

static int add_cache(struct arena *memory, const struct model *model, size_t input,
                     const char *rest, struct decoder *decoder, struct error *err) {
    size_t count = decoder->caches.count;
    size_t output =
        find_output(model, PRESENT, rest, count > 0 ? decoder->caches.items[count - 1].output : 0);

    if (count == LIMIT_DECODER_CACHES)
        return error_set(err, ERROR_LIMIT, "it has more than %d caches", LIMIT_DECODER_CACHES);
    if (output == NO_PORT)
        return error_set(err, ERROR_UNSUPPORTED, "it has no output '" PRESENT "%.200s'", rest);
    if (!ARRAY_PUSH(memory, &decoder->caches,
                    (struct decoder_cache){input, output, strstr(rest, ".encoder.") != NULL}))
        return error_no_memory(err);
    return 0;
}

static int add_input(struct arena *memory, const struct model *model, size_t input,
                     struct decoder *decoder, struct error *err) {
    const char *name = model->symbols.items[model->graph->inputs[input]].name;

    if (after(PAST, name))
        return add_cache(memory, model, input, after(PAST, name), decoder, err);
    for (int role = 0; role < DECODER_INPUTS; role++) {
        if (strcmp(name, input_names[role]) == 0) {
            decoder->inputs[role] = input;
            return 0;
        }
    }
    return error_set(err, ERROR_UNSUPPORTED, "it has an input '%.200s', which is not known", name);
}

/* A branch may test the total length, as a long rotary embedding does. */
static enum cache_use choose_use(const struct model *model, const struct decoder *decoder) {
    const struct graph *graph = model->graph;
    size_t shared = 0;

    if (decoder->inputs[DECODER_MASK] == NO_PORT ||
        decoder->inputs[DECODER_CACHE_POSITIONS] != NO_PORT ||
        decoder->inputs[DECODER_ENCODED] != NO_PORT)
        return CACHE_EXACT;
    for (const struct node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node_is(node, "If"))
            return CACHE_EXACT;
        shared += node_is(node, "GroupQueryAttention");
    }
    if (shared > 0)
        return 2 * shared == decoder->caches.count ? CACHE_SHARED : CACHE_EXACT;
    return decoder->inputs[DECODER_POSITIONS] != NO_PORT ? CACHE_PADDED : CACHE_EXACT;
}

static bool can_pad_cross(const struct model *model, const struct decoder *decoder) {
    if (decoder->use != CACHE_STATIC || decoder->inputs[DECODER_ENCODED] == NO_PORT ||
        decoder->inputs[DECODER_ENCODED_MASK] == NO_PORT)
        return false;

    const struct declaration *encoded =
        model->symbols.items[model->graph->inputs[decoder->inputs[DECODER_ENCODED]]].declaration;
    return encoded->has_shape && encoded->shape.rank == 3 && encoded->shape.dims[1] < 0;
}

static int check_ports(const struct decoder *decoder, struct error *err) {
    if (decoder->inputs[DECODER_TOKENS] == NO_PORT || decoder->logits == NO_PORT)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it needs an input 'input_ids' and an output 'logits'");
    if (decoder->caches.count == 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has no cache; export it with a task that ends in -with-past");
    ARRAY_FOREACH (cache, &decoder->caches)
        if (cache->is_cross && (decoder->inputs[DECODER_HAS_PAST] == NO_PORT ||
                                decoder->inputs[DECODER_ENCODED] == NO_PORT))
            return error_set(err, ERROR_UNSUPPORTED,
                             "it cannot take the first step; use decoder_model_merged.onnx");
    return 0;
}

static int describe(struct arena *memory, const struct model *model, struct decoder *decoder,
                    struct error *err) {
    *decoder = (struct decoder){.logits = find_output(model, "", "logits", 0)};
    for (int role = 0; role < DECODER_INPUTS; role++)
        decoder->inputs[role] = NO_PORT;
    for (size_t i = 0; i < model->graph->required_input_count; i++)
        if (add_input(memory, model, i, decoder, err) < 0)
            return -1;
    if (find_static_branch(memory, model, decoder, err) < 0)
        return -1;
    decoder->use = decoder->branch ? CACHE_STATIC : choose_use(model, decoder);
    decoder->pads_cross = can_pad_cross(model, decoder);
    return check_ports(decoder, err);
}

int decoder_describe(struct arena *memory, const struct model *model, struct decoder *ret,
                     struct error *err) {
    return describe(memory, model, ret, err) < 0 ? error_wrap(err, "the model cannot generate") : 0;
}
