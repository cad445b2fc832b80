/* The job for one step of a cohort. See compiler/decoder.h. Event loop only. */
#pragma once

#include "generate/cohort.h"

/* Sets the cohort's `job` and `controls`, and its members' `step_tokens`. The job is the first
 * member's, and has the earliest deadline. */
int step_job_new(struct cohort *cohort, struct error *err);
/* After it has succeeded. */
struct chosen_token step_job_token(const struct job *job, const struct generation *member);
