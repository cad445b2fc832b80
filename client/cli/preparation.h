/* Between pictures and tensors: a sample from 0 to 1 becomes (sample * range - mean) / std. */
#pragma once

#include "array.h"
#include "picture.h"

enum resize_mode {
    RESIZE_DEFAULT,
    RESIZE_CROP,      /* the largest centred part that has the input's proportions */
    RESIZE_STRETCH,   /* the whole picture, whatever its proportions */
    RESIZE_LETTERBOX, /* the whole picture, centred between grey bars */
    RESIZE_NONE,
};

struct colour {
    bool given;
    double values[3]; /* red, green, blue */
};

/* What is zero or not given takes a default that suits the model. */
struct preparation {
    enum resize_mode resize;
    double range;
    struct colour mean, std;
    bool bgr;
};

struct prepared_text {
    char text[200];
};

/* The caller sets the array's type and shape, with -1 for sizes that are free; this settles them
 * and gives it data. `ret_text` says what was done. */
int picture_to_array(const struct picture *picture, struct preparation preparation,
                     bool is_classifier, struct array *array, struct prepared_text *ret_text,
                     vki_error *err);

/* The way back, for an array that is shaped like one picture. Takes a zeroed picture. */
int array_to_picture(const struct array *array, struct preparation preparation,
                     struct picture *picture, vki_error *err);
