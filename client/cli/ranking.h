/* The likeliest classes of a classifier's output, for --top. */
#pragma once

#include "print.h"

struct labels {
    size_t count;
    char **names;
    struct bytes text;
};

/* One label a line. Fills in zeroed labels, which the caller clears even on failure. */
int labels_read(const char *path, struct labels *labels, vki_error *err);
void labels_clear(struct labels *labels);

struct ranked {
    size_t index;
    double score, probability;
};

struct ranking {
    size_t rows, places;
    struct ranked *items; /* `places` for each row, the best first */
    const struct labels *labels;
};

/* `labels` may be empty. Fills in a zeroed ranking, which the caller clears even on failure. */
int ranking_make(const struct array *scores, size_t top, const struct labels *labels,
                 struct ranking *ranking, vki_error *err);
void ranking_clear(struct ranking *ranking);
/* `label` starts each line, unless it is NULL. */
void ranking_print(const struct ranking *ranking, const char *label);
json_t *ranking_to_json(const struct ranking *ranking);
