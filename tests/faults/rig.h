/* Starts daemons that faults can be injected into. */
#pragma once

#include "tests/faults/control.h"
#include "tests/socket/dense.h"

/* Valid until the test ends. All daemons that start from now on obey it. */
struct control *control_new(void);

/* From now on, the `n`th call of that kind fails. */
void control_arm(struct control *control, enum fault fault, int64_t n, bool persists);
/* Whether any call has failed since it was armed. */
bool control_disarm(struct control *control);
