/* A loader runs once for each tile that reads an element, and for each tap. So it suits products
 * that are short beside a barrier, and those of few columns. */
#include "kernels/loaders.h"

#include <math.h>

#include "kernels/product.h"
#include "shaders/include/opcodes.h"
#include "shaders/normalise/parameters.h"

/* Of one that waits for a barrier. */
#define DISPATCH_SECONDS 2.2e-6
/* In a GPU's dispatches. */
#define SOFTWARE_DISPATCH_COST 400
/* The estimates are rough, and a stored tensor is the known cost. */
#define LEAST_GAIN 1.5
/* Of arithmetic at the peak rate. In a longer product, normalising costs more than a dispatch. */
#define NORMALISING_SECONDS_MAX 0.5e-6
/* A vocabulary's product has more, and is long enough beside its norm. */
#define NORMALISING_WEIGHTS_MAX 64e6

enum {
    NORM_OPERATIONS = 16,
    /* To widen an element, check its range and narrow it again. */
    CONVERSION_OPERATIONS = 8,
    STEP_OPERATIONS = 2,
    FUNCTION_OPERATIONS = 24,
};

bool loader_scales_rows(const struct loader *loader) {
    const struct program *program = &loader->program;

    return loader->norm == NORMALISE_RMS && program->step_count == program->operand_count &&
           (program->step_count == 0 ||
            (program->step_count == 1 && STEP_OPCODE(program->steps[0]) == OP_MUL));
}

double loader_operations(const struct loader *loader) {
    double operations = CONVERSION_OPERATIONS;

    if (loader->norm != 0)
        return NORM_OPERATIONS;
    for (uint32_t i = 0; i < loader->program.step_count; i++) {
        uint32_t opcode = STEP_OPCODE(loader->program.steps[i]);
        bool is_function =
            (opcode >= OP_SQRT && opcode <= OP_DIV_EXACT) || (opcode >= OP_DIV && opcode <= OP_POW);
        operations += is_function ? FUNCTION_OPERATIONS : STEP_OPERATIONS;
    }
    return operations;
}

static struct product_extent extent_of(const struct product_outline *product,
                                       const struct loader *loader) {
    return (struct product_extent){
        .rows = product->rows,
        .columns = product->columns,
        .depth = product->depth,
        .batches = 1,
        .unsplit = loader_forbids_splits(loader),
        .paired = product->paired,
        .loader = loader,
    };
}

static bool has_matrix_tile(const struct product_outline *product, const struct loader *loader,
                            const struct caps *caps) {
    struct product_extent extent = extent_of(product, loader);

    return product->has_halves && product_has_matrix_shader(caps) &&
           isfinite(product_default_seconds(&extent, caps, PRODUCT_MATRIX));
}

static bool has_few_rows(const struct product_outline *product, const struct caps *caps) {
    struct product_extent extent = extent_of(product, NULL);

    return !product->is_conv && product_has_few_rows(&extent, caps);
}

bool product_can_pair(const struct product_outline *product, const struct caps *caps) {
    return has_few_rows(product, caps) || has_matrix_tile(product, NULL, caps);
}

static double dispatch_cost(const struct caps *caps) {
    return caps->vendor == VENDOR_SOFTWARE ? SOFTWARE_DISPATCH_COST : 1;
}

static bool norm_pays(const struct loader *loader, const struct product_outline *product,
                      const struct caps *caps) {
    double weights = (double)product->columns * (double)product->depth;

    if (product->is_conv || weights > NORMALISING_WEIGHTS_MAX)
        return false;
    if (loader_scales_rows(loader) && has_few_rows(product, caps))
        return true;
    return 2 * (double)product->rows * weights <=
               NORMALISING_SECONDS_MAX * dispatch_cost(caps) * caps->matrix_flops &&
           has_matrix_tile(product, loader, caps);
}

bool loader_pays(const struct loader *loader, const struct product_outline *product,
                 const struct caps *caps) {
    if (loader->norm != 0)
        return norm_pays(loader, product, caps);

    /* Without the matrix units, windows and few rows have faster shaders, which run no loader. */
    bool uses_matrix = product->has_halves && product_has_matrix_shader(caps);
    if (product_lacks_registers(caps) || has_few_rows(product, caps) ||
        (product->has_window && !uses_matrix))
        return false;

    struct product_extent plain = extent_of(product, NULL);
    struct product_extent loading = extent_of(product, loader);
    uint32_t algorithm = uses_matrix ? PRODUCT_MATRIX : PRODUCT_TILED;
    double added = product_default_seconds(&loading, caps, algorithm) -
                   product_default_seconds(&plain, caps, algorithm);
    return LEAST_GAIN * added < DISPATCH_SECONDS * dispatch_cost(caps) +
                                    2 * (double)product->left_bytes / caps->bytes_per_second;
}

bool depthwise_loader_pays(const struct loader *loader, double loads, double bytes,
                           const struct caps *caps) {
    double added = 2 * loads * (loader_operations(loader) - CONVERSION_OPERATIONS) / caps->flops;

    return !product_lacks_registers(caps) &&
           LEAST_GAIN * added <
               DISPATCH_SECONDS * dispatch_cost(caps) + 2 * bytes / caps->bytes_per_second;
}
