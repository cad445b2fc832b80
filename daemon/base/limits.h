/* The fixed limits on models and tensors. docs/limits.md lists them for users. */
#pragma once

#include "base/macros.h"

#define LIMIT_RANK 8
/* Shaders address elements with signed 32-bit numbers. */
#define LIMIT_TENSOR_ELEMENTS INT32_MAX
#define LIMIT_MODEL_NODES 1000000
/* Subgraphs within subgraphs, and functions within functions. */
#define LIMIT_GRAPH_DEPTH 32
/* Primitives in one plan, after loops and recurrences are unrolled. */
#define LIMIT_PLAN_VALUES 4000000
/* Host memory for one compilation, constants folded for shapes included. */
#define LIMIT_COMPILER_BYTES (4 * GIB)
