/* It is the matmul with another format of its right operand, and has that one's shaders and
 * variants. The scales lie in the slots that a split sum would need, so no sum is split. */
#include "kernels/quantised_product.h"

#include "kernels/launch.h"
#include "kernels/product.h"

extern const struct shader product_tiled_shader, product_matrix_shader, product_few_rows_shader;
extern const struct shader product_few_rows_matrix_shader;

bool quantised_has_zero_points(const struct problem *problem) {
    return problem->input_count - (problem->loader ? problem->loader->program.operand_count : 0) >
           3;
}

static uint32_t format_of(const struct problem *problem) {
    const struct quantised_matmul_attributes *attributes = problem->attributes;
    uint32_t format = attributes->bits << RIGHT_BITS_AT | (uint32_t)__builtin_ctz(attributes->block)
                                                              << RIGHT_BLOCK_SHIFT_AT;

    if (attributes->tabled)
        return format | RIGHT_TABLED;
    return quantised_has_zero_points(problem) ? format | RIGHT_ZERO_POINTS : format;
}

static void describe(const struct problem *problem, struct tuning_key *key, double *flops) {
    const struct quantised_matmul_attributes *attributes = problem->attributes;

    matmul_kernel.describe(problem, key, flops);
    key_detail(key, " bits=%u block=%u%s", attributes->bits, attributes->block,
               attributes->tabled ? " tabled" : "");
}

static void offer(const struct problem *problem, const struct caps *caps, enum effort effort,
                  struct variants *variants) {
    matmul_kernel.offer(problem, caps, effort, variants);
}

static bool accepts(const struct problem *problem, const struct caps *caps,
                    const struct variant *variant) {
    return matmul_kernel.accepts(problem, caps, variant);
}

static int prepare(struct launch *launch, struct error *err) {
    struct product_parameters parameters;

    if (matmul_kernel.prepare(launch, err) < 0)
        return -1;
    memcpy(&parameters, launch->parameters, sizeof parameters);
    parameters.right_pitch = launch->problem->inputs[1].dims[1] / sizeof(uint32_t);
    launch_parameters(launch, &parameters, sizeof parameters);
    launch->constants[PRODUCT_RIGHT_FORMAT] |= format_of(launch->problem);
    if (product_uses_matrix(launch->variant->algorithm) ||
        launch->variant->algorithm == PRODUCT_FEW_ROWS_MATRIX)
        launch->range_checks |= CHECK_OPERANDS;
    return 0;
}

const struct kernel quantised_matmul_kernel = {
    .name = "quantised_matmul",
    .shaders = {[PRODUCT_TILED] = &product_tiled_shader,
                [PRODUCT_MATRIX] = &product_matrix_shader,
                [PRODUCT_STREAMED] = &product_matrix_shader,
                [PRODUCT_FEW_ROWS] = &product_few_rows_shader,
                [PRODUCT_FEW_ROWS_MATRIX] = &product_few_rows_matrix_shader},
    .program_operands = SLOTS - 1 - PRODUCT_COUNTERS_SLOT,
    .input_layouts = {LAYOUT_ROWS, LAYOUT_DENSE, LAYOUT_DENSE, LAYOUT_DENSE},
    .output_layout = LAYOUT_ROWS,
    .input_narrowing = {NARROW_ALWAYS},
    .output_narrowing = NARROW_ALWAYS,
    .waits_for_weights = true,
    .describe = describe,
    .offer = offer,
    .accepts = accepts,
    .prepare = prepare,
};
