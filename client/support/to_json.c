#include "to_json.h"

#include <math.h>
#include <string.h>

#include "text.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

enum {
    JSON_DIGITS = 15
};

json_t *json_from_text(const char *text) {
    AUTO_FREE char *valid = malloc(strlen(text) * strlen(REPLACEMENT_CHARACTER) + 1);
    char *end = valid;

    if (!valid)
        return NULL;
    while (*text) {
        wchar_t character = 0;
        size_t length = decode_character(text, &character);

        end = length > 0 ? mempcpy(end, text, length) : stpcpy(end, REPLACEMENT_CHARACTER);
        text += MAX(length, 1);
    }
    return json_stringn(valid, (size_t)(end - valid));
}

json_t *json_from_real(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_with_field(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_with_item(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *json_from_shape(const struct shape *shape) {
    json_t *list = json_array();

    for (uint32_t axis = 0; axis < shape->rank; axis++)
        list = json_with_item(list, json_integer(shape->dims[axis]));
    return list;
}

static json_t *json_from_children(const vki_report *node) {
    bool is_list = vki_report_kind_of(node) == VKI_REPORT_LIST;
    json_t *result = is_list ? json_array() : json_object();

    for (size_t i = 0; i < vki_report_count(node); i++) {
        const vki_report *child = vki_report_at(node, i);
        result = is_list ? json_with_item(result, json_from_report(child))
                         : json_with_field(result, vki_report_name(child), json_from_report(child));
    }
    return result;
}

json_t *json_from_error(const vki_error *err) {
    const char *code = err->code == ERROR_USAGE ? "usage" : vki_status_name(err->code);

    return json_pack("{ssso}", "code", code, "text", json_from_text(err->text));
}

json_t *json_from_report(const vki_report *node) {
    switch (vki_report_kind_of(node)) {
    case VKI_REPORT_BOOL:
        return json_boolean(vki_report_integer(node));
    case VKI_REPORT_INTEGER:
        return json_integer(vki_report_integer(node));
    case VKI_REPORT_REAL:
        return json_from_real(vki_report_real(node));
    case VKI_REPORT_TEXT:
        return json_from_text(vki_report_text(node));
    case VKI_REPORT_LIST:
    case VKI_REPORT_RECORD:
        return json_from_children(node);
    default:
        return json_null();
    }
}

int print_json(FILE *stream, json_t *root, vki_error *err) {
    if (!root)
        return fail_no_memory(err);

    int result = json_dumpf(root, stream, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(JSON_DIGITS));
    json_decref(root);
    if (result != 0 || fputc('\n', stream) == EOF)
        return fail(err, VKI_ERROR_IO, "cannot write: %m");
    return 0;
}
