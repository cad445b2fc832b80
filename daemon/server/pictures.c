#include "server/pictures.h"

#include "server/regions.h"

static int read_colour(const char *name, const float *given, size_t count, float absent,
                       float colour[3], struct error *err) {
    if (count != 0 && count != 1 && count != 3)
        return error_set(err, ERROR_INVALID_ARGUMENT, "a picture's %s has 1 or 3 numbers, not %zu",
                         name, count);
    for (size_t i = 0; i < 3; i++)
        colour[i] = count == 0 ? absent : given[i % count];
    return 0;
}

static void read_crops(const Vkip__Picture *message, struct picture *picture) {
    if (message->n_crops == 0 && picture->crop_count > 0)
        picture->crops[0] = (struct crop){.width = (float)picture->image.width,
                                          .height = (float)picture->image.height};
    for (size_t i = 0; i < message->n_crops; i++) {
        const Vkip__Crop *crop = message->crops[i];
        picture->crops[i] = (struct crop){
            crop->x,
            crop->y,
            crop->width,
            crop->height,
            {crop->left, crop->top, crop->columns, crop->rows},
        };
    }
}

int read_picture(struct connection *connection, const Vkip__Picture *message, bool is_input,
                 struct picture **ret, struct buffer **ret_buffer, struct error *err) {
    AUTO_FREE struct picture *picture = NULL;
    struct buffer *buffer;
    struct image image;

    if (!is_input && message->n_crops > 0)
        return error_set(err, ERROR_INVALID_ARGUMENT, "an output's picture has no crops");
    if (find_image(connection, message->image, &image, &buffer, err) < 0 ||
        picture_new(&image, MAX(message->n_crops, is_input), &picture, err) < 0 ||
        read_colour("mean", message->mean, message->n_mean, 0, picture->mean, err) < 0 ||
        read_colour("std", message->std, message->n_std, 1, picture->std, err) < 0 ||
        read_colour("fill", message->fill, message->n_fill, 0, picture->fill, err) < 0)
        return -1;

    picture->layout = message->layout;
    picture->matrix = message->matrix;
    picture->filter = message->filter;
    picture->clamp = message->clamp;
    picture->bgr = message->bgr;
    picture->full_range = message->full_range;
    picture->range = message->range;
    read_crops(message, picture);
    *ret = TAKE(picture);
    *ret_buffer = buffer;
    return 0;
}
