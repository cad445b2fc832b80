/* Each type of model has a reader, which turns its outputs into candidates. The best candidate is
 * then taken again and again, and takes with it those that overlap it, whatever their class. The
 * thresholds, strides and anchors are those that Frigate's own ONNX detector assumes. */
#include "boxes.h"

#include <math.h>
#include <string.h>

#include "client/gateway/json.h"

#define SCORE_MIN 0.4f
#define OVERLAP_MAX 0.4f

enum {
    BOX_FIELDS = 4,
    OBJECTNESS = 4, /* where a model has it, the classes come after it */
    LEVELS = 3,
    FINEST_STRIDE = 8,
    ANCHORS = 3,
};

struct candidates {
    struct detection *items;
    size_t count, capacity;
    bool not_finite, no_memory;
    float *converted[DETECTOR_OUTPUTS_MAX];
};

struct model_type {
    const char *name;
    int (*read)(const struct prediction *prediction, struct candidates *found, vki_error *err);
    size_t least_outputs;
    float overlap_max;
};

/* A matrix with a row for each box that the model proposes. */
struct table {
    const float *values;
    size_t rows, columns, row_step, column_step;
};

static float cell(const struct table *table, size_t row, size_t column) {
    return table->values[row * table->row_step + column * table->column_step];
}

static struct table transposed(struct table table) {
    return (struct table){table.values, table.columns, table.rows, table.column_step,
                          table.row_step};
}

static int misshapen(const struct prediction *prediction, size_t index, const char *expected,
                     vki_error *err) {
    return fail_request(err, "output %zu has the shape %s, and should be %s", index,
                        shape_format(&prediction->outputs[index].shape).text, expected);
}

/* NULL without memory. */
static const float *output_floats(const struct prediction *prediction, size_t index,
                                  struct candidates *found) {
    const struct array *array = &prediction->outputs[index];
    size_t count = shape_elements(&array->shape);

    if (array->dtype == VKI_FLOAT32 && count > 0)
        return array->data;
    float *floats = found->converted[index] = calloc(count + 1, sizeof *floats);
    for (size_t i = 0; floats && i < count; i++)
        floats[i] = (float)array_get(array, i);
    return floats;
}

/* An output's last two dimensions; any others must be 1. */
static int read_table(const struct prediction *prediction, size_t index, struct candidates *found,
                      struct table *ret, vki_error *err) {
    const struct shape *shape = &prediction->outputs[index].shape;
    size_t columns = shape->rank > 0 ? (size_t)shape->dims[shape->rank - 1] : 1;
    size_t rows = shape->rank > 1 ? (size_t)shape->dims[shape->rank - 2] : 1;

    for (uint32_t axis = 0; axis + 2 < shape->rank; axis++)
        if (shape->dims[axis] != 1)
            return misshapen(prediction, index, "a matrix", err);
    *ret = (struct table){output_floats(prediction, index, found), rows, columns, columns, 1};
    return ret->values ? 0 : fail_no_memory(err);
}

/* The label and score of the row's highest column from `first` on. */
static struct detection best_class(const struct table *table, size_t row, size_t first) {
    float best = -INFINITY;
    size_t place = first;

    for (size_t column = first; column < table->columns && !isnan(best); column++) {
        float score = cell(table, row, column);
        if (!(score <= best)) {
            best = score;
            place = column;
        }
    }
    return (struct detection){.label = (float)(place - first), .score = best};
}

/* A score that is not a number passes, so that add() notices it. */
static bool is_likely(struct detection box) {
    return !(box.score <= SCORE_MIN);
}

static struct detection around(struct detection box, float x, float y, float width, float height) {
    box.left = x - width / 2;
    box.right = x + width / 2;
    box.top = y - height / 2;
    box.bottom = y + height / 2;
    return box;
}

static struct detection around_row(struct detection box, const struct table *table, size_t row) {
    return around(box, cell(table, row, 0), cell(table, row, 1), cell(table, row, 2),
                  cell(table, row, 3));
}

static struct detection with_corners(struct detection box, const struct table *table, size_t row,
                                     size_t first) {
    box.left = cell(table, row, first);
    box.top = cell(table, row, first + 1);
    box.right = cell(table, row, first + 2);
    box.bottom = cell(table, row, first + 3);
    return box;
}

static struct detection from_pixels(struct detection box, struct picture_size picture) {
    box.left /= (float)picture.width;
    box.right /= (float)picture.width;
    box.top /= (float)picture.height;
    box.bottom /= (float)picture.height;
    return box;
}

/* What is not a number stays so. */
static float within_picture(float coordinate) {
    return coordinate < 0 ? 0 : coordinate > 1 ? 1 : coordinate;
}

static struct detection clipped(struct detection box) {
    box.left = within_picture(box.left);
    box.right = within_picture(box.right);
    box.top = within_picture(box.top);
    box.bottom = within_picture(box.bottom);
    return box;
}

static void add(struct candidates *found, struct detection box) {
    if (!isfinite(box.label + box.score + box.top + box.left + box.bottom + box.right)) {
        found->not_finite = true;
        return;
    }
    if (found->count == found->capacity) {
        size_t capacity = 2 * MAX(found->capacity, DETECTIONS_MAX);
        struct detection *grown = reallocarray(found->items, capacity, sizeof *grown);
        if (!grown) {
            found->no_memory = true;
            return;
        }
        found->items = grown;
        found->capacity = capacity;
    }
    found->items[found->count++] = box;
}

/* YOLOv3, v4 and v7: an output for each stride, with the sigmoid already applied. */
static int read_anchor_level(const struct prediction *prediction, size_t level,
                             struct candidates *found, vki_error *err) {
    static const struct {
        float width, height;
    } anchors[LEVELS][ANCHORS] = {
        {{12, 16}, {19, 36}, {40, 28}},
        {{36, 75}, {76, 55}, {72, 146}},
        {{142, 110}, {192, 243}, {459, 401}},
    };
    const struct shape *shape = &prediction->outputs[level].shape;
    const int64_t stride = FINEST_STRIDE << level;

    if (shape->rank != 4 || shape->dims[0] != 1 || shape->dims[1] % ANCHORS != 0 ||
        shape->dims[1] / ANCHORS <= OBJECTNESS + 1 ||
        shape->dims[2] != howmany(prediction->picture.height, stride) ||
        shape->dims[3] != howmany(prediction->picture.width, stride))
        return misshapen(prediction, level,
                         "1 x 3(5 + classes) x rows x columns, at strides 8, 16 and 32 in turn",
                         err);

    size_t fields = (size_t)shape->dims[1] / ANCHORS;
    size_t across = (size_t)shape->dims[3];
    size_t cells = (size_t)shape->dims[2] * across;
    const float *values = output_floats(prediction, level, found);
    if (!values)
        return fail_no_memory(err);
    for (size_t anchor = 0; anchor < ANCHORS; anchor++) {
        struct table table = {values + anchor * fields * cells, cells, fields, 1, cells};
        for (size_t row = 0; row < cells; row++) {
            struct detection box = best_class(&table, row, OBJECTNESS + 1);
            box.score *= cell(&table, row, OBJECTNESS);
            if (!is_likely(box))
                continue;
            size_t x = row % across, y = row / across;
            box = around(box, (2 * cell(&table, row, 0) - 0.5f + (float)x) * (float)stride,
                         (2 * cell(&table, row, 1) - 0.5f + (float)y) * (float)stride,
                         powf(2 * cell(&table, row, 2), 2) * anchors[level][anchor].width,
                         powf(2 * cell(&table, row, 3), 2) * anchors[level][anchor].height);
            add(found, clipped(from_pixels(box, prediction->picture)));
        }
    }
    return 0;
}

/* YOLOv8 and v9: centres and sizes in pixels, then a score for each class. The longer dimension is
 * taken to count the boxes. */
static int read_yolo_matrix(const struct prediction *prediction, struct candidates *found,
                            vki_error *err) {
    struct table table;

    if (read_table(prediction, 0, found, &table, err) != 0)
        return -1;
    if (table.rows < table.columns)
        table = transposed(table);
    if (table.columns <= BOX_FIELDS)
        return misshapen(prediction, 0, "1 x (4 + classes) x boxes", err);
    for (size_t row = 0; row < table.rows; row++) {
        struct detection box = best_class(&table, row, BOX_FIELDS);
        if (is_likely(box))
            add(found, from_pixels(around_row(box, &table, row), prediction->picture));
    }
    return 0;
}

static int read_yolo(const struct prediction *prediction, struct candidates *found,
                     vki_error *err) {
    if (prediction->output_count == 1)
        return read_yolo_matrix(prediction, found, err);
    if (prediction->output_count > LEVELS)
        return fail_request(err, "the model has %zu outputs, and should have at most %d",
                            prediction->output_count, LEVELS);
    for (size_t level = 0; level < prediction->output_count; level++)
        if (read_anchor_level(prediction, level, found, err) != 0)
            return -1;
    return 0;
}

/* A row for each cell of each stride's grid: an offset in the cell, and logarithms of the size. */
static int read_yolox(const struct prediction *prediction, struct candidates *found,
                      vki_error *err) {
    const struct picture_size picture = prediction->picture;
    struct table table;
    int64_t cells = 0;
    size_t row = 0;

    if (read_table(prediction, 0, found, &table, err) != 0)
        return -1;
    for (int64_t stride = FINEST_STRIDE; stride < FINEST_STRIDE << LEVELS; stride *= 2)
        cells += (picture.width / stride) * (picture.height / stride);
    if (table.rows != (size_t)cells || table.columns <= OBJECTNESS + 1)
        return misshapen(prediction, 0, "1 x (cells at strides 8, 16 and 32) x (5 + classes)", err);

    for (int64_t stride = FINEST_STRIDE; stride < FINEST_STRIDE << LEVELS; stride *= 2)
        for (int64_t y = 0; y < picture.height / stride; y++)
            for (int64_t x = 0; x < picture.width / stride; x++, row++) {
                struct detection box = best_class(&table, row, OBJECTNESS + 1);
                box.score *= cell(&table, row, OBJECTNESS);
                if (!is_likely(box))
                    continue;
                box = around(box, (cell(&table, row, 0) + (float)x) * (float)stride,
                             (cell(&table, row, 1) + (float)y) * (float)stride,
                             expf(cell(&table, row, 2)) * (float)stride,
                             expf(cell(&table, row, 3)) * (float)stride);
                add(found, from_pixels(box, picture));
            }
    return 0;
}

/* The model has already chosen its boxes. A negative class ends a list that is padded. */
static int read_yolonas(const struct prediction *prediction, struct candidates *found,
                        vki_error *err) {
    enum {
        CORNERS = 1,
        SCORE = 5,
        LABEL = 6,
        FIELDS = 7,
    };
    struct table table;

    if (read_table(prediction, 0, found, &table, err) != 0)
        return -1;
    if (table.columns != FIELDS)
        return misshapen(prediction, 0, "boxes x 7, as the flat export format gives it", err);
    for (size_t row = 0; row < table.rows && !(cell(&table, row, LABEL) < 0); row++) {
        struct detection box = {cell(&table, row, LABEL), cell(&table, row, SCORE)};
        add(found, from_pixels(with_corners(box, &table, row, CORNERS), prediction->picture));
    }
    return 0;
}

/* Centres and sizes as fractions; then logits, of which the first is for the background. */
static int read_rfdetr(const struct prediction *prediction, struct candidates *found,
                       vki_error *err) {
    struct table boxes;
    struct table logits;

    if (read_table(prediction, 0, found, &boxes, err) != 0 ||
        read_table(prediction, 1, found, &logits, err) != 0)
        return -1;
    if (boxes.columns != BOX_FIELDS)
        return misshapen(prediction, 0, "1 x boxes x 4", err);
    if (logits.rows != boxes.rows || logits.columns < 2)
        return misshapen(prediction, 1, "1 x boxes x (1 + classes)", err);
    for (size_t row = 0; row < boxes.rows; row++) {
        struct detection box = best_class(&logits, row, 1);
        float sum = 0;
        for (size_t column = 0; column < logits.columns; column++)
            sum += expf(cell(&logits, row, column) - box.score);
        box.score = 1 / sum;
        if (is_likely(box))
            add(found, around_row(box, &boxes, row));
    }
    return 0;
}

/* Labels, corners in pixels, and scores. */
static int read_dfine(const struct prediction *prediction, struct candidates *found,
                      vki_error *err) {
    struct table labels;
    struct table boxes;
    struct table scores;

    if (read_table(prediction, 0, found, &labels, err) != 0 ||
        read_table(prediction, 1, found, &boxes, err) != 0 ||
        read_table(prediction, 2, found, &scores, err) != 0)
        return -1;
    if (boxes.columns != BOX_FIELDS)
        return misshapen(prediction, 1, "1 x boxes x 4", err);
    if (labels.rows != 1 || labels.columns != boxes.rows)
        return misshapen(prediction, 0, "1 x boxes", err);
    if (scores.rows != 1 || scores.columns != boxes.rows)
        return misshapen(prediction, 2, "1 x boxes", err);
    for (size_t row = 0; row < boxes.rows; row++) {
        struct detection box = {cell(&labels, 0, row), cell(&scores, 0, row)};
        if (is_likely(box))
            add(found, from_pixels(with_corners(box, &boxes, row, 0), prediction->picture));
    }
    return 0;
}

static const struct model_type model_types[] = {
    {"yologeneric", read_yolo, 1, OVERLAP_MAX}, {"yolox", read_yolox, 1, OVERLAP_MAX},
    {"yolonas", read_yolonas, 1, INFINITY},     {"rfdetr", read_rfdetr, 2, OVERLAP_MAX},
    {"dfine", read_dfine, 3, OVERLAP_MAX},
};

int model_type_find(const char *name, const struct model_type **ret, vki_error *err) {
    for (size_t i = 0; i < COUNT_OF(model_types); i++)
        if (strcmp(model_types[i].name, name) == 0) {
            *ret = &model_types[i];
            return 0;
        }
    return fail(err, VKI_ERROR_UNSUPPORTED,
                "the model type '%s' is not supported; set Frigate's model_type to yolo-generic, "
                "yolox, yolonas, rfdetr or dfine",
                name);
}

static float area(float width, float height) {
    return fmaxf(width, 0) * fmaxf(height, 0);
}

/* The intersection over the union. */
static float overlap(const struct detection *a, const struct detection *b) {
    float shared = area(fminf(a->right, b->right) - fmaxf(a->left, b->left),
                        fminf(a->bottom, b->bottom) - fmaxf(a->top, b->top));
    float both = area(a->right - a->left, a->bottom - a->top) +
                 area(b->right - b->left, b->bottom - b->top) - shared;

    return both > 0 ? shared / both : 0;
}

static struct detection take_best(struct candidates *found, float overlap_max) {
    size_t place = 0;
    size_t kept = 0;

    for (size_t i = 1; i < found->count; i++)
        if (found->items[i].score > found->items[place].score)
            place = i;
    struct detection best = found->items[place];
    for (size_t i = 0; i < found->count; i++)
        if (i != place && !(overlap(&best, &found->items[i]) > overlap_max))
            found->items[kept++] = found->items[i];
    found->count = kept;
    return best;
}

static void candidates_clear(struct candidates *found) {
    free(found->items);
    for (size_t i = 0; i < DETECTOR_OUTPUTS_MAX; i++)
        free(found->converted[i]);
}

int boxes_decode(const struct model_type *type, const struct prediction *prediction,
                 struct detections *ret, vki_error *err) {
    CLEANUP(candidates_clear) struct candidates found = {0};

    if (prediction->output_count < type->least_outputs)
        return fail_request(err, "a model of type %s has %zu outputs, and this one has %zu",
                            type->name, type->least_outputs, prediction->output_count);
    if (type->read(prediction, &found, err) != 0)
        return fail_within(err, "as a model of type %s", type->name);
    if (found.no_memory)
        return fail_no_memory(err);
    if (found.not_finite)
        return fail(err, VKI_ERROR_BAD_DATA, "the model gave a box or a score that is not finite");

    *ret = (struct detections){0};
    for (size_t i = 0; i < DETECTIONS_MAX && found.count > 0; i++)
        ret->rows[i] = clipped(take_best(&found, type->overlap_max));
    return 0;
}
