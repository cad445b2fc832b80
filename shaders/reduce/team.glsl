/* Reductions. The frame is the output's, and track 1 reaches the first input element of each item.
 * A workgroup is divided into teams, each of which works on one item.
 *
 * When a kept axis is the input's innermost, a load holds one element for each of the item's lanes,
 * and neighbouring threads belong to neighbouring teams. When a reduced axis is, an item has one
 * lane, a load holds WIDTH of its elements, and neighbouring threads belong to one team. */
#include "shaders/reduce/parameters.h"
#define PARAMETERS reduce_parameters
#define BAKED_PARAMETERS \
    reduce_parameters(WORDS_8, uvec4[](vector2, vector3), uvec4[](vector4, vector5), \
                      LANES_OF(vector6))
#define HAS_LOADERS
#include "shaders/include/kernel.glsl"
#include "shaders/include/combine.glsl"

KERNEL_CONSTANT(0) uint REDUCTION = REDUCE_SUM;
KERNEL_CONSTANT(1) uint TERM = TERM_PLAIN;
KERNEL_CONSTANT(2) uint WIDTH = 1;
KERNEL_CONSTANT(3) bool KEPT_INNERMOST = false;
KERNEL_CONSTANT(4) bool SEVERAL_AXES = false;
KERNEL_CONSTANT(5) uint SUBGROUP = 1;

#include "shaders/reduce/partial.glsl"

shared uvec4 exchange[THREADS * PARTIAL_PACKS];

uint thread, team, member;

uint team_size() {
    return 1u << p.team_bits;
}

uint team_count() {
    return THREADS >> p.team_bits;
}

void join_team() {
#ifdef HAVE_SUBGROUPS
    thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
    thread = gl_LocalInvocationID.x;
#endif
    team = KEPT_INNERMOST ? thread & team_count() - 1 : thread >> p.team_bits;
    member = KEPT_INNERMOST ? thread >> findLSB(team_count()) : thread & team_size() - 1;
}

uint offset_at_depth(uint depth) {
    if (!SEVERAL_AXES)
        return depth * p.strides[0].x;

    uint offset = 0;
    UNROLL(axis, FRAME_AXES) {
        if (axis < p.rank) {
            uint outer = axis + 1 < p.rank ? depth / AT(p.dims, axis) : 0;
            offset += (depth - outer * AT(p.dims, axis)) * AT(p.strides, axis);
            depth = outer;
        }
    }
    return offset;
}

uvec4 term_of(uvec4 element, uvec4 centre) {
    if (TERM == TERM_PLAIN || TERM == TERM_MOMENTS)
        return element;
    vec4 x = TERM == TERM_SQUARE ? as_floats(element) : as_floats(element) - as_floats(centre);
    return from_floats(TERM == TERM_SHIFTED_EXP ? exp(x) : x * x);
}

/* Input 1 has an element for each of input 0. */
const bool READS_OTHER = (TERM == TERM_SQUARED_DIFFERENCE ? 1 : LOADER_OPERAND_COUNT) != 0;

partial load_at_depth(item it, uint depth, uvec4 centre[2]) {
    uint at = it.at[1] + offset_at_depth(depth);
    uvec4 packs[2];
    load_run_1(at, WIDTH, packs);
    if (READS_OTHER && KEPT_INNERMOST)
        load_lanes_2(it.at[2] + depth * p.other_stride, column_stride(2), centre);
    if (READS_OTHER && !KEPT_INNERMOST)
        load_run_2(it.at[2] + depth * p.other_stride, WIDTH, centre);
    if (HAS_LOADER)
        run_loader_on_packs(packs, LOAD_PACKS, loader_operands(centre, centre));

    partial loaded = nothing();
    if (TAKES_MOMENTS)
        loaded.packs[COUNT_PACK] = uvec4(1);
    if (TERM == TERM_MOMENTS)
        loaded.packs[LOAD_PACKS] = load_1(at + p.input_pair);
    UNROLL(pack, LOAD_PACKS) {
        loaded.packs[pack] = term_of(packs[pack], centre[pack]);
        if (FINDS_POSITION) {
            bool along = !KEPT_INNERMOST && WIDTH > 1;
            loaded.packs[LOAD_PACKS + pack] =
                along ? depth * WIDTH + 4 * pack + uvec4(0, 1, 2, 3) : uvec4(depth);
        }
    }
    return loaded;
}

/* This thread's share of the loads [first, end). */
partial accumulate(item it, uint first, uint end) {
    partial result = nothing();
    uvec4 centre[2] = uvec4[2](uvec4(0), uvec4(0));

    if (TERM_HAS_CENTRE(TERM))
        load_lanes_2(it.at[2], column_stride(2), centre);
    for (uint depth = first + member; depth < end; depth += REDUCE_LOADS * team_size()) {
        partial loads[REDUCE_LOADS];
        UNROLL(i, REDUCE_LOADS)
            loads[i] = load_at_depth(it, min(depth + i * team_size(), end - 1), centre);
        UNROLL(i, REDUCE_LOADS) {
            if (depth + i * team_size() < end)
                result = merge(result, loads[i]);
        }
    }
    return KEPT_INNERMOST || WIDTH == 1 ? result : merge_lanes(result);
}

/* After merge_lanes() all lanes are alike. Saying so leaves the driver one lane's work. */
partial as_merged(partial x) {
    if (KEPT_INNERMOST || IS_8_BYTES(TYPE_1))
        return x;
    UNROLL(i, PARTIAL_PACKS)
        x.packs[i] = x.packs[i - i % LOAD_PACKS].xxxx;
    return x;
}

/* Member 0 gets the result of its whole team. Every thread must come here. */
partial gather_team(partial result) {
    uint apart = KEPT_INNERMOST ? team_count() : 1;
    uint span = apart << p.team_bits;

    result = as_merged(result);
#ifdef HAVE_SUBGROUPS
    for (; apart < min(span, SUBGROUP); apart *= 2) {
        partial other = nothing();
        UNROLL(i, PARTIAL_PACKS)
            other.packs[i] = subgroupShuffleXor(result.packs[i], apart);
        result = as_merged(merge(result, other));
    }
#endif
    if (apart < span) {
        UNROLL(i, PARTIAL_PACKS)
            exchange[i * THREADS + thread] = result.packs[i];
        barrier();
        for (uint at = apart; member == 0 && at < span; at += apart) {
            partial other = nothing();
            UNROLL(i, PARTIAL_PACKS)
                other.packs[i] = exchange[i * THREADS + thread + at];
            result = as_merged(merge(result, other));
        }
    }
    return result;
}

void conclude(item it, partial result) {
    uvec4 packs[2] = uvec4[2](uvec4(0), uvec4(0));

    UNROLL(pack, PACKS) {
        if (FINDS_POSITION)
            packs[pack] = result.packs[LOAD_PACKS + pack];
        else if (REDUCTION == REDUCE_MEAN)
            packs[pack] = average(result.packs[pack]);
        else
            packs[pack] = IS_FLOAT(TYPE_1) ? result.packs[pack]
                                           : wrap_integers(TYPE_1, result.packs[pack]);
    }
    fetch_operands(it);
    finish(it, packs);
    if (!TAKES_MOMENTS)
        return;

    UNROLL(pack, PACKS) {
        vec4 variance = as_floats(average(result.packs[LOAD_PACKS + pack]));
        vec4 scale = inversesqrt(variance + uintBitsToFloat(p.epsilon));
        packs[pack] = from_floats(REDUCTION == REDUCE_SCALING ? scale : variance);
    }
    it.at[0] += p.output_pair;
    finish(it, packs);
}
