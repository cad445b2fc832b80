/* Names problems for the tuner, and lists and picks their variants. */
#include <stdio.h>
#include <xxhash.h>

#include "kernels/launch.h"

void key_detail(struct tuning_key *key, const char *format, ...) {
    size_t length = strlen(key->detail);
    va_list arguments;

    /* A key without a family is only asked for its sizes. */
    if (!key->family)
        return;
    va_start(arguments, format);
    vsnprintf(key->detail + length, sizeof key->detail - length, format, arguments);
    va_end(arguments);
}

/* A number for the types and the program, which change a kernel's cost but not its extent. */
static uint32_t signature(const struct problem *problem) {
    const struct program *program = &problem->program;
    uint32_t words[1 + KERNEL_INPUTS + SLOTS + PROGRAM_STEPS] = {problem->output.dtype};
    size_t count = 1;

    for (uint32_t i = 0; i < problem->input_count; i++)
        words[count++] = problem->inputs[i].dtype;
    for (uint32_t i = 0; i < program->operand_count; i++)
        words[count++] = program->operands[i].dtype;
    for (uint32_t i = 0; i < program->step_count; i++)
        words[count++] = program->steps[i];
    return (uint32_t)XXH3_64bits(words, count * sizeof words[0]);
}

void kernel_tuning_key(const struct problem *problem, struct tuning_key *ret) {
    const struct kernel *kernel = problem->kernel;
    double flops;

    *ret = (struct tuning_key){
        .family = kernel->name,
        .global_size = {(uint32_t)view_count(&problem->output), 1, 1},
    };
    for (size_t i = 0; i < KERNEL_SHADERS; i++)
        if (kernel->shaders[i])
            ret->family_hash = ret->family_hash * 31 + kernel->shaders[i]->hash;
    key_detail(ret, "%s program=%08x", dtype_name(problem->output.dtype), signature(problem));
    if (kernel->describe)
        kernel->describe(problem, ret, &flops);
    if (problem->loader)
        key_detail(ret, " loader=%u,%08x", problem->loader->norm,
                   (uint32_t)XXH3_64bits(problem->loader->program.steps,
                                         sizeof problem->loader->program.steps));
}

static bool is_offered(const struct variants *variants, const struct variant *variant) {
    for (size_t i = 0; i < variants->count; i++)
        if (memcmp(&variants->items[i], variant, sizeof *variant) == 0)
            return true;
    return false;
}

void offer_variant(struct variants *variants, const struct caps *caps, struct variant variant) {
    for (int axis = 0; axis < 3; axis++)
        variant.workgroup[axis] = MAX(variant.workgroup[axis], 1);
    uint32_t threads = variant.workgroup[0] * variant.workgroup[1] * variant.workgroup[2];
    if (threads <= caps->max_invocations && variants->count < VARIANTS_MAX &&
        !is_offered(variants, &variant))
        variants->items[variants->count++] = variant;
}

void offer_workgroups(struct variants *variants, const struct caps *caps, enum effort effort,
                      struct variant variant, uint32_t preferred, bool bake) {
    variant.workgroup[0] = MIN(preferred, caps->max_invocations);
    if (variants->count == 0)
        offer_variant(variants, caps, variant);
    if (effort == EFFORT_OFF)
        return;

    uint32_t smallest = effort == EFFORT_HEAVY ? 32 : 64;
    uint32_t largest = effort == EFFORT_HEAVY ? 1024 : 512;
    variant.baked = bake;
    for (uint32_t threads = smallest; threads <= largest; threads *= 2) {
        variant.workgroup[0] = threads;
        offer_variant(variants, caps, variant);
    }
}

/* That is what a hot plan runs until it is tuned, so no search may miss it. */
static void put_baked_default_second(const struct kernel *kernel, struct variants *variants) {
    struct variant baked = variants->items[0];
    size_t at = 1;

    if (baked.baked || !kernel->shaders[baked.algorithm % KERNEL_SHADERS]->bakes)
        return;
    baked.baked = 1;
    while (at < MIN(variants->count, VARIANTS_MAX - 1) &&
           memcmp(&variants->items[at], &baked, sizeof baked) != 0)
        at++;
    memmove(&variants->items[2], &variants->items[1], (at - 1) * sizeof baked);
    variants->items[1] = baked;
    variants->count = MAX(variants->count, at + 1);
}

void kernel_variants(const struct problem *problem, const struct caps *caps, enum effort effort,
                     struct variants *ret) {
    ret->count = 0;
    if (problem->kernel->offer)
        problem->kernel->offer(problem, caps, effort, ret);
    else
        offer_workgroups(ret, caps, effort, (struct variant){0}, 128, false);
    if (effort != EFFORT_OFF && ret->count > 0)
        put_baked_default_second(problem->kernel, ret);
}

static bool is_valid(const struct problem *problem, const struct caps *caps,
                     const struct variant *variant, struct variants *scratch) {
    if (problem->kernel->accepts && problem->kernel->accepts(problem, caps, variant))
        return true;
    kernel_variants(problem, caps, problem->kernel->accepts ? EFFORT_WIDE : EFFORT_HEAVY, scratch);
    return is_offered(scratch, variant);
}

enum match kernel_choose(const struct problem *problem, const struct caps *caps,
                         const struct choices *choices, struct variant *ret) {
    struct variants variants;
    struct tuning_key key;
    enum match match = MATCH_NONE;

    if (choices) {
        kernel_tuning_key(problem, &key);
        match = choices->find(choices, &key, ret);
    }
    if (match != MATCH_NONE) {
        /* Another size's winner runs unbaked, so that new sizes share one pipeline. */
        struct variant measured = *ret;
        /* No family offers a size of subgroup, and a wrong one is ignored. */
        measured.subgroup = 0;
        ret->baked &= match == MATCH_EXACT;
        if (is_valid(problem, caps, &measured, &variants))
            return match;
    }
    kernel_variants(problem, caps, EFFORT_OFF, &variants);
    *ret = variants.items[0];
    return MATCH_NONE;
}
