#include "plans/plan_key.h"

#include <xxhash.h>

#define LIMIT_KEY_BYTES GIB

enum {
    HEADER_WORDS = 8
};

static uint64_t data_bytes(const struct segment_tensor *tensor) {
    return tensor->data ? tensor_bytes(tensor->dtype, &tensor->shape) : 0;
}

static uint64_t count_words(const struct segment_tensor *tensors, size_t count) {
    uint64_t words = 0;

    for (size_t i = 0; i < count; i++)
        words += 2 + tensors[i].shape.rank + ceil_div(data_bytes(&tensors[i]), sizeof(uint64_t));
    return words;
}

static uint64_t *write_words(uint64_t *word, const struct segment_tensor *tensors, size_t count) {
    for (const struct segment_tensor *tensor = tensors; count-- > 0; tensor++) {
        *word++ = (uint64_t)tensor->symbol << 32 | (uint64_t)tensor->dtype << 16 |
                  (uint64_t)tensor->shape.rank << 1 | (tensor->data != NULL);
        *word++ = tensor->replaced_by;
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            *word++ = (uint64_t)tensor->shape.dims[axis];

        uint64_t bytes = data_bytes(tensor);
        if (tensor->data && bytes > 0) {
            uint64_t words = ceil_div(bytes, sizeof *word);
            word[words - 1] = 0;
            memcpy(word, tensor->data, bytes);
            word += words;
        }
    }
    return word;
}

int plan_key_init(struct plan_key *key, const struct plan_request *request, struct error *err) {
    const struct segment_request *segment = &request->segment;
    uint64_t words = HEADER_WORDS + count_words(segment->inputs, segment->input_count) +
                     count_words(segment->fetched, segment->fetched_count);

    key->words = NULL;
    if (words > LIMIT_KEY_BYTES / sizeof(uint64_t))
        return error_set(err, ERROR_LIMIT,
                         "the tensors that decide shapes are past the limit of 1 GiB");
    key->bytes = (unsigned)(words * sizeof(uint64_t));
    key->words = words <= PLAN_KEY_LOCAL_WORDS ? key->local : malloc(key->bytes);
    if (!key->words)
        return error_no_memory(err);

    /* A plan keeps its model in memory, so the addresses are not reused while it is cached. */
    key->words[0] = (uintptr_t)request->loaded;
    key->words[1] = (uintptr_t)segment->graph;
    key->words[2] = (uint64_t)segment->turns << 32 | request->precision;
    key->words[3] = segment->first_node;
    key->words[4] = segment->input_count;
    key->words[5] = request->widening;
    key->words[6] = (uint64_t)segment->step.stops << 48 | (uint64_t)segment->step.sampler << 32 |
                    segment->step.tokens;
    key->words[7] = (uint64_t)segment->step.history << 32 | segment->step.past;
    uint64_t *rest = write_words(key->words + HEADER_WORDS, segment->inputs, segment->input_count);
    write_words(rest, segment->fetched, segment->fetched_count);
    key->hash = (unsigned)XXH3_64bits(key->words, key->bytes);
    return 0;
}

void plan_key_reset(struct plan_key *key) {
    if (key->words != key->local)
        free(key->words);
    key->words = NULL;
}

static const struct segment_tensor *
copy_tensors(struct arena *arena, const struct segment_tensor *tensors, size_t count) {
    struct segment_tensor *copies = ARENA_NEW(arena, struct segment_tensor, count + 1);

    for (size_t i = 0; copies && i < count; i++) {
        copies[i] = tensors[i];
        if (!tensors[i].data)
            continue;
        uint64_t bytes = data_bytes(&tensors[i]);
        void *data = arena_alloc(arena, bytes + 1, 1);
        if (!data)
            return NULL;
        copies[i].data = memcpy(data, tensors[i].data, bytes);
    }
    return copies;
}

bool plan_request_copy(struct arena *arena, const struct plan_request *request,
                       struct plan_request *ret) {
    const struct segment_request *segment = &request->segment;

    *ret = *request;
    ret->segment.inputs = copy_tensors(arena, segment->inputs, segment->input_count);
    ret->segment.fetched = copy_tensors(arena, segment->fetched, segment->fetched_count);
    return ret->segment.inputs && ret->segment.fetched;
}
