#include "generate/generation.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "generate/cohort.h"
#include "generate/kept_caches.h"

enum {
    /* A cross cache's room doubles from here, so that generations have the same. */
    CROSS_CAPACITY_MIN = 128
};

static const struct model *model_of(const struct generation *generation) {
    return generation->spec.handle->loaded->model;
}

static const struct generation_config *config_of(const struct generation *generation) {
    return &generation->spec.handle->options.generation;
}

static int check_sampling(const struct sampling *sampling, struct error *err) {
    if (!(sampling->temperature >= 0 && isfinite(sampling->temperature)))
        return error_set(err, ERROR_INVALID_ARGUMENT, "the temperature is %g; expected 0 or more",
                         sampling->temperature);
    if (!(sampling->top_p > 0 && sampling->top_p <= 1))
        return error_set(err, ERROR_INVALID_ARGUMENT, "top_p is %g; expected up to 1",
                         sampling->top_p);
    if (!(sampling->penalty > 0 && isfinite(sampling->penalty)))
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "the repetition penalty is %g; expected more than 0", sampling->penalty);
    return 0;
}

static int64_t cross_capacity_for(const struct decoder *decoder, int64_t length) {
    int64_t capacity = CROSS_CAPACITY_MIN;

    if (!decoder->pads_cross)
        return length;
    while (capacity < MIN(length, LIMIT_CONTEXT))
        capacity *= 2;
    return MAX(capacity, length);
}

static int take_encoded(struct generation *generation, const struct input_spec *encoded,
                        struct error *err) {
    size_t input = generation->decoder.inputs[DECODER_ENCODED];
    const struct model *model = model_of(generation);

    if (!encoded != (input == NO_PORT))
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         encoded ? "the model takes no encoder's result"
                                 : "the model needs its encoder's result");
    if (!encoded)
        return 0;
    if (!encoded->buffer || encoded->rank != 3 || encoded->dims[0] != 1 || encoded->dims[1] < 1)
        return error_set(err, ERROR_INVALID_ARGUMENT,
                         "the encoder's result must be [1, length, size], in a buffer");

    const int64_t *dims = arena_copy(generation->memory, encoded->dims, 3 * sizeof *dims);
    if (!dims)
        return error_no_memory(err);
    generation->encoded =
        (struct input_spec){model->symbols.items[model->graph->inputs[input]].name,
                            encoded->dtype,
                            3,
                            dims,
                            buffer_ref(encoded->buffer),
                            encoded->offset};
    generation->cross_capacity = cross_capacity_for(&generation->decoder, dims[1]);
    return 0;
}

static int describe_layer(const struct generation *generation, const struct decoder_cache *cache,
                          struct kv_layer *ret, struct error *err) {
    const struct model *model = model_of(generation);
    const struct symbol *past = &model->symbols.items[model->graph->inputs[cache->input]];
    const struct declaration *declared = past->declaration;
    const int64_t *dims = declared->shape.dims;

    if (declared->has_shape && declared->shape.rank == 4 && dtype_is_float(declared->dtype))
        *ret = (struct kv_layer){declared->dtype, dims[1],
                                 dims[3] > 0 ? dims[3] : config_of(generation)->head_size,
                                 cache->is_cross ? generation->cross_capacity : 0};
    if (ret->heads < 1 || ret->size < 1)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the model cannot generate: '%.200s' is not floats of [batch, heads, "
                         "length, size] with known heads and size",
                         past->name);
    return 0;
}

static int describe_layers(struct generation *generation, struct error *err) {
    size_t count = generation->decoder.caches.count;
    struct kv_layer *layers = ARENA_NEW(generation->memory, struct kv_layer, count);

    if (!layers)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        if (describe_layer(generation, &generation->decoder.caches.items[i], &layers[i], err) < 0)
            return -1;
    generation->layers = (struct kv_layers){count, layers};
    return 0;
}

/* Where neither the graph nor the configuration gives it, the model's own lookup fails. */
static int64_t vocabulary_of(const struct generation *generation) {
    const struct model *model = model_of(generation);
    const struct declaration *logits =
        model->symbols.items[model->graph->outputs[generation->decoder.logits]].declaration;

    if (logits && logits->has_shape && logits->shape.rank == 3 && logits->shape.dims[2] > 0)
        return logits->shape.dims[2];
    return config_of(generation)->vocabulary ?: INT32_MAX;
}

static int take_prompt(struct generation *generation, const uint32_t *prompt, size_t count,
                       struct error *err) {
    int64_t vocabulary = vocabulary_of(generation);

    if (count == 0 && generation->encoded.buffer) {
        prompt = &config_of(generation)->start_token;
        count = 1;
    }
    if (count == 0)
        return error_set(err, ERROR_INVALID_ARGUMENT, "the prompt has no token");
    if (count > generation->context)
        return error_set(err, ERROR_LIMIT,
                         "the prompt has %zu tokens, past the model's context of %" PRIu32, count,
                         generation->context);
    for (size_t i = 0; i < count; i++) {
        if (prompt[i] >= vocabulary)
            return error_set(err, ERROR_INVALID_ARGUMENT,
                             "the token %" PRIu32 " is past the model's vocabulary of %" PRId64,
                             prompt[i], vocabulary);
        if (!ARRAY_PUSH(NULL, &generation->tokens, prompt[i]))
            return error_no_memory(err);
    }
    generation->prompt_count = count;
    return 0;
}

static int fill_in(struct generation *generation, const uint32_t *prompt, size_t count,
                   const struct input_spec *encoded, struct error *err) {
    if (decoder_describe(generation->memory, model_of(generation), &generation->decoder, err) < 0)
        return -1;
    if (!config_of(generation)->is_given)
        return error_set(
            err, ERROR_INVALID_ARGUMENT,
            "the model came without its config.json or genai_config.json; load its folder");
    generation->context = MIN(config_of(generation)->context ?: LIMIT_CONTEXT, LIMIT_CONTEXT);
    generation->spec.schedule.alone |= generation->decoder.use == CACHE_EXACT;
    if (check_sampling(&generation->spec.sampling, err) < 0 ||
        take_encoded(generation, encoded, err) < 0 || describe_layers(generation, err) < 0)
        return -1;
    return take_prompt(generation, prompt, count, err);
}

int generation_new(const struct generation_spec *spec, const uint32_t *prompt, size_t count,
                   const struct input_spec *encoded, struct generation **ret, struct error *err) {
    AUTO(arena) *memory = arena_new(LIMIT_COMPILER_BYTES);
    struct generation *generation = memory ? ARENA_NEW(memory, struct generation, 1) : NULL;

    if (!generation)
        return error_no_memory(err);
    generation->memory = TAKE(memory);
    generation->spec = *spec;
    model_handle_ref(spec->handle);
    if (fill_in(generation, prompt, count, encoded, err) < 0) {
        generation_free(generation);
        return -1;
    }
    *ret = generation;
    return 0;
}

void generation_drop_cache(struct generation *generation) {
    kv_cache_free(TAKE(generation->slot.cache));
    generation->cached = 0;
}

void generation_free(struct generation *generation) {
    generation_drop_cache(generation);
    buffer_free(generation->encoded.buffer);
    model_handle_free(generation->spec.handle);
    free(generation->tokens.items);
    arena_free(generation->memory);
}

void generation_start(struct generation *generation) {
    generation->started_ns = clock_ns();
    kept_caches_take(generation);
    generation->reused = generation->cached;
    generation_settle(generation);
}

void generation_resume(struct generation *generation) {
    if (!generation->is_paused)
        return;
    generation->is_paused = false;
    if (!generation->cohort)
        generation_settle(generation);
}

void generation_cancel(struct generation *generation) {
    generation->is_cancelled = true;
    if (generation->cohort)
        cohort_review(generation->cohort);
    else
        generation_settle(generation);
}

static enum finish finish_after(const struct generation *generation, struct chosen_token token) {
    if (token.stops)
        return FINISH_STOP_TOKEN;
    if (generation->tokens.count - generation->prompt_count == generation->spec.max_new)
        return FINISH_MAX_NEW;
    return generation->tokens.count > generation->context ? FINISH_CONTEXT_FULL : FINISH_NONE;
}

void generation_advance(struct generation *generation, struct chosen_token token) {
    generation->cached += generation->step_tokens;
    if (generation->cached < generation->tokens.count || generation_is_over(generation))
        return;
    if (!ARRAY_PUSH(NULL, &generation->tokens, token.number)) {
        error_format(&generation->error, ERROR_NO_MEMORY, "out of host memory");
        return;
    }
    generation->last_token_ns = clock_ns();
    generation->first_token_ns = generation->first_token_ns ?: generation->last_token_ns;
    generation->finish = finish_after(generation, token);
    generation->is_paused = !generation->emit(generation, token.number);
}

bool generation_is_over(struct generation *generation) {
    uint64_t deadline_ns = generation->spec.schedule.deadline_ns;

    if (generation->finish != FINISH_NONE || generation->error.code != ERROR_NONE)
        return true;
    if (generation->is_cancelled)
        error_format(&generation->error, ERROR_CANCELLED, "the generation was cancelled");
    else if (deadline_ns > 0 && clock_ns() >= deadline_ns)
        error_format(&generation->error, ERROR_DEADLINE, "the deadline passed after %zu new tokens",
                     generation->tokens.count - generation->prompt_count);
    return generation->error.code != ERROR_NONE;
}

void generation_settle(struct generation *generation) {
    if (!generation_is_over(generation) &&
        (generation->is_paused || cohort_start(generation, &generation->error) == 0))
        return;
    kept_caches_put(generation);
    generation->answer(generation);
}
