/* A plan starts with pipelines that serve all sizes, since those are few and often compiled
 * already. Once it is hot it is built again with its sizes as constants. Nothing is measured. */
#pragma once

#include "plans/cached_plan.h"

bool baking_is_due(const struct cached_plan *plan);

/* Worker. Bakes the plans that are due, the hottest first. */
void bake_hot_plans(struct planner *planner);
