/* The KServe gateway's paths and bodies. An input is a path, a newline, JSON, a NUL, and binary
 * tensors. What is accepted is written as a response and must read back the same. */
#include <string.h>

#include "client/kserve/route.h"
#include "client/kserve/tensors.h"
#include "tests/fuzz/target.h"

static struct bytes take_until(struct bytes *rest, int separator) {
    const uint8_t *end = memchr(rest->data, separator, rest->size);
    struct bytes taken = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t used = MIN(taken.size + 1, rest->size);

    *rest = (struct bytes){rest->data + used, rest->size - used};
    return taken;
}

static void parse_path(struct bytes line) {
    AUTO_FREE char *path = strndup((char *)line.data, line.size);
    struct route route;
    vki_error err = {0};

    if (route_parse("POST", path, &route, &err) == 0)
        REQUIRE(route.endpoint == ENDPOINT_INDEX || route.model[0] != '\0');
    else
        REQUIRE(err.code == VKI_ERROR_NOT_FOUND || err.code == ERROR_METHOD);
}

static void read_back(struct bytes body, size_t json_bytes, const struct array *expected) {
    CLEANUP(inference_clear) struct inference echo = {0};
    size_t split = json_bytes ?: body.size;
    /* A response is a request once its list of tensors has the other name. */
    uint8_t *key = memmem(body.data, split, "\"outputs\":[", strlen("\"outputs\":["));
    const char renamed[] = {' ', '"', 'i', 'n'};
    vki_error err = {0};

    REQUIRE(key);
    memcpy(key, renamed, sizeof renamed);
    REQUIRE(inference_parse((struct bytes){body.data, split},
                            (struct bytes){body.data + split, body.size - split}, &echo,
                            &err) == 0);
    const struct array *found = &echo.inputs[0].array;
    REQUIRE(found->dtype == expected->dtype && array_bytes(found) == array_bytes(expected));
    REQUIRE(found->dtype == VKI_BOOL ||
            memcmp(found->data, expected->data, array_bytes(found)) == 0);
}

static void echo_input(const struct inference_input *input, const char *id, bool binary) {
    CLEANUP(array_clear) struct array aligned = {input->array.dtype, input->array.shape};
    CLEANUP(bytes_clear) struct bytes body = {0};
    size_t json_bytes = 0;
    vki_error err = {0};

    REQUIRE(array_allocate(&aligned, &err) == 0);
    memcpy(aligned.data, input->array.data, array_bytes(&aligned));
    struct inference_output output = {input->name, binary, aligned};
    struct inference response = {.id = id, .outputs = &output, .output_count = 1};
    if (inference_format(&response, "model", &body, &json_bytes, &err) == 0)
        read_back(body, json_bytes, &aligned);
    else
        REQUIRE(!binary && err.code == VKI_ERROR_BAD_DATA);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(inference_clear) struct inference inference = {0};
    struct bytes rest = {(uint8_t *)data, size};
    vki_error err = {0};

    parse_path(take_until(&rest, '\n'));
    struct bytes json = take_until(&rest, '\0');
    if (inference_parse(json, rest, &inference, &err) != 0) {
        REQUIRE(err.code != 0 && err.text[0] != '\0');
        return 0;
    }
    for (size_t i = 0; i < inference.input_count; i++) {
        const struct inference_input *input = &inference.inputs[i];
        REQUIRE(array_bytes(&input->array) <= MAX(rest.size, inference_parse_cost(json)));
        echo_input(input, inference.id, inference.binary_outputs);
    }
    return 0;
}
