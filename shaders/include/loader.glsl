/* The program that input 0 goes through as it is loaded: see `struct loader`. */
KERNEL_CONSTANT(LOADER_FORM_CONSTANT) uint LOADER_FORM = 0;
KERNEL_CONSTANT(LOADER_IMMEDIATE_CONSTANTS) uint LOADER_IMMEDIATE_0 = 0;
KERNEL_CONSTANT(LOADER_IMMEDIATE_CONSTANTS + 1) uint LOADER_IMMEDIATE_1 = 0;
KERNEL_CONSTANT(LOADER_IMMEDIATE_CONSTANTS + 2) uint LOADER_IMMEDIATE_2 = 0;
KERNEL_CONSTANT(LOADER_IMMEDIATE_CONSTANTS + 3) uint LOADER_IMMEDIATE_3 = 0;

const bool HAS_LOADER = LOADER_FORM != 0u;
const uint LOADER_STEP_COUNT = LOADER_FORM & 255u, LOADER_OPERAND_COUNT = LOADER_FORM >> 8 & 255u;
const uint FIRST_LOADER_SLOT = LOADER_FORM >> 16;

/* A macro, so that `slot` stays a constant. */
#define LOAD_LOADER_OPERAND(slot, channel, width, packs) \
    { \
        if (slot == 3) load_run_3(channel, width, packs); \
        if (slot == 4) load_run_4(channel, width, packs); \
        if (slot == 5) load_run_5(channel, width, packs); \
        if (slot == 6) load_run_6(channel, width, packs); \
    }

/* Of 4 or 8 neighbouring channels. */
struct loader_operands {
    uvec4 first[2], second[2];
};

/* Where they are lists of channels. */
void load_loader_operands(uint channel, uint width, inout loader_operands operands) {
    if (LOADER_OPERAND_COUNT > 0)
        LOAD_LOADER_OPERAND(FIRST_LOADER_SLOT, channel, width, operands.first)
    if (LOADER_OPERAND_COUNT > 1)
        LOAD_LOADER_OPERAND(FIRST_LOADER_SLOT + 1, channel, width, operands.second)
}

/* Spelt out, since NVIDIA's compiler leaves a loop over the steps as an interpreter. The usual ones
 * avoid run_step(), whose copies can make a product so long that its sums leave the registers. */
#define LOADER_STEP_IS(i, code) ((STEP_OPCODE(LOADER_STEP_##i) ^ (code) | TYPE_BITS(LOADER_STEP_##i) & ~(1u << F32 | 1u << F16)) == 0u)
#define LOADER_ARGUMENT(i, n) as_floats(registers[STEP_ARGUMENT(LOADER_STEP_##i, n)])
#define RUN_LOADER_STEP(i) \
    if (LOADER_STEP_COUNT > i) { \
        if (LOADER_STEP_IS(i, OP_MUL)) \
            registers[REGISTER_STEPS + i] = last = from_floats(LOADER_ARGUMENT(i, 0) * LOADER_ARGUMENT(i, 1)); \
        else if (LOADER_STEP_IS(i, OP_ADD)) \
            registers[REGISTER_STEPS + i] = last = from_floats(LOADER_ARGUMENT(i, 0) + LOADER_ARGUMENT(i, 1)); \
        else if (LOADER_STEP_IS(i, OP_MAX)) \
            registers[REGISTER_STEPS + i] = last = from_floats(maximum(LOADER_ARGUMENT(i, 0), LOADER_ARGUMENT(i, 1))); \
        else \
            RUN(run_step, i, LOADER_STEP_##i) \
    }

vec4 run_loader(vec4 x, loader_operands operands, uint pack) {
    uvec4 registers[REGISTER_STEPS + LOADER_STEPS];
    registers[0] = from_floats(x);
    registers[SLOTS - 1] = operands.first[pack];
    registers[SLOTS - 2] = operands.second[pack];
    registers[REGISTER_IMMEDIATES] = uvec4(LOADER_IMMEDIATE_0);
    registers[REGISTER_IMMEDIATES + 1] = uvec4(LOADER_IMMEDIATE_1);
    registers[REGISTER_IMMEDIATES + 2] = uvec4(LOADER_IMMEDIATE_2);
    registers[REGISTER_IMMEDIATES + 3] = uvec4(LOADER_IMMEDIATE_3);

    uvec4 last = registers[0];
    RUN_LOADER_STEP(0) RUN_LOADER_STEP(1) RUN_LOADER_STEP(2) RUN_LOADER_STEP(3)
    RUN_LOADER_STEP(4) RUN_LOADER_STEP(5) RUN_LOADER_STEP(6) RUN_LOADER_STEP(7)
    return as_floats(last);
}

void run_loader_on_packs(inout uvec4 packs[2], uint count, loader_operands operands) {
    packs[0] = from_floats(run_loader(as_floats(packs[0]), operands, 0));
    if (count > 1)
        packs[1] = from_floats(run_loader(as_floats(packs[1]), operands, 1));
}
