/* The fragments of a product of halves with fp32 sums. The includer defines SUBGROUP first. */
KERNEL_CONSTANT(PRODUCT_FRAGMENT) uint FRAGMENT_ROWS = 16;
KERNEL_CONSTANT(PRODUCT_FRAGMENT + 1) uint FRAGMENT_COLUMNS = 16;
KERNEL_CONSTANT(PRODUCT_FRAGMENT + 2) uint FRAGMENT_DEPTH = 8;
#include "shaders/include/fragments.glsl"

#define FRAGMENT(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define LEFT FRAGMENT(float16_t, FRAGMENT_ROWS, FRAGMENT_DEPTH, gl_MatrixUseA)
#define RIGHT FRAGMENT(float16_t, FRAGMENT_DEPTH, FRAGMENT_COLUMNS, gl_MatrixUseB)
#define SUM FRAGMENT(float, FRAGMENT_ROWS, FRAGMENT_COLUMNS, gl_MatrixUseAccumulator)
