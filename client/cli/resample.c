/* A separable bicubic filter, widened when shrinking so that it also removes aliasing. Rows are
 * filtered first, then columns; both passes clip the filter's overshoot. */
#include <math.h>

#include "picture.h"

#define CUBIC_RADIUS 2.0

/* The taps of every target pixel along one axis. */
struct filter {
    struct span {
        uint32_t first, count;
    } * spans;
    float *weights; /* `stride` for each target pixel */
    size_t stride;
};

static void filter_clear(struct filter *filter) {
    free(filter->spans);
    free(filter->weights);
}

/* The Catmull-Rom spline. */
static double cubic(double distance) {
    double x = fabs(distance);

    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < CUBIC_RADIUS ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static int filter_init(struct filter *filter, uint32_t source_size, double start, double length,
                       uint32_t target_size, vki_error *err) {
    double step = length / target_size;
    double width = fmax(step, 1);
    bool is_copy = step == 1 && start == floor(start);
    double radius = is_copy ? 0.5 : CUBIC_RADIUS * width;

    filter->stride = (size_t)ceil(radius) * 2 + 1;
    filter->spans = calloc(target_size, sizeof *filter->spans);
    filter->weights = calloc(target_size * filter->stride, sizeof *filter->weights);
    if (!filter->spans || !filter->weights)
        return fail_no_memory(err);

    for (uint32_t i = 0; i < target_size; i++) {
        double centre = start + (i + 0.5) * step;
        uint32_t first = (uint32_t)fmax(centre - radius + 0.5, 0);
        uint32_t count = (uint32_t)fmin(centre + radius + 0.5, source_size) - first;
        float *weights = filter->weights + i * filter->stride;
        float sum = 0;

        for (uint32_t tap = 0; tap < count; tap++) {
            weights[tap] = (float)cubic((first + tap + 0.5 - centre) / width);
            sum += weights[tap];
        }
        for (uint32_t tap = 0; tap < count; tap++)
            weights[tap] /= sum;
        filter->spans[i] = (struct span){first, count};
    }
    return 0;
}

/* All channels of a pixel go through one vector, so rows of floats need LANES to spare. */
#define LANES 4
typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
typedef int32_t lane_mask __attribute__((vector_size(sizeof(lanes))));

static lanes clip(lanes values) {
    const lanes ones = {1, 1, 1, 1};
    lane_mask inside = (values > 0) & (values < 1);

    return (lanes)(((lane_mask)values & inside) | ((lane_mask)ones & (values >= 1)));
}

/* `levels` has the value of each 8-bit sample, which saves a division. */
static void load_row(const struct picture *picture, uint32_t y, const float *levels,
                     float *restrict samples) {
    const uint8_t *row = picture->pixels + y * picture_row_bytes(picture);
    size_t count = (size_t)picture->width * picture->channels;

    if (picture->sample_bytes == 1)
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++)
            samples[i] = levels[row[i]];
    else
        for (size_t i = 0; i < count; i++)
            samples[i] = (float)(row[2 * i] << 8 | row[2 * i + 1]) / UINT16_MAX;
}

static void filter_row(const struct filter *filter, const float *source, size_t channels,
                       uint32_t width, float *restrict target) {
    for (uint32_t x = 0; x < width; x++) {
        const float *weights = filter->weights + x * filter->stride;
        const float *pixels = source + filter->spans[x].first * channels;
        lanes sum = {0};

#pragma GCC unroll 4
        for (uint32_t tap = 0; tap < filter->spans[x].count; tap++)
            sum += weights[tap] * *(const lanes *)(pixels + tap * channels);
        *(lanes *)(target + x * channels) = clip(sum);
    }
}

/* `rows` is a ring of the last `filter->stride` filtered rows, each `pitch` floats long. */
static void blend_rows(const struct filter *filter, uint32_t y, const float *rows, size_t pitch,
                       size_t count, float *restrict target) {
    const float *weights = filter->weights + y * filter->stride;
    struct span span = filter->spans[y];
    size_t first_slot = span.first % filter->stride;

    for (size_t start = 0; start < count; start += LANES) {
        size_t slot = first_slot;
        lanes sum = {0};

        for (uint32_t tap = 0; tap < span.count; tap++) {
            sum += weights[tap] * *(const lanes *)(rows + slot * pitch + start);
            slot = slot + 1 == filter->stride ? 0 : slot + 1;
        }
        *(lanes *)(target + start) = clip(sum);
    }
}

int picture_resample(const struct picture *picture, struct box box, uint32_t width, uint32_t height,
                     float **ret, vki_error *err) {
    CLEANUP(filter_clear) struct filter across = {0};
    CLEANUP(filter_clear) struct filter down = {0};

    if (filter_init(&across, picture->width, box.x, box.width, width, err) != 0 ||
        filter_init(&down, picture->height, box.y, box.height, height, err) != 0)
        return -1;

    size_t count = (size_t)width * picture->channels;
    size_t pitch = roundup(count, LANES) + LANES;
    AUTO_FREE float *source =
        calloc((size_t)picture->width * picture->channels + LANES, sizeof(float));
    AUTO_FREE float *rows = calloc(down.stride * pitch, sizeof(float));
    float *result = source && rows ? calloc(height * count + LANES, sizeof(float)) : NULL;
    if (!result)
        return fail_no_memory(err);

    float levels[UINT8_MAX + 1];
    for (size_t level = 0; level < COUNT_OF(levels); level++)
        levels[level] = (float)level / UINT8_MAX;

    uint32_t next = down.spans[0].first;
    for (uint32_t y = 0; y < height; y++) {
        for (; next < down.spans[y].first + down.spans[y].count; next++) {
            load_row(picture, next, levels, source);
            filter_row(&across, source, picture->channels, width,
                       rows + next % down.stride * pitch);
        }
        blend_rows(&down, y, rows, pitch, count, result + y * count);
    }
    *ret = result;
    return 0;
}
