#include "preparation.h"

#include <math.h>
#include <string.h>

/* The grey that detectors are trained to see around a letterboxed picture. */
#define LETTERBOX_GREY (114.0F / 255)

enum {
    RGB = 3,
    RGBA = 4,
    NO_AXIS = -1,
};

static const struct colour imagenet_mean = {true, {0.485, 0.456, 0.406}};
static const struct colour imagenet_std = {true, {0.229, 0.224, 0.225}};
static const struct colour ones = {true, {1, 1, 1}};

/* Where a picture lies in a tensor. Rows are followed by columns; axes before them are a batch. */
struct layout {
    int channel_axis, row_axis;
    uint32_t channels, height, width;
};

static bool is_channel_count(int64_t size, bool with_alpha) {
    return size == 1 || size == RGB || (with_alpha && size == RGBA);
}

static bool find_axes(const struct shape *shape, bool with_alpha, struct layout *layout) {
    int rank = (int)shape->rank;

    if (rank == 2) {
        *layout = (struct layout){.channel_axis = NO_AXIS};
        return true;
    }
    if (rank != 3 && rank != 4)
        return false;

    int64_t first = shape->dims[rank - 3];
    bool last_fits = is_channel_count(shape->dims[rank - 1], with_alpha);
    if (is_channel_count(first, with_alpha) || (first < 0 && !last_fits))
        *layout = (struct layout){.channel_axis = rank - 3, .row_axis = rank - 2};
    else if (last_fits)
        *layout = (struct layout){.channel_axis = rank - 1, .row_axis = rank - 3};
    else
        return false;
    return true;
}

static int measure(const struct shape *shape, struct layout *layout, vki_error *err) {
    int64_t height = shape->dims[layout->row_axis];
    int64_t width = shape->dims[layout->row_axis + 1];

    if (height < 1 || width < 1 || height > LIMIT_PICTURE_PIXELS / width)
        return fail(err, VKI_ERROR_LIMIT, "a picture has 1 to %u pixels, which %s does not",
                    LIMIT_PICTURE_PIXELS, shape_format(shape).text);
    layout->height = (uint32_t)height;
    layout->width = (uint32_t)width;
    layout->channels =
        layout->channel_axis == NO_AXIS ? 1 : (uint32_t)shape->dims[layout->channel_axis];
    return 0;
}

static size_t element_at(const struct layout *layout, size_t pixel, uint32_t channel, bool bgr) {
    if (bgr && layout->channels >= RGB && channel < RGB)
        channel = RGB - 1 - channel;
    if (layout->channel_axis > layout->row_axis)
        return pixel * layout->channels + channel;
    return (size_t)channel * layout->height * layout->width + pixel;
}

/* A free side keeps the picture's size, or its proportions when the other side is fixed. */
static void settle_shape(const struct picture *picture, const struct layout *layout,
                         struct shape *shape) {
    int64_t *height = &shape->dims[layout->row_axis];
    int64_t *width = height + 1;
    double proportion = (double)picture->width / picture->height;

    if (*height < 0)
        *height = *width < 0 ? picture->height : MAX(llround((double)*width / proportion), 1);
    if (*width < 0)
        *width = MAX(llround((double)*height * proportion), 1);
    for (int axis = 0; axis < (int)shape->rank; axis++)
        if (shape->dims[axis] < 0)
            shape->dims[axis] = axis == layout->channel_axis ? RGB : 1;
}

static int choose_defaults(struct preparation *preparation, vki_dtype dtype, bool imagenet,
                           vki_error *err) {
    bool scaled = preparation->mean.given || preparation->std.given || preparation->range > 0;

    if (dtype != VKI_UINT8 && !dtype_is_float(dtype))
        return fail_file(err, "a picture is float or uint8, not %s", vki_dtype_name(dtype));
    if (dtype == VKI_UINT8 && scaled)
        return fail_file(err, "--mean, --std and --range are for floats, and this is uint8");
    if (imagenet && !scaled && dtype != VKI_UINT8) {
        preparation->mean = imagenet_mean;
        preparation->std = imagenet_std;
    }
    if (!preparation->std.given)
        preparation->std = ones;
    if (preparation->range == 0)
        preparation->range = dtype == VKI_UINT8 ? UINT8_MAX : 1;

    for (size_t i = 0; i < RGB; i++) {
        if (preparation->std.values[i] == 0)
            return fail_usage(err, "--std cannot be 0");
        if (preparation->mean.values[i] > preparation->range)
            return fail_usage(err,
                              "--mean is above %g, the value of white; add --range 255 if "
                              "it is meant for samples up to 255",
                              preparation->range);
    }
    return 0;
}

/* Which part of the picture goes to which whole pixels of the tensor. */
struct placement {
    struct box source;
    uint32_t left, top, width, height;
};

static struct placement place(const struct picture *picture, const struct layout *layout,
                              enum resize_mode mode) {
    struct placement at = {
        {0, 0, picture->width, picture->height}, 0, 0, layout->width, layout->height};
    double across = (double)layout->width / picture->width;
    double down = (double)layout->height / picture->height;

    if (mode == RESIZE_CROP) {
        at.source.width = fmin(layout->width / fmax(across, down), picture->width);
        at.source.height = fmin(layout->height / fmax(across, down), picture->height);
        at.source.x = (picture->width - at.source.width) / 2;
        at.source.y = (picture->height - at.source.height) / 2;
    } else if (mode == RESIZE_LETTERBOX) {
        at.width = (uint32_t)fmax(rint(picture->width * fmin(across, down)), 1);
        at.height = (uint32_t)fmax(rint(picture->height * fmin(across, down)), 1);
        at.left = (layout->width - at.width) / 2;
        at.top = (layout->height - at.height) / 2;
    }
    return at;
}

static float pick_sample(const float *pixel, uint32_t channels, uint32_t channel, bool to_grey) {
    if (channels == 1)
        return pixel[0];
    /* The luma of BT.601. */
    return to_grey ? 0.299F * pixel[0] + 0.587F * pixel[1] + 0.114F * pixel[2] : pixel[channel];
}

static void fill_channel(struct array *array, const struct layout *layout, uint32_t channel,
                         const struct preparation *preparation, const struct placement *at,
                         const float *samples, uint32_t sample_channels) {
    double scale = preparation->range / preparation->std.values[channel];
    double shift = -preparation->mean.values[channel] / preparation->std.values[channel];
    size_t index = element_at(layout, 0, channel, preparation->bgr);
    size_t step = element_at(layout, 1, channel, preparation->bgr) - index;

    for (uint32_t y = 0; y < layout->height; y++) {
        for (uint32_t x = 0; x < layout->width; x++, index += step) {
            /* Left of the picture and above it, these wrap around. */
            size_t column = x - at->left;
            size_t row = y - at->top;
            float sample = LETTERBOX_GREY;

            if (column < at->width && row < at->height)
                sample = pick_sample(samples + (row * at->width + column) * sample_channels,
                                     sample_channels, channel, layout->channels == 1);
            array_set(array, index, sample * scale + shift);
        }
    }
}

static struct prepared_text describe(const struct picture *picture, bool resized,
                                     const struct preparation *preparation) {
    static const char *const verbs[] = {[RESIZE_CROP] = ", cropped",
                                        [RESIZE_STRETCH] = ", stretched",
                                        [RESIZE_LETTERBOX] = ", letterboxed"};
    const double *mean = preparation->mean.values;
    const double *std = preparation->std.values;
    struct prepared_text result;
    char scaling[sizeof result.text / 4 * 3] = "";

    if (preparation->mean.given || std[0] != 1)
        (void)snprintf(scaling, sizeof scaling, ", mean %g,%g,%g, std %g,%g,%g", mean[0], mean[1],
                       mean[2], std[0], std[1], std[2]);
    if (snprintf(result.text, sizeof result.text, "%ux%u picture%s, 0 to %g%s", picture->width,
                 picture->height, resized ? verbs[preparation->resize] : "", preparation->range,
                 scaling) < 0)
        result.text[0] = '\0';
    return result;
}

int picture_to_array(const struct picture *picture, struct preparation preparation,
                     bool is_classifier, struct array *array, struct prepared_text *ret_text,
                     vki_error *err) {
    AUTO_FREE float *samples = NULL;
    struct layout layout;

    if (!find_axes(&array->shape, false, &layout))
        return fail_file(err, "a picture needs an input of 1 or 3 channels, NCHW or NHWC");
    settle_shape(picture, &layout, &array->shape);
    if (measure(&array->shape, &layout, err) != 0 ||
        choose_defaults(&preparation, array->dtype, is_classifier && layout.channels == RGB, err) !=
            0)
        return -1;
    if (preparation.resize == RESIZE_DEFAULT)
        preparation.resize = is_classifier ? RESIZE_CROP : RESIZE_STRETCH;

    bool resized = layout.width != picture->width || layout.height != picture->height;
    if (resized && preparation.resize == RESIZE_NONE)
        return fail_file(err, "the picture is %ux%u, but the input takes %ux%u", picture->width,
                         picture->height, layout.width, layout.height);
    struct placement at = place(picture, &layout, preparation.resize);
    if (array_allocate(array, err) != 0 ||
        picture_resample(picture, at.source, at.width, at.height, &samples, err) != 0)
        return -1;
    for (uint32_t channel = 0; channel < layout.channels; channel++)
        fill_channel(array, &layout, channel, &preparation, &at, samples, picture->channels);

    /* A batch of a fixed size gets the picture in every row. */
    size_t row_bytes =
        (size_t)layout.channels * layout.height * layout.width * vki_dtype_size(array->dtype);
    for (size_t start = row_bytes; start < array_bytes(array); start += row_bytes)
        memcpy((uint8_t *)array->data + start, array->data, row_bytes);
    *ret_text = describe(picture, resized, &preparation);
    return 0;
}

static void copy_channel(const struct array *array, const struct layout *layout, uint32_t channel,
                         const struct preparation *preparation, struct picture *picture) {
    bool is_colour = layout->channels >= RGB && channel < RGB;
    double std = is_colour ? preparation->std.values[channel] : 1;
    double mean = is_colour ? preparation->mean.values[channel] : 0;
    double scale = UINT8_MAX / preparation->range;

    for (size_t pixel = 0; pixel < (size_t)layout->height * layout->width; pixel++) {
        double element = array_get(array, element_at(layout, pixel, channel, preparation->bgr));
        double level = (element * std + mean) * scale;
        picture->pixels[pixel * layout->channels + channel] =
            level > 0 ? (uint8_t)lrint(MIN(level, UINT8_MAX)) : 0;
    }
}

int array_to_picture(const struct array *array, struct preparation preparation,
                     struct picture *picture, vki_error *err) {
    const struct shape *shape = &array->shape;
    struct layout layout;

    if (!find_axes(shape, true, &layout) || (shape->rank == 4 && shape->dims[0] != 1))
        return fail_file(err, "the shape %s is not that of one picture of 1, 3 or 4 channels",
                         shape_format(shape).text);
    if (!dtype_is_float(array->dtype))
        preparation = (struct preparation){
            .range = array->dtype == VKI_BOOL ? 1 : UINT8_MAX,
            .bgr = preparation.bgr,
        };
    if (measure(shape, &layout, err) != 0 ||
        choose_defaults(&preparation, VKI_FLOAT32, false, err) != 0)
        return -1;

    *picture = (struct picture){layout.width, layout.height, layout.channels, .sample_bytes = 1};
    if (picture_allocate(picture, err) != 0)
        return -1;
    for (uint32_t channel = 0; channel < layout.channels; channel++)
        copy_channel(array, &layout, channel, &preparation, picture);
    return 0;
}
