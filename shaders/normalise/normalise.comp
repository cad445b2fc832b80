#version 460
#extension GL_GOOGLE_include_directive : require

/* Normalises the rows of the frame. A team of neighbouring threads holds one row in registers, up to
 * ITEMS items each, so the row is read once however many statistics it takes. A team within one
 * subgroup needs no barrier. */
#include "shaders/normalise/parameters.h"
#define PARAMETERS normalise_parameters
#define BAKED_PARAMETERS normalise_parameters(WORDS_4)
#define NO_WIDE_STEPS
#define HAS_LOADERS
#include "shaders/include/kernel.glsl"

KERNEL_CONSTANT(0) uint KIND = NORMALISE_SOFTMAX;
KERNEL_CONSTANT(1) uint ITEMS = 1;
KERNEL_CONSTANT(2) uint SUBGROUP = 1;
/* Operands are fetched with the row, rather than after its statistics. */
KERNEL_CONSTANT(3) bool PREFETCH = false;

const bool EXPONENTIAL = KIND == NORMALISE_SOFTMAX || KIND == NORMALISE_LOG_SOFTMAX;

shared float exchange[2][THREADS];

uint thread, member, team_size;
item row_start;
item items[ITEMS];
vec4 values[ITEMS][2];

float merge(bool largest, float x, float y) {
    return largest ? max(x, y) : x + y;
}

/* The maximum or the sum of all lanes of the team. Each statistic has its own `phase`, so that one
 * barrier is enough for it. */
float across_team(uint phase, bool largest, vec4 lanes) {
    float result = merge(largest, merge(largest, lanes.x, lanes.y), merge(largest, lanes.z, lanes.w));

#ifdef HAVE_SUBGROUPS
    for (uint apart = 1; apart < min(team_size, SUBGROUP); apart *= 2)
        result = merge(largest, result, subgroupShuffleXor(result, apart));
    if (team_size > SUBGROUP) {
        exchange[phase][thread] = result;
        barrier();
        result = exchange[phase][thread - member];
        for (uint other = SUBGROUP; other < team_size; other += SUBGROUP)
            result = merge(largest, result, exchange[phase][thread - member + other]);
    }
#else
    for (uint apart = 1; apart < team_size; apart *= 2) {
        exchange[phase][thread] = result;
        barrier();
        result = merge(largest, result, exchange[phase][thread ^ apart]);
        barrier();
    }
#endif
    return result;
}

uint column_of(uint i) {
    return (i * team_size + member) * LANES;
}

/* `x` in the lanes that lie within the row, and `outside` in the others. */
vec4 within_row(uint i, uint pack, vec4 x, float outside) {
    uvec4 lanes = uvec4(0, 1, 2, 3);
    uvec4 columns = column_of(i) + (RAGGED ? 4 * pack + lanes : uvec4(0));
    return select_where(lessThan(columns, uvec4(frame_columns())), x, vec4(outside));
}

void load_row() {
    UNROLL(i, ITEMS) {
        uvec4 packs[2] = uvec4[2](uvec4(0), uvec4(0));
        loader_operands operands;
        items[i].column = column_of(i);
        UNROLL(slot, SLOTS)
            items[i].at[slot] = row_start.at[slot] + column_of(i) * column_stride(slot);
        if (column_of(i) < frame_columns()) {
            load_lanes_1(items[i].at[1], column_stride(1), packs);
            if (LOADER_OPERAND_COUNT > 0)
                load_lanes_2(items[i].at[2], column_stride(2), operands.first);
            if (LOADER_OPERAND_COUNT > 1)
                load_lanes_3(items[i].at[3], column_stride(3), operands.second);
            if (PREFETCH)
                fetch_operands(items[i]);
            if (HAS_LOADER)
                run_loader_on_packs(packs, PACKS, operands);
        }
        UNROLL(pack, PACKS)
            values[i][pack] = as_floats(packs[pack]);
    }
}

/* The row's maximum or mean. */
float find_centre() {
    float neutral = EXPONENTIAL ? -INFINITY : 0;
    vec4 lanes = vec4(neutral);

    UNROLL(i, ITEMS) {
        UNROLL(pack, PACKS) {
            vec4 x = within_row(i, pack, values[i][pack], neutral);
            lanes = EXPONENTIAL ? max(lanes, x) : lanes + x;
        }
    }
    float result = across_team(0, EXPONENTIAL, lanes);
    return EXPONENTIAL ? result : result / float(frame_columns());
}

/* Centres the values, and returns the sum of their exponentials or squares. */
float find_spread(float centre) {
    vec4 lanes = vec4(0);

    UNROLL(i, ITEMS) {
        UNROLL(pack, PACKS) {
            vec4 x = values[i][pack] - centre;
            vec4 term = EXPONENTIAL ? exp(x) : x * x;
            values[i][pack] = KIND == NORMALISE_SOFTMAX ? term : x;
            lanes += within_row(i, pack, term, 0);
        }
    }
    return across_team(1, false, lanes);
}

void store_row(float spread) {
    float shift = KIND == NORMALISE_LOG_SOFTMAX ? safe_log(vec4(spread)).x : 0;
    float scale = EXPONENTIAL
                      ? 1 / spread
                      : inversesqrt(spread / float(frame_columns()) + uintBitsToFloat(p.epsilon));

    UNROLL(i, ITEMS) {
        if (column_of(i) < frame_columns()) {
            vec4 results[2] = vec4[2](vec4(0), vec4(0));
            UNROLL(pack, PACKS)
                results[pack] = KIND == NORMALISE_LOG_SOFTMAX ? values[i][pack] - shift
                                                              : values[i][pack] * scale;
            if (!PREFETCH)
                fetch_operands(items[i]);
            finish_floats(items[i], results[0], results[1]);
        }
    }
}

void main() {
    load_parameters();
#ifdef HAVE_SUBGROUPS
    thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
    thread = gl_LocalInvocationID.x;
#endif
    team_size = 1u << p.team_bits;
    member = thread & team_size - 1;
    uint row = workgroup_index() * (THREADS >> p.team_bits) + (thread >> p.team_bits);

    seek(row_start, min(row, frame.rows - 1), 0);
    load_row();
    float spread = find_spread(KIND == NORMALISE_RMS ? 0 : find_centre());
    if (row < frame.rows)
        store_row(spread);
}
