/* Devices to compile for. */
#pragma once

#include "plan/caps.h"

extern const struct caps large_nvidia_caps, mali_caps, floor_caps;
