/* The command line, and the paths that are used when it names none. */
#pragma once

#include "settings.h"

enum options_outcome {
    OPTIONS_RUN,
    OPTIONS_DONE, /* the help or the version was printed */
    OPTIONS_BAD_USAGE,
    OPTIONS_FAILED,
};

/* Reads the configuration file, applies the flags over it, and fills in the default paths. */
enum options_outcome options_apply(int argc, char **argv, struct settings *settings,
                                   struct error *err);
