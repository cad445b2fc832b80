/* Images as a job's inputs and outputs. The daemon is told only which rectangle of the image goes
 * to which of the tensor; fitting one to the other happens here. */
#include "objects.h"

enum {
    RGB = 3,
    PICTURE_AXES = 4,
    LIMIT_CROPS = 1024,
    LIMIT_CROP_SIDE = 1 << 18,
};

struct job_picture {
    vki_image *image;
    vki_picture_options options;
    vki_picture_info info;
    int64_t shape[PICTURE_AXES];

    struct wire_image wire_image;
    Vkip__Picture wire;
    vki_placement *placements;
    Vkip__Crop *crops;
    Vkip__Crop **crop_pointers;
};

void vki_picture_free(struct job_picture *picture) {
    if (!picture)
        return;
    vki_image_free(picture->image);
    free(picture->placements);
    free(picture->crops);
    free(picture->crop_pointers);
    free(picture);
}

static void free_picture(struct job_picture **picture) {
    vki_picture_free(*picture);
}

Vkip__Picture *vki_picture_describe(struct job_picture *picture) {
    vki_image_describe(picture->image, &picture->wire_image);
    return &picture->wire;
}

static void describe_settings(struct job_picture *picture) {
    vki_picture_options *options = &picture->options;
    Vkip__Picture *wire = &picture->wire;
    bool has_std = options->std[0] != 0 || options->std[1] != 0 || options->std[2] != 0;

    vkip__picture__init(wire);
    wire->image = &picture->wire_image.message;
    wire->has_layout = wire->has_bgr = wire->has_matrix = wire->has_full_range = true;
    wire->has_filter = wire->has_clamp = wire->has_range = true;
    wire->layout = options->layout;
    wire->bgr = options->bgr;
    wire->matrix = options->matrix;
    wire->full_range = options->full_range;
    wire->filter = options->filter;
    wire->clamp = options->clamp;
    wire->range = options->range;
    wire->n_mean = wire->n_fill = RGB;
    wire->n_std = has_std ? RGB : 0;
    wire->mean = options->mean;
    wire->std = options->std;
    wire->fill = options->fill;
}

static vki_status picture_new(const vki_job *job, vki_image *image,
                              const vki_picture_options *options, struct job_picture **ret,
                              vki_error *error) {
    if (image->buffer->client != job->model->client)
        return fail_argument(error, "the image belongs to another client");

    CLEANUP(free_picture) struct job_picture *picture = calloc(1, sizeof *picture);
    if (!picture)
        return fail_no_memory(error);
    TRY(vki_options_read(&picture->options, sizeof picture->options, options, error));
    if (picture->options.fit > VKI_FIT_LETTERBOX || picture->options.layout > VKI_CHANNELS_LAST)
        return fail(error, VKI_ERROR_UNSUPPORTED, "a fit or a layout is unknown to libvkinfer");
    atomic_fetch_add(&image->references, 1);
    picture->image = image;
    describe_settings(picture);
    *ret = picture;
    picture = NULL;
    return VKI_OK;
}

static int64_t nearest_size(double size) {
    return size < 1 ? 1 : (int64_t)(MIN(size, INT32_MAX) + 0.5);
}

static bool is_channel_count(int64_t size) {
    return size == 1 || size == RGB;
}

/* `dims` are the last three. */
static vki_channel_order guess_layout(const int64_t *dims) {
    return !is_channel_count(dims[0]) && is_channel_count(dims[2]) ? VKI_CHANNELS_LAST
                                                                   : VKI_CHANNELS_FIRST;
}

/* The shape as far as it is given, with leading axes of size one up to PICTURE_AXES. */
static vki_status read_shape(struct job_picture *picture, const vki_port *port, vki_error *error) {
    const vki_picture_options *options = &picture->options;
    const int64_t *shape = options->shape ?: port->rank >= 0 ? port->shape : NULL;
    int64_t rank = options->shape ? (int64_t)options->rank : port->rank;

    if (!options->shape && port->rank < 0)
        rank = PICTURE_AXES;
    if (rank < 2 || rank > PICTURE_AXES)
        return fail_argument(error, "input '%s' has %d dimensions, and a picture 2 to 4",
                             port->name, (int)rank);

    int64_t missing = PICTURE_AXES - rank;
    for (int64_t axis = 0; axis < PICTURE_AXES; axis++)
        picture->shape[axis] = axis < missing ? 1 : shape ? shape[axis - missing] : -1;
    picture->info.dtype = port->dtype ?: VKI_FLOAT32;
    picture->info.rank = (uint32_t)rank;
    picture->info.shape = picture->shape + missing;
    return VKI_OK;
}

/* A free side has the crop's size, or keeps its proportions when the other side is fixed. */
static void settle_shape(struct job_picture *picture, const vki_box *first) {
    vki_picture_info *info = &picture->info;
    int64_t *dims = picture->shape;

    info->layout = info->rank == 2 ? VKI_CHANNELS_FIRST : picture->options.layout;
    info->layout = info->layout ?: guess_layout(dims + 1);
    picture->wire.layout = info->layout;

    int64_t *channels = info->layout == VKI_CHANNELS_FIRST ? &dims[1] : &dims[3];
    int64_t *height = info->layout == VKI_CHANNELS_FIRST ? &dims[2] : &dims[1];
    int64_t *width = height + 1;
    double proportion = (double)first->width / first->height;
    if (*height < 0 && *width < 0)
        *width = nearest_size(first->width);
    if (*height < 0)
        *height = nearest_size((double)*width / proportion);
    if (*width < 0)
        *width = nearest_size((double)*height * proportion);
    if (*channels < 0)
        *channels = RGB;
    if (dims[0] < 0)
        dims[0] = (int64_t)info->placement_count;

    info->batch = (uint32_t)MIN(dims[0], INT32_MAX);
    info->channels = (uint32_t)MIN(*channels, INT32_MAX);
    info->height = (uint32_t)MIN(*height, INT32_MAX);
    info->width = (uint32_t)MIN(*width, INT32_MAX);
}

static vki_placement place(vki_box crop, const vki_picture_info *info, vki_fit fit) {
    vki_placement at = {crop, {0, 0, (float)info->width, (float)info->height}};
    double across = (double)info->width / crop.width;
    double down = (double)info->height / crop.height;

    if (fit == VKI_FIT_CROP && across < down) {
        at.source.width = (float)(info->width / down);
        at.source.x += (crop.width - at.source.width) / 2;
    } else if (fit == VKI_FIT_CROP && down < across) {
        at.source.height = (float)(info->height / across);
        at.source.y += (crop.height - at.source.height) / 2;
    } else if (fit == VKI_FIT_LETTERBOX) {
        int64_t width = nearest_size(crop.width * MIN(across, down));
        int64_t height = nearest_size(crop.height * MIN(across, down));
        int64_t left = MAX(info->width - width, 0) / 2;
        int64_t top = MAX(info->height - height, 0) / 2;
        at.target = (vki_box){(float)left, (float)top, (float)width, (float)height};
    }
    return at;
}

static void describe_crop(Vkip__Crop *wire, const vki_placement *at) {
    vkip__crop__init(wire);
    wire->x = at->source.x;
    wire->y = at->source.y;
    wire->width = at->source.width;
    wire->height = at->source.height;
    wire->has_left = wire->has_top = wire->has_columns = wire->has_rows = true;
    wire->left = (uint32_t)at->target.x;
    wire->top = (uint32_t)at->target.y;
    wire->columns = (uint32_t)at->target.width;
    wire->rows = (uint32_t)at->target.height;
}

static vki_status check_crops(const vki_box *crops, size_t count, vki_error *error) {
    if (count > LIMIT_CROPS)
        return fail(error, VKI_ERROR_LIMIT, "%zu crops are past the limit of %d", count,
                    LIMIT_CROPS);
    for (size_t i = 0; i < count; i++)
        if (!(crops[i].width > 0 && crops[i].width <= LIMIT_CROP_SIDE && crops[i].height > 0 &&
              crops[i].height <= LIMIT_CROP_SIDE))
            return fail_argument(error, "crop %zu is %gx%g, which is empty or too large", i,
                                 crops[i].width, crops[i].height);
    return VKI_OK;
}

static vki_status fit_input(struct job_picture *picture, const vki_port *port, vki_error *error) {
    const vki_picture_options *options = &picture->options;
    const vki_image_layout *layout = &picture->image->layout;
    vki_box whole = {0, 0, (float)layout->width, (float)layout->height};
    const vki_box *crops = options->crop_count > 0 ? options->crops : &whole;
    size_t count = MAX(options->crop_count, 1);

    TRY(check_crops(crops, count, error));
    TRY(read_shape(picture, port, error));
    picture->placements = calloc(count, sizeof *picture->placements);
    picture->crops = calloc(count, sizeof *picture->crops);
    picture->crop_pointers = calloc(count, sizeof(Vkip__Crop *));
    if (!picture->placements || !picture->crops || !picture->crop_pointers)
        return fail_no_memory(error);

    picture->info.placements = picture->placements;
    picture->info.placement_count = picture->wire.n_crops = count;
    picture->wire.crops = picture->crop_pointers;
    settle_shape(picture, crops);
    for (size_t i = 0; i < count; i++) {
        picture->placements[i] = place(crops[i], &picture->info, options->fit);
        picture->crop_pointers[i] = &picture->crops[i];
        describe_crop(&picture->crops[i], &picture->placements[i]);
    }
    return VKI_OK;
}

vki_status vki_job_set_picture(vki_job *job, size_t index, vki_image *image,
                               const vki_picture_options *options, vki_error *error) {
    CLEANUP(free_picture) struct job_picture *picture = NULL;

    if (!image || index >= job->model->inputs.count)
        return vki_job_set_input(job, index, NULL, error);
    TRY(picture_new(job, image, options, &picture, error));
    TRY(fit_input(picture, &job->model->inputs.items[index], error));

    const vki_picture_info *info = &picture->info;
    vki_tensor tensor = {.dtype = info->dtype, .rank = info->rank, .shape = info->shape};
    TRY(vki_job_set_input(job, index, &tensor, error));
    job->inputs[index].picture = picture;
    picture = NULL;
    return VKI_OK;
}

const vki_picture_info *vki_job_picture(const vki_job *job, size_t index) {
    if (index >= job->model->inputs.count || !job->inputs[index].picture)
        return NULL;
    return &job->inputs[index].picture->info;
}

vki_status vki_job_set_output_picture(vki_job *job, size_t index, vki_image *image,
                                      const vki_picture_options *options, vki_error *error) {
    CLEANUP(free_picture) struct job_picture *picture = NULL;

    if (image)
        TRY(picture_new(job, image, options, &picture, error));
    TRY(vki_job_set_output(job, index, NULL, 0, 0, error));
    job->outputs[index].picture = picture;
    picture = NULL;
    return VKI_OK;
}
