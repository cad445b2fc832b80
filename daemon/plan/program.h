/* The elementwise program that a kernel applies to its results before it stores them. */
#pragma once

#include "plan/view.h"
#include "shaders/include/abi.h"

/* `steps` are packed by program_step() in shaders/include/abi.h, which also numbers the registers.
 * The last step's value is stored; with no steps, register 0. Operands have the output's shape,
 * and operand i is bound to slot SLOTS - 1 - i. */
struct program {
    uint32_t step_count, operand_count, immediate_count;
    uint32_t steps[PROGRAM_STEPS];
    uint64_t immediates[PROGRAM_IMMEDIATES];
    const struct view *operands;
};

/* What a kernel does to input 0 as it loads it: a program, and in a product perhaps a norm of each
 * row before that. The program's operands are the problem's last inputs. For a norm or a sum they
 * have the input's shape, and otherwise each is dense with an element a channel. Where a product
 * has padding, the program must make zeros of zeros. */
struct loader {
    uint32_t norm; /* NORMALISE_STANDARD, NORMALISE_RMS, or 0 for none */
    float epsilon;
    struct program program; /* of floats and comparisons, within the LOADER_ limits */
};
