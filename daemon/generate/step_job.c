#include "generate/step_job.h"

#include <xxhash.h>

#include "base/half.h"

/* A prompt is read in chunks of these sizes. The last is padded, unless that wastes much. */
static const struct { uint32_t tokens, least; } chunks[] = {{512, 385}, {128, 49}, {16, 2}, {1, 1}};

static uint32_t chunk_for(const struct generation *member, uint32_t capacity) {
    uint32_t left = (uint32_t)member->tokens.count - member->cached;
    size_t i = 0;

    /* The branch for a past was exported for one token at a time. */
    if (member->decoder.inputs[DECODER_HAS_PAST] != NO_PORT)
        return member->cached > 0 ? 1 : left;
    if (member->decoder.use == CACHE_EXACT)
        return MIN(left, chunks[0].tokens);
    while (left < chunks[i].least || member->cached + chunks[i].tokens > capacity)
        i++;
    return chunks[i].tokens;
}

static bool is_greedy(const struct sampling *sampling) {
    return sampling->temperature == 0 || sampling->top_k == 1;
}

static uint32_t past_of(const struct generation *member) {
    if (member->decoder.use == CACHE_EXACT)
        return member->cached;
    return member->decoder.use == CACHE_STATIC && member->cached > 0;
}

static struct decoder_step describe_step(struct cohort *cohort) {
    const struct generation *first = cohort->members[0];
    struct decoder_step step = {SAMPLER_GREEDY, chunk_for(first, cohort->cache->capacity),
                                .stops = FEW_STOP_TOKENS, .past = past_of(first)};

    for (uint32_t i = 0; i < cohort->count; i++) {
        struct generation *member = cohort->members[i];
        const struct sampling *sampling = &member->spec.sampling;
        bool has_few = sampling->top_k > 0 && sampling->top_k <= SAMPLER_FEW_TOKENS;
        if (!is_greedy(sampling))
            step.sampler = MAX(step.sampler, has_few ? SAMPLER_FEW : SAMPLER_ANY);
        if (sampling->penalty != 1)
            step.history = cohort->cache->capacity;
        if (member->spec.stop.count > FEW_STOP_TOKENS)
            step.stops = LIMIT_STOP_TOKENS;
        member->step_tokens = MIN(step.tokens, (uint32_t)member->tokens.count - member->cached);
        member->largest_batch = MAX(member->largest_batch, cohort->count);
    }
    return step;
}

/* It depends on the position alone, so a seed gives the same tokens alone and in a cohort. */
static float draw_for(const struct generation *member) {
    uint64_t position = member->tokens.count;

    return (float)(XXH3_64bits_withSeed(&position, sizeof position, member->spec.sampling.seed) >>
                   40) *
           0x1p-24F;
}

static void write_sampling(uint32_t *row, const struct sampling *sampling) {
    row[CONTROL_TOP_K] = is_greedy(sampling) ? 1 : MIN(sampling->top_k ?: INT32_MAX, INT32_MAX);
    row[CONTROL_TEMPERATURE] = float_to_bits(MAX(sampling->temperature, 1e-10F));
    row[CONTROL_TOP_P] = float_to_bits(sampling->top_p);
    row[CONTROL_PENALTY] = float_to_bits(sampling->penalty);
}

static void write_member(uint32_t *row, const struct generation *member,
                         const struct decoder_step *step) {
    uint32_t *history = row + CONTROL_WORDS + step->tokens;
    uint32_t *stops = history + step->history;

    write_sampling(row, &member->spec.sampling);
    row[CONTROL_PAST] = member->cached;
    row[CONTROL_COUNT] = member->step_tokens;
    if (member->encoded.buffer)
        row[CONTROL_ENCODED] = (uint32_t)member->encoded.dims[1];
    row[CONTROL_DRAW] = float_to_bits(draw_for(member));
    memcpy(row + CONTROL_WORDS, member->tokens.items + member->cached,
           member->step_tokens * sizeof *row);
    for (size_t i = 0; i < step->history; i++)
        history[i] = member->tokens.items[MIN(i, member->tokens.count - 1)];
    for (size_t i = 0; i < step->stops; i++)
        stops[i] = i < member->spec.stop.count ? member->spec.stop.items[i] : UINT32_MAX;
}

/* An empty slot computes the first token of a sequence. */
static void write_controls(const struct cohort *cohort, const struct decoder_step *step,
                           size_t words) {
    for (uint32_t slot = 0; slot < cohort->cache->slots; slot++) {
        write_sampling(cohort->controls + slot * words,
                       &(struct sampling){.top_p = 1, .penalty = 1});
        cohort->controls[slot * words + CONTROL_COUNT] = 1;
        cohort->controls[slot * words + CONTROL_ENCODED] = 1;
    }
    for (uint32_t i = 0; i < cohort->count; i++)
        write_member(cohort->controls + cohort->members[i]->slot.index * words, cohort->members[i],
                     step);
}

static int give_encoded(struct job *job, const struct generation *member, struct error *err) {
    struct input_spec encoded = member->encoded;
    const int64_t one_row[] = {1, 1, encoded.dims[2]};

    if (member->decoder.pads_cross && member->cached > 0)
        encoded.dims = one_row;
    return job_add_input(job, &encoded, err);
}

static int give_inputs(struct job *job, const struct cohort *cohort, size_t words,
                       struct error *err) {
    const struct generation *first = cohort->members[0];
    const struct decoder *decoder = &first->decoder;
    const struct graph *graph = job->handle->loaded->model->graph;
    const struct kv_cache *cache = cohort->cache;

    if (first->encoded.buffer && give_encoded(job, first, err) < 0)
        return -1;
    for (size_t i = 0; i < graph->required_input_count; i++)
        if (!job_has_input(job, i))
            job->inputs[i] = (struct segment_tensor){graph->inputs[i], DTYPE_I32, SHAPE(0)};
    job->inputs[decoder->inputs[DECODER_TOKENS]].shape = SHAPE(cache->slots, (int64_t)words);
    job->input_tensors[decoder->inputs[DECODER_TOKENS]].data = cohort->controls;
    for (size_t i = 0; i < decoder->caches.count; i++) {
        const struct decoder_cache *port = &decoder->caches.items[i];
        const struct kv_tensor *tensor = &cache->tensors[i];
        job->inputs[port->input] =
            (struct segment_tensor){graph->inputs[port->input], tensor->port.dtype,
                                    tensor->port.shape, .replaced_by = (uint32_t)port->output + 1};
        job->input_tensors[port->input] = (struct gpu_tensor){cache->buffer, tensor->offset};
    }
    return 0;
}

static struct job_schedule joint_schedule(const struct cohort *cohort) {
    struct job_schedule schedule = {cohort->members[0]->spec.schedule.priority, .alone = true};

    for (uint32_t i = 0; i < cohort->count; i++) {
        uint64_t deadline_ns = cohort->members[i]->spec.schedule.deadline_ns;
        if (deadline_ns > 0)
            schedule.deadline_ns = MIN(schedule.deadline_ns ?: deadline_ns, deadline_ns);
    }
    return schedule;
}

int step_job_new(struct cohort *cohort, struct error *err) {
    const struct generation_spec *spec = &cohort->members[0]->spec;
    struct decoder_step step = describe_step(cohort);
    size_t words = CONTROL_WORDS + step.tokens + step.history + step.stops;
    AUTO(job) *job = NULL;

    cohort->controls = calloc(cohort->cache->slots * words, sizeof *cohort->controls);
    if (!cohort->controls)
        return error_no_memory(err);
    write_controls(cohort, &step, words);
    if (job_new(&(struct job_outline){spec->source, spec->handle, .output_count = 1}, &job, err) <
            0 ||
        give_inputs(job, cohort, words, err) < 0 ||
        job_add_output(job, &(struct output_spec){"logits"}, err) < 0)
        return -1;
    job->step = step;
    job->schedule = joint_schedule(cohort);
    cohort->job = TAKE(job);
    return 0;
}

struct chosen_token step_job_token(const struct job *job, const struct generation *member) {
    int32_t marked =
        ((const int32_t *)(job->result_memory + job->outputs[0].offset))[member->slot.index];

    return (struct chosen_token){(uint32_t)(marked < 0 ? -1 - marked : marked), marked < 0};
}
