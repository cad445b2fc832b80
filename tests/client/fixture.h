/* A daemon, a client of it and the dense model, for the tests of libvkinfer. Everything asserts. */
#pragma once

#include <criterion/criterion.h>
#include <vkinfer.h>

#include "tests/socket/dense.h"

extern vki_client *client;
extern vki_model *model;

#define MUST(function, ...)                                                      \
    do {                                                                         \
        vki_error error_;                                                        \
        cr_assert_eq(function(__VA_ARGS__, &error_), VKI_OK, "%s", error_.text); \
    } while (0)

/* `part` must be in the error's text. */
#define MUST_FAIL(expected, part, function, ...)                                             \
    do {                                                                                     \
        vki_error error_ = {0};                                                              \
        cr_assert(function(__VA_ARGS__, &error_) == (expected) && strstr(error_.text, part), \
                  "found %s: %s", vki_status_name(error_.code), error_.text);                \
    } while (0)

#define BYTES(buffer, offset, bytes) (&(vki_region){buffer, offset, bytes})
#define WHOLE(buffer) BYTES(buffer, 0, vki_buffer_size(buffer))
#define PIXELS(pixels) (&(vki_region){.image = (pixels)})

/* Waits for the test's daemon. `options` may be NULL. */
vki_client *connect_client(const vki_client_options *options);
/* `settings` is the daemon's INI text, or NULL. */
void set_up_with(const char *settings);
void set_up(void);
void tear_down(void);

void give_input(vki_job *job, struct dense run);
vki_job *new_job(struct dense run);
void expect_outputs(const vki_job *job, struct dense run);

/* It is freed when the test ends. */
vki_buffer *new_buffer(vki_buffer_kind kind, uint64_t bytes);
/* The whole buffer holds `expected`, or with NULL zeros. */
void expect_contents(vki_buffer *buffer, const void *expected);
int64_t counter(const char *group, const char *name);
