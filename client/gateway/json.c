#include "json.h"

#include "client/support/text.h"

#define LIMIT_ELEMENTS INT32_MAX

int json_read_object(struct bytes text, json_t **ret, vki_error *err) {
    const size_t skip = byte_order_mark_size(text);
    json_error_t error;

    if (text.size == 0)
        return fail_request(err, "the request has no JSON");
    json_auto_t *root =
        json_loadb((char *)text.data + skip, text.size - skip, JSON_REJECT_DUPLICATES, &error);
    if (!root)
        return fail_request(err, "invalid JSON at byte %d: %s", error.position, error.text);
    if (!json_is_object(root))
        return fail_request(err, "the JSON is not an object");
    *ret = json_incref(root);
    return 0;
}

int json_read_text(const json_t *object, const char *name, const char **ret, vki_error *err) {
    const char *text = json_string_value(json_object_get(object, name));

    if (!text)
        return fail_request(err, "\"%s\" is missing or is not a string", name);
    *ret = text;
    return 0;
}

int json_read_shape(const json_t *object, struct shape *ret, vki_error *err) {
    const json_t *sizes = json_object_get(object, "shape");
    struct shape shape = {0};

    if (!json_is_array(sizes))
        return fail_request(err, "\"shape\" is missing or is not a list");
    if (json_array_size(sizes) > LIMIT_RANK)
        return fail(err, VKI_ERROR_LIMIT, "the shape has more than %d dimensions", LIMIT_RANK);
    for (; shape.rank < json_array_size(sizes); shape.rank++) {
        const json_t *size = json_array_get(sizes, shape.rank);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return fail_request(err, "a size in \"shape\" is not a whole number from 0 up");
        shape.dims[shape.rank] = json_integer_value(size);
    }
    if (shape_elements(&shape) > LIMIT_ELEMENTS)
        return fail(err, VKI_ERROR_LIMIT, "the shape %s has more than %d elements",
                    shape_format(&shape).text, LIMIT_ELEMENTS);
    *ret = shape;
    return 0;
}
