/* Spells a group as the loader of the kernel that reads its result. */
#pragma once

#include "compiler/compilation.h"

/* The group's anchor, or else its one operand that is no list of the channels on that axis. */
struct value *find_source_beside_lists(const struct group *group, int channel_axis);
/* Sets the program and its operands, which are their lists if it `has_lists`. The group's seed is
 * its source, or NULL. False if it does not fit a loader, or the kernel's slots. */
bool encode_loader(const struct compilation *c, const struct value *kernel,
                   const struct group *steps, bool has_lists, struct absorbed_group *ret);
/* Where a value will lie that needs no copy. */
bool find_stored_view(const struct compilation *c, const struct value *value, struct view *ret);

/* step_loaders.c. False if it is no norm, sum or depthwise convolution. */
bool absorb_steps(struct compilation *c, const struct value *kernel);
