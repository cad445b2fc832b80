/* Fills, copies and locks of every kind of memory, against the same steps on plain arrays. */
#include "tests/client/fixture.h"

TestSuite(transfers, .fini = tear_down);

enum {
    KINDS = 3,
    /* Odd, and past what rides in a message and what one tile of a pattern covers. */
    BUFFER_BYTES = 300007,
    STEPS = 300,
    SIDE_MAX = 40,
    PADDING_MAX = 5,
};

static vki_buffer *buffers[KINDS];
static uint8_t mirrors[KINDS][BUFFER_BYTES];
static uint8_t noise[BUFFER_BYTES + 1];
static unsigned short seed[3] = {1, 2, 3};

static size_t below(size_t limit) {
    return (size_t)nrand48(seed) % limit;
}

/* A region, and where each of its bytes lies. */
struct place {
    size_t kind;
    vki_region region;
    size_t bytes;
    size_t first_plane_bytes;
    size_t *offsets;
};

static void place_clear(struct place *place) {
    vki_image_free(place->region.image);
    free(place->offsets);
}
#define AUTO_PLACE __attribute__((cleanup(place_clear))) struct place

static struct place some_bytes(size_t bytes) {
    struct place place = {below(KINDS), .bytes = bytes, .first_plane_bytes = bytes};
    size_t offset = below(BUFFER_BYTES - bytes + 1) & (below(2) ? ~(size_t)3 : SIZE_MAX);

    place.region = (vki_region){buffers[place.kind], offset, bytes};
    place.offsets = calloc(bytes + 1, sizeof *place.offsets);
    for (size_t i = 0; i < bytes; i++)
        place.offsets[i] = offset + i;
    return place;
}

static const size_t pixel_bytes[] = {
    [VKI_FORMAT_R8] = 1,    [VKI_FORMAT_RGB8] = 3,    [VKI_FORMAT_BGR8] = 3,
    [VKI_FORMAT_RGBA8] = 4, [VKI_FORMAT_RGBA16F] = 8, [VKI_FORMAT_RGBA32F] = 16,
    [VKI_FORMAT_NV12] = 1,
};

static struct place some_image(vki_image_layout layout) {
    struct place place = {below(KINDS)};
    size_t offset = sizeof(float) * (1 + below(BUFFER_BYTES / 8));

    place.offsets = calloc((size_t)SIDE_MAX * SIDE_MAX * 16, sizeof *place.offsets);
    for (size_t plane = 0; plane < (layout.format == VKI_FORMAT_NV12 ? 2 : 1); plane++) {
        size_t rows = plane ? ceil_div(layout.height, 2) : layout.height;
        size_t row_bytes =
            plane ? round_up(layout.width, 2) : layout.width * pixel_bytes[layout.format];
        size_t pitch = row_bytes + below(PADDING_MAX) * (pixel_bytes[layout.format] > 4 ? 4 : 1);

        layout.planes[plane].offset = offset;
        layout.planes[plane].pitch = pitch;
        for (size_t i = 0; i < rows * row_bytes; i++)
            place.offsets[place.bytes++] = offset + i / row_bytes * pitch + i % row_bytes;
        place.first_plane_bytes = place.first_plane_bytes ?: place.bytes;
        offset += rows * pitch + below(PADDING_MAX);
    }
    MUST(vki_image_wrap, buffers[place.kind], &layout, &place.region.image);
    return place;
}

static vki_image_layout some_layout(void) {
    return (vki_image_layout){1 + below(VKI_FORMAT_NV12), 1 + below(SIDE_MAX), 1 + below(SIDE_MAX)};
}

static struct place some_place(void) {
    static const size_t limits[] = {16, 4096, BUFFER_BYTES};

    return below(3) ? some_bytes(below(limits[below(3)] + 1) & (below(2) ? ~(size_t)3 : SIZE_MAX))
                    : some_image(some_layout());
}

static uint8_t *byte_of(const struct place *place, size_t index) {
    return &mirrors[place->kind][place->offsets[index]];
}

/* What was submitted is not waited for, so only the daemon keeps it in order. */
struct step {
    vki_event *event;
    uint8_t *found, *expected;
    size_t bytes;
};

static void fill(struct step *step) {
    static const size_t lengths[] = {1, 2, 3, 4, 7, 256};
    AUTO_PLACE place = some_place();
    const vki_image *image = place.region.image;
    const uint8_t *pattern = noise + below(1000);
    size_t length = image ? pixel_bytes[vki_image_layout_of(image)->format] : lengths[below(6)];
    bool has_chroma = place.first_plane_bytes < place.bytes;

    MUST(vki_fill, &place.region, pattern, has_chroma ? 3 : length, NULL, &step->event);
    for (size_t i = 0; i < place.first_plane_bytes; i++)
        *byte_of(&place, i) = pattern[i % length];
    for (size_t i = place.first_plane_bytes; i < place.bytes; i++)
        *byte_of(&place, i) = pattern[1 + (i - place.first_plane_bytes) % 2];
}

static bool overlap(const struct place *a, const struct place *b) {
    AUTO_FREE bool *taken = calloc(BUFFER_BYTES, sizeof *taken);
    bool found = false;

    for (size_t i = 0; i < a->bytes; i++)
        taken[a->offsets[i]] = true;
    for (size_t i = 0; i < b->bytes; i++)
        found |= taken[b->offsets[i]];
    return found && a->kind == b->kind;
}

static void copy(struct step *step) {
    AUTO_PLACE one = some_place();
    const vki_image *image = one.region.image;
    AUTO_PLACE other =
        image && below(2) ? some_image(*vki_image_layout_of(image)) : some_bytes(one.bytes);
    const struct place *to = below(2) ? &one : &other;
    const struct place *from = to == &one ? &other : &one;

    if (overlap(to, from)) {
        MUST_FAIL(VKI_ERROR_INVALID_ARGUMENT, "overlap", vki_copy, &to->region, &from->region, NULL,
                  NULL);
        return;
    }
    MUST(vki_copy, &to->region, &from->region, NULL, &step->event);
    for (size_t i = 0; i < to->bytes; i++)
        *byte_of(to, i) = *byte_of(from, i);
}

static void write_noise(struct step *step) {
    AUTO_PLACE place = some_place();
    const uint8_t *data = noise + below(BUFFER_BYTES - place.bytes + 1);

    MUST(vki_write, &place.region, data, place.bytes, NULL, &step->event);
    for (size_t i = 0; i < place.bytes; i++)
        *byte_of(&place, i) = data[i];
}

static void read_back(struct step *step) {
    AUTO_PLACE place = some_place();

    step->bytes = place.bytes;
    step->found = malloc(place.bytes + 1);
    step->expected = malloc(place.bytes + 1);
    for (size_t i = 0; i < place.bytes; i++)
        step->found[i] = ~(step->expected[i] = *byte_of(&place, i));
    MUST(vki_read, &place.region, step->found, place.bytes, NULL, &step->event);
}

static void lock(struct step *step) {
    size_t kind = below(VKI_BUFFER_DEVICE);
    vki_access access = 1 + below(3);
    size_t written = access == VKI_READ ? 0 : access == VKI_WRITE ? BUFFER_BYTES : below(1000);
    void *data = NULL;

    MUST(vki_buffer_lock, buffers[kind], access, &data);
    if (access & VKI_READ)
        cr_assert_eq(memcmp(data, mirrors[kind], BUFFER_BYTES), 0);
    memcpy(data, noise + 1, written);
    memcpy(mirrors[kind], noise + 1, written);
    MUST(vki_buffer_unlock, buffers[kind]);
}

static void take_random_steps(void) {
    static void (*const kinds[])(struct step *) = {fill,        fill,      copy,     copy,
                                                   write_noise, read_back, read_back};
    static struct step steps[STEPS];

    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)below(256);
    for (size_t kind = 0; kind < KINDS; kind++)
        buffers[kind] = new_buffer(kind, BUFFER_BYTES);
    for (size_t i = 0; i < STEPS; i++)
        (i % 20 == 19 ? lock : kinds[below(COUNT_OF(kinds))])(&steps[i]);

    for (struct step *step = steps; step < steps + STEPS; step++) {
        if (step->event)
            MUST(vki_event_wait, step->event, VKI_FOREVER);
        if (step->found)
            cr_assert_eq(memcmp(step->found, step->expected, step->bytes), 0, "step %td",
                         step - steps);
        vki_event_free(step->event);
        free(step->found);
        free(step->expected);
    }
    for (size_t kind = 0; kind < KINDS; kind++)
        expect_contents(buffers[kind], mirrors[kind]);
    daemon_stop();
}

Test(transfers, take_effect_in_order) {
    set_up();
    take_random_steps();
}

/* Then a shared buffer has a copy on the device, as it has on any discrete GPU. */
Test(transfers, take_effect_in_order_through_staging) {
    set_up_with("[gpu]\nhost_import = no\n[pools]\nstaging_bytes = 64K\n");
    take_random_steps();
}
