/* What the files that compile a decoder's step share. See decoder.h. */
#pragma once

#include "compiler/compilation.h"

struct step_trace {
    struct decoder decoder;
    struct decoder_step step;
    int64_t sequences, capacity, cross_capacity;
    struct value *controls;
    struct value *past;    /* int32 [sequences, 1] */
    struct value *spare;   /* the same: the rows of a cache that stay empty */
    struct value **caches; /* by the decoder's caches, as is the next */
    struct value **shown;  /* the model's input */
};

/* [sequences, 1]; a float or an int32, as enum control_word says. */
struct value *step_control(struct builder *b, const struct step_trace *step,
                           enum control_word control);

/* Lowers a graph from the trace's next node to before `end`, and fails if it has to stop. */
void trace_until(struct builder *b, const struct graph *graph, size_t end);

/* static_step.c. Lowers the model, once it has its inputs. */
void trace_static_branch(struct builder *b, const struct step_trace *step);

/* sample.c. int32 [sequences, 1], from the logits [sequences, vocabulary]. */
struct value *sample_tokens(struct builder *b, const struct step_trace *step, struct value *logits);
struct value *mark_stop_tokens(struct builder *b, const struct step_trace *step,
                               struct value *tokens);
