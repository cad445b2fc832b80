/* The model's inputs, as -i and --shape give them. */
#pragma once

#include "session.h"

struct input {
    const vki_port *port;
    const char *file;
    bool has_shape;
    struct array array;            /* has data only if there is a file */
    struct prepared_text prepared; /* empty unless the file is a picture */
};

struct inputs {
    size_t count;
    struct input *items; /* in the model's order */
};

/* Fills in zeroed inputs, which the caller clears even on failure. */
int inputs_read(const struct session *session, struct inputs *inputs, vki_error *err);
void inputs_clear(struct inputs *inputs);
/* Gives every required input a shape: the declared one, with 1 for a free first dimension. */
int inputs_assume_shapes(struct inputs *inputs, vki_error *err);
/* Gives the job the elements where there are any, else the shape. */
int inputs_bind(const struct inputs *inputs, vki_job *job, vki_error *err);

/* All of the above, for the commands that need no elements. */
int inputs_describe(struct session *session, vki_error *err);
