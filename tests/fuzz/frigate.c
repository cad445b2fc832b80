/* The Frigate gateway's requests, and the outputs of a model that a client has uploaded. An input
 * is a header, a NUL, and a payload. The payload of a picture is also read as its outputs: a count,
 * then for each a type, a rank, a byte for each size, and the elements. */
#include <string.h>

#include "client/frigate/request.h"
#include "tests/fuzz/target.h"

enum {
    OUTPUT_RANK_MAX = 5
};

static uint8_t take_byte(struct bytes *rest) {
    if (rest->size == 0)
        return 0;
    rest->size--;
    return *rest->data++;
}

static bool take_output(struct bytes *rest, struct array *array) {
    vki_error err;

    array->dtype = take_byte(rest) % (VKI_UINT64 + 1);
    array->shape.rank = take_byte(rest) % (OUTPUT_RANK_MAX + 1);
    for (uint32_t axis = 0; axis < array->shape.rank; axis++)
        array->shape.dims[axis] = take_byte(rest);

    size_t bytes = array_bytes(array);
    if (vki_dtype_size(array->dtype) == 0 || bytes > rest->size)
        return false;
    REQUIRE(array_allocate(array, &err) == 0);
    memcpy(array->data, rest->data, bytes);
    *rest = (struct bytes){rest->data + bytes, rest->size - bytes};
    return true;
}

static void prediction_clear(struct prediction *prediction) {
    for (size_t i = 0; i < DETECTOR_OUTPUTS_MAX; i++)
        array_clear(&prediction->outputs[i]);
}

static void decode(const struct request *request, struct bytes rest) {
    CLEANUP(prediction_clear) struct prediction prediction = {request->size};
    struct detections found;
    vki_error err = {0};

    prediction.output_count = take_byte(&rest) % (DETECTOR_OUTPUTS_MAX + 2);
    for (size_t i = 0; i < MIN(prediction.output_count, DETECTOR_OUTPUTS_MAX); i++)
        if (!take_output(&rest, &prediction.outputs[i]))
            return;
    if (boxes_decode(request->type, &prediction, &found, &err) != 0) {
        REQUIRE(err.code != 0 && err.text[0] != '\0');
        return;
    }
    for (size_t i = 0; i < DETECTIONS_MAX; i++) {
        const struct detection *row = &found.rows[i];
        REQUIRE(row->top >= 0 && row->top <= 1 && row->left >= 0 && row->left <= 1);
        REQUIRE(row->bottom >= 0 && row->bottom <= 1 && row->right >= 0 && row->right <= 1);
        REQUIRE(i == 0 || row->score == 0 || row->score <= found.rows[i - 1].score);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *end = memchr(data, '\0', size);
    struct bytes parts[2] = {{(uint8_t *)data, end ? (size_t)(end - data) : size}};
    struct request request;
    vki_error err = {0};

    if (end)
        parts[1] = (struct bytes){(uint8_t *)end + 1, size - parts[0].size - 1};
    if (request_parse(parts, end ? 2 : 1, &request, &err) != 0)
        REQUIRE(err.code != 0 && err.text[0] != '\0');
    else if (request.kind == REQUEST_PICTURE)
        REQUIRE(array_bytes(&request.picture) == parts[1].size);
    else
        REQUIRE(request.model_name[0] != '.' && !strchr(request.model_name, '/'));
    /* Also when only the payload's size was wrong, which few mutations would get right. */
    if (request.type && end)
        decode(&request, parts[1]);
    return 0;
}
