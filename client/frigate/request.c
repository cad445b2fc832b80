#include "request.h"

#include <string.h>

#include "client/gateway/json.h"

enum {
    LIMIT_HEADER_BYTES = 64 << 10,
    COLOURS = 3,
};

int picture_size_of(const struct shape *shape, struct picture_size *ret, vki_error *err) {
    static const struct {
        unsigned batch, colour, height, width;
    } orders[] = {{0, 1, 2, 3}, {0, 3, 1, 2}, {2, 3, 0, 1}, {3, 2, 0, 1}};
    const int64_t *dims = shape->dims;

    for (size_t i = 0; shape->rank == 4 && i < COUNT_OF(orders); i++)
        if (dims[orders[i].batch] == 1 && dims[orders[i].colour] == COLOURS &&
            shape_elements(shape) > 0) {
            *ret = (struct picture_size){dims[orders[i].width], dims[orders[i].height]};
            return 0;
        }
    return fail_request(err, "the shape %s is not that of one picture in three colours",
                        shape_format(shape).text);
}

static int parse_dtype(const char *name, vki_dtype *ret, vki_error *err) {
    for (vki_dtype dtype = VKI_FLOAT32; dtype <= VKI_UINT64; dtype++)
        if (vki_dtype_size(dtype) > 0 && strcmp(vki_dtype_name(dtype), name) == 0) {
            *ret = dtype;
            return 0;
        }
    return fail(err, VKI_ERROR_UNSUPPORTED, "the element type '%s' is not supported", name);
}

static int parse_picture(const json_t *header, struct bytes payload, struct request *request,
                         vki_error *err) {
    struct array *picture = &request->picture;
    const char *dtype = NULL;
    const char *type = NULL;

    if (json_read_shape(header, &picture->shape, err) != 0 ||
        picture_size_of(&picture->shape, &request->size, err) != 0 ||
        json_read_text(header, "dtype", &dtype, err) != 0 ||
        parse_dtype(dtype, &picture->dtype, err) != 0 ||
        json_read_text(header, "model_type", &type, err) != 0 ||
        model_type_find(type, &request->type, err) != 0)
        return -1;
    if (payload.size != array_bytes(picture))
        return fail_request(err, "a %s picture of %s takes %zu bytes, but %zu came", dtype,
                            shape_format(&picture->shape).text, array_bytes(picture), payload.size);
    picture->data = payload.data;
    return 0;
}

static int parse_model_name(const json_t *header, struct request *request, vki_error *err) {
    const char *name = NULL;

    if (json_read_text(header, "model_name", &name, err) != 0)
        return -1;
    if (!name[0] || name[0] == '.' || strchr(name, '/') || strlen(name) > NAME_MAX)
        return fail_request(
            err, "a model's name has 1 to %d bytes, no slash and no dot first, unlike '%s'",
            NAME_MAX, name);
    memcpy(request->model_name, name, strlen(name) + 1);
    return 0;
}

int request_parse(const struct bytes *parts, size_t count, struct request *ret, vki_error *err) {
    json_auto_t *header = NULL;

    *ret = (struct request){.kind = REQUEST_PICTURE};
    if (count == 0)
        return fail_request(err, "the request is empty");
    if (parts[0].size > LIMIT_HEADER_BYTES)
        return fail(err, VKI_ERROR_LIMIT, "the header is over the limit of 64 KiB");
    if (json_read_object(parts[0], &header, err) != 0)
        return -1;
    if (json_is_true(json_object_get(header, "model_request")))
        ret->kind = REQUEST_MODEL_QUERY;
    else if (json_is_true(json_object_get(header, "model_data")))
        ret->kind = REQUEST_MODEL_UPLOAD;

    size_t expected = ret->kind == REQUEST_MODEL_QUERY ? 1 : 2;
    if (count != expected)
        return fail_request(err, "the request has %s parts than %zu",
                            count < expected ? "fewer" : "more", expected);
    if (ret->kind == REQUEST_PICTURE)
        return parse_picture(header, parts[1], ret, err);
    if (ret->kind == REQUEST_MODEL_UPLOAD)
        ret->model = parts[1];
    return parse_model_name(header, ret, err);
}
