#pragma once

#include "plan/caps.h"
#include "plan/plan.h"

/* Aborts unless the plan is one that Vulkan may be given on such a device. */
void require_sound_plan(const struct plan *plan, const struct caps *caps);
