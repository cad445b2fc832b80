#include "print.h"

#include <math.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

enum {
    UNICODE_MAX = 0x10ffff,
    JSON_DIGITS = 15,
};

/* The length of the character that starts `text`, or 0 if it is not UTF-8, which is the encoding
 * of the locale that main() sets. */
static size_t decode_character(const char *text, wchar_t *ret) {
    mbstate_t state = {0};
    size_t length = mbrtowc(ret, text, strnlen(text, MB_CUR_MAX), &state);

    return length <= MB_CUR_MAX && *ret <= UNICODE_MAX ? length : 0;
}

/* These make a terminal show the text around them in another order. */
static bool overrides_direction(wchar_t character) {
    return (character >= 0x202a && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

void print_text(FILE *stream, const char *text) {
    while (text && *text) {
        wchar_t character = 0;
        size_t length = decode_character(text, &character);

        if (length > 0 && !iswcntrl((wint_t)character) && !overrides_direction(character))
            text += fwrite(text, 1, length, stream) ?: length;
        else
            fprintf(stream, "\\x%02x", (unsigned char)*text++);
    }
}

void print_label(const char *label) {
    if (!label)
        return;
    print_text(stdout, label);
    printf(": ");
}

void print_tensor(const char *role, const char *name, vki_dtype dtype, const struct shape *shape) {
    printf("%s ", role);
    print_label(name);
    printf("%s %s", vki_dtype_name(dtype), shape_format(shape).text);
}

struct shape_text format_sizes(const vki_report *list) {
    struct shape shape = {.rank = (uint32_t)MIN(vki_report_count(list), LIMIT_RANK)};

    for (uint32_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = vki_report_integer(vki_report_at(list, axis));
    return shape_format(&shape);
}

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

void print_device(const vki_report *status) {
    const vki_report *device = vki_report_get(status, "device");
    bool is_software = strcmp(field_text(device, "type"), "software") == 0;

    printf("device: ");
    print_text(stdout, device ? field_text(device, "name") : "none");
    printf("%s\n", is_software ? " (software on the CPU, not a GPU)" : "");
}

json_t *json_with_device(json_t *object, const vki_report *status) {
    return json_with_field(object, "device", json_from_report(vki_report_get(status, "device")));
}
