#include "array.h"

#include <inttypes.h>
#include <math.h>

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00,
    HALF_FRACTION_BITS = 10,
    HALF_LEAST_EXPONENT = -14,
};

static size_t multiply_or_saturate(size_t a, size_t b) {
    size_t product = 0;

    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

struct shape shape_of(uint32_t rank, const int64_t *dims) {
    struct shape shape = {MIN(rank, LIMIT_RANK)};

    for (uint32_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = dims[axis];
    return shape;
}

size_t shape_elements(const struct shape *shape) {
    size_t count = 1;

    for (uint32_t axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return SIZE_MAX;
        count = multiply_or_saturate(count, (size_t)shape->dims[axis]);
    }
    return count;
}

size_t array_bytes(const struct array *array) {
    return multiply_or_saturate(shape_elements(&array->shape), vki_dtype_size(array->dtype));
}

int array_allocate(struct array *array, vki_error *err) {
    size_t bytes = array_bytes(array);

    if (bytes > PTRDIFF_MAX)
        return fail(err, VKI_ERROR_LIMIT, "the shape %s is too large",
                    shape_format(&array->shape).text);
    array->data = calloc(1, MAX(bytes, 1));
    return array->data ? 0 : fail_no_memory(err);
}

bool dtype_is_float(vki_dtype dtype) {
    return dtype == VKI_FLOAT16 || dtype == VKI_FLOAT32 || dtype == VKI_FLOAT64;
}

static double decode_half(uint16_t half) {
    int magnitude = half & ~HALF_SIGN;
    int steps = MAX((magnitude >> HALF_FRACTION_BITS) - 1, 0);
    double value = ldexp(magnitude - (steps << HALF_FRACTION_BITS),
                         steps + HALF_LEAST_EXPONENT - HALF_FRACTION_BITS);

    if (magnitude >= HALF_INFINITY)
        value = magnitude == HALF_INFINITY ? INFINITY : NAN;
    return half & HALF_SIGN ? -value : value;
}

static uint16_t encode_half(double value) {
    int sign = signbit(value) ? HALF_SIGN : 0;

    if (!isfinite(value))
        return isnan(value) ? HALF_NAN : sign | HALF_INFINITY;
    int exponent = MAX(ilogb(value), HALF_LEAST_EXPONENT);
    /* A significand that rounds up to the next power of two carries into the exponent. */
    long magnitude = ((exponent - HALF_LEAST_EXPONENT) << HALF_FRACTION_BITS) +
                     lrint(ldexp(fabs(value), HALF_FRACTION_BITS - exponent));
    return (uint16_t)(sign | MIN(magnitude, HALF_INFINITY));
}

double array_get(const struct array *array, size_t index) {
    switch (array->dtype) {
    case VKI_FLOAT16:
        return decode_half(((const uint16_t *)array->data)[index]);
    case VKI_FLOAT32:
        return ((const float *)array->data)[index];
    case VKI_FLOAT64:
        return ((const double *)array->data)[index];
    case VKI_INT8:
        return ((const int8_t *)array->data)[index];
    case VKI_INT16:
        return ((const int16_t *)array->data)[index];
    case VKI_INT32:
        return ((const int32_t *)array->data)[index];
    case VKI_INT64:
        return (double)((const int64_t *)array->data)[index];
    case VKI_UINT16:
        return ((const uint16_t *)array->data)[index];
    case VKI_UINT32:
        return ((const uint32_t *)array->data)[index];
    case VKI_UINT64:
        return (double)((const uint64_t *)array->data)[index];
    default:
        return ((const uint8_t *)array->data)[index];
    }
}

void array_set(struct array *array, size_t index, double value) {
    if (array->dtype == VKI_FLOAT32)
        ((float *)array->data)[index] = (float)value;
    else if (array->dtype == VKI_FLOAT16)
        ((uint16_t *)array->data)[index] = encode_half(value);
    else if (array->dtype == VKI_FLOAT64)
        ((double *)array->data)[index] = value;
    else if (vki_dtype_size(array->dtype) == sizeof(uint8_t))
        ((uint8_t *)array->data)[index] = (uint8_t)llrint(value);
    else if (vki_dtype_size(array->dtype) == sizeof(uint16_t))
        ((uint16_t *)array->data)[index] = (uint16_t)llrint(value);
    else if (vki_dtype_size(array->dtype) == sizeof(uint32_t))
        ((uint32_t *)array->data)[index] = (uint32_t)llrint(value);
    else
        ((int64_t *)array->data)[index] = llrint(value);
}

struct shape_text shape_format(const struct shape *shape) {
    struct shape_text result = {"scalar"};
    size_t length = 0;

    for (uint32_t axis = 0; axis < shape->rank; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   axis > 0 ? "x" : "", shape->dims[axis]);
    return result;
}
