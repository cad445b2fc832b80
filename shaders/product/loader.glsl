/* What a product adds to its loader: a norm before it, and a check of the halves after it. */
#include "shaders/normalise/parameters.h"

KERNEL_CONSTANT(PRODUCT_NORM_KIND) uint NORM_KIND = 0;
KERNEL_CONSTANT(PRODUCT_NORM_EPSILON) uint EPSILON_BITS = 0;
const bool NORMALISES = NORM_KIND != 0u;

/* Of the loader's results that this thread has made halves of. */
uint largest_loaded_rank = 0;

uvec2 checked_halves(vec4 x) {
    UNROLL(i, 4)
        largest_loaded_rank = max(largest_loaded_rank, rank_of(floatBitsToUint(x[i])));
    return pack_halves(x);
}

/* After the results are stored. Tiny operands count as tiny results, which are then kept wide, and
 * such a product has no loader. */
void check_loaded_range() {
    if (largest_loaded_rank >= rank_of(floatBitsToUint(HALF_OVERFLOW)))
        mark_operands();
    else if (largest_loaded_rank > rank_of(0) && largest_loaded_rank < rank_of(floatBitsToUint(4 * HALF_UNDERFLOW)))
        count_results_as_tiny();
}
