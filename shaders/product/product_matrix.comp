#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
/* builds: matrix */

/* Products of halves on the matrix units, with fp32 sums.
 *
 * A workgroup makes one tile, and a subgroup PART_ROWS by PART_COLUMNS of it. With more subgroups
 * than parts, those of one part form a team and take turns along k. Sums leave a strip of one
 * fragment's height at a time, and a thread finishes items of eight neighbouring columns, for the
 * program and for a 16-byte store. Where the layout of fragments is known, the right operand's
 * columns are staged in such an order that the threads hold their items already. Otherwise the sums
 * pass through shared memory. */
#define VECTOR_ELEMENTS 8
#define NO_WIDE_STEPS
#define HAS_LOADERS
#define UNPACKS_TO_HALVES
#include "shaders/product/parameters.h"

/* What tile.glsl needs to know of streaming.glsl. */
layout(constant_id = CONSTANT_KERNEL + PRODUCT_RIGHT_GRID) const uint RIGHT_GRID = 0;
#define STREAMS (RIGHT_GRID != 0)
#define STAGED_COLUMN staged_column
#define LOADING_THREAD loading_thread()
#define MULTIPLY multiply
#define STASHES_AHEAD stashes_ahead()
uint staged_column(uint row);
uint loading_thread();
void multiply(uint ring, uint stage_start, bool more);
bool stashes_ahead();
#include "shaders/product/tile.glsl"
#include "shaders/product/halves.glsl"
#include "shaders/product/normalising.glsl"

KERNEL_CONSTANT(PRODUCT_SUBGROUP) uint SUBGROUP = 1;
const bool TOUCHES_WEIGHTS = (RIGHT_FORMAT & RIGHT_TOUCHED) != 0u;
#include "shaders/product/half_fragments.glsl"

const uint STRIPS = PART_ROWS / FRAGMENT_ROWS, STRIP_FRAGMENTS = PART_COLUMNS / FRAGMENT_COLUMNS;
const uint PARTS_ACROSS = TILE_COLUMNS / PART_COLUMNS, PARTS = TILE_ROWS / PART_ROWS * PARTS_ACROSS;
const uint SUBGROUPS = THREADS / SUBGROUP, TEAM = SUBGROUPS / PARTS;

const uint STRIP_PITCH = PART_COLUMNS / 4 + 1, STRIP_VECTORS = FRAGMENT_ROWS * STRIP_PITCH;
const uint ITEMS_ACROSS = PART_COLUMNS / 8, STRIP_ITEMS = FRAGMENT_ROWS * ITEMS_ACROSS;
const uint THREAD_ITEMS = (STRIP_ITEMS + TEAM * SUBGROUP - 1) / (TEAM * SUBGROUP);
const uint TOTALS = THREAD_ITEMS * 2, THREAD_PARTIALS = STRIPS * TOTALS;
#include "shaders/product/split.glsl"

const uint ROW_ITEMS = (STRIP_FRAGMENTS * HELD_COLUMNS + 7) / 8;
/* A subgroup on its own, whose threads each hold whole items. */
const bool DIRECT = (LAYOUT_IS_KNOWN ? TEAM + STRIP_FRAGMENTS * HELD_COLUMNS % 8 : 0) == 1;

/* A small tile is bound by latency, so its operands are fetched before the sum starts. */
const bool FETCH_EARLY = STRIPS == 1 && THREAD_ITEMS <= 2;
const uint RESIDUAL_SLOT = RIGHT_FORMAT >> RIGHT_RESIDUAL_AT & 7u;
const bool TOUCHES_RESIDUAL = (FETCH_EARLY ? 0 : SPLIT ? 0 : RESIDUAL_SLOT) != 0;

const uint TILES_VECTORS = STAGES * STAGE_VECTORS, STRIPS_VECTORS = DIRECT ? 0 : SUBGROUPS * STRIP_VECTORS;
shared uvec4 vectors[TILES_VECTORS > STRIPS_VECTORS ? TILES_VECTORS : STRIPS_VECTORS];

SUM sums[STRIPS * STRIP_FRAGMENTS];
uint part, turn, part_row, part_column;

/* Deals a part's columns to the threads eight at a time. */
uint staged_column(uint row) {
    if (!DIRECT)
        return row;
    uint in_part = row % PART_COLUMNS, run = in_part / COLUMN_RUN;
    uint held = run / COLUMN_LANES * COLUMN_RUN + in_part % COLUMN_RUN;
    return row - in_part + (held / 8 * COLUMN_LANES + run % COLUMN_LANES) * 8 + held % 8;
}

LEFT left_strips[STRIPS];

void load_strips(uint start) {
    UNROLL(down, STRIPS)
        coopMatLoad(left_strips[down], vectors, start + (part_row + down * FRAGMENT_ROWS) * PITCH, PITCH,
                    gl_CooperativeMatrixLayoutRowMajor);
}

void multiply_strips(RIGHT right, uint across) {
    UNROLL(down, STRIPS) {
        uint at = down * STRIP_FRAGMENTS + across;
        sums[at] = coopMatMulAdd(left_strips[down], right, sums[at]);
    }
}

#include "shaders/product/streaming.glsl"

/* A stream's left operand is stashed by the word, and four rows of eight vectors use all the banks. */
uint loading_thread() {
    uint thread = gl_LocalInvocationID.x;
    if (NORMALISES)
        return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
    if (!STREAMS || ROW_VECTORS <= 8 || ROWS_PER_LOAD % 4 != 0)
        return thread;
    uint in_four = thread % (4 * ROW_VECTORS);
    return thread - in_four + in_four / 8 % 4 * ROW_VECTORS + in_four / 32 * 8 + in_four % 8;
}

uvec4 run_loader_on(uvec4 vector, uint ring, uint load) {
    if (NORMALISES)
        return normalised(vector, ring, load);
    return run_loader_on_halves(vector, ring);
}

void stash(uint stage_start, uint row, uint vector, uvec4 value, bool left) {
    if (K_LANES > 1)
        stash_in_stream_order(stage_start + row * PITCH, vector, value);
    else
        vectors[stage_start + (left ? row : TILE_ROWS + row) * PITCH + vector] = value;
}

void multiply_stage(uint stage_start) {
    UNROLL(i, TILE_DEPTH / FRAGMENT_DEPTH / TEAM) {
        uint start = stage_start + (i * TEAM + turn) * (FRAGMENT_DEPTH / VECTOR_ELEMENTS);
        load_strips(start);
        UNROLL(across, STRIP_FRAGMENTS) {
            uint row = TILE_ROWS + part_column + across * FRAGMENT_COLUMNS;
            RIGHT right;
            coopMatLoad(right, vectors, start + row * PITCH, PITCH,
                        gl_CooperativeMatrixLayoutColumnMajor);
            multiply_strips(right, across);
        }
    }
}

void multiply(uint ring, uint stage_start, bool more) {
    if (STREAMS)
        multiply_stream(ring, stage_start, more);
    else
        multiply_stage(stage_start);
}

/* A large workgroup has its compute unit to itself, so no other multiplies while it stashes. */
bool stashes_ahead() {
    return STREAMS && STAGES == 2 && SUBGROUPS >= 8;
}

void team_barrier() {
    if (DIRECT)
        return;
    if (TEAM == 1)
        subgroupBarrier();
    else
        barrier();
}

/* This thread's item number `i` of a strip, counted row by row. */
uint strip_item(uint i) {
    if (DIRECT)
        return held_row(i / ROW_ITEMS) * ITEMS_ACROSS + i % ROW_ITEMS * COLUMN_LANES + column_lane();
    return (i * TEAM + turn) * SUBGROUP + gl_SubgroupInvocationID;
}

bool has_item(uint i) {
    return STRIP_ITEMS % (TEAM * SUBGROUP) == 0 || strip_item(i) < STRIP_ITEMS;
}

/* An item of a paired product has four columns of each half, and gives four results. */
#define FINISH(it, first, second) \
    { \
        if (PAIRED) finish_pair(it, first, second); \
        else finish_floats(it, first, second); \
    }

item items[THREAD_ITEMS];
bool inside[THREAD_ITEMS];
uint strip;

/* Items outside the output fetch too, harmlessly, which lets the driver share their loads. */
void fetch_strip() {
    UNROLL(i, THREAD_ITEMS) {
        uint row = part_row + strip * FRAGMENT_ROWS + strip_item(i) / ITEMS_ACROSS;
        uint column = part_column + strip_item(i) % ITEMS_ACROSS * 8;
        inside[i] = seek_result(items[i], row, column) && has_item(i);
        fetch_operands(items[i]);
    }
}

vec4 held_sums[TOTALS];

void share_if_current(uint candidate) {
    if (STRIPS > 1 && candidate != strip)
        return;
    if (DIRECT) {
        UNROLL(i, 4 * TOTALS) {
            uint row = i / (8 * ROW_ITEMS), column = i % (8 * ROW_ITEMS);
            uint at = candidate * STRIP_FRAGMENTS + column / HELD_COLUMNS;
            held_sums[i / 4][i % 4] = sums[at][HELD(SUM_ORDER, row, column % HELD_COLUMNS)];
        }
        return;
    }
    UNROLL(across, STRIP_FRAGMENTS)
        coopMatStore(sums[candidate * STRIP_FRAGMENTS + across], vectors,
                     gl_SubgroupID * STRIP_VECTORS + across * FRAGMENT_COLUMNS / 4, STRIP_PITCH,
                     gl_CooperativeMatrixLayoutRowMajor);
}

void share_later_if_current(uint candidate) {
    share_if_current(4 + candidate);
}

vec4 team_sum(uint i, uint pack) {
    if (DIRECT)
        return held_sums[2 * i + pack];
    uint at = strip_item(i) / ITEMS_ACROSS * STRIP_PITCH + strip_item(i) % ITEMS_ACROSS * 2 + pack;
    vec4 sum = as_floats(vectors[part * STRIP_VECTORS + at]);
    UNROLL(other, TEAM - 1)
        sum += as_floats(vectors[((other + 1) * PARTS + part) * STRIP_VECTORS + at]);
    return sum;
}

void send_strip(uint which) {
    strip = which;
    if (!FETCH_EARLY && !SPLIT)
        fetch_strip();
    REPEAT(STRIPS, share_if_current)
    if (STRIPS > 4)
        REPEAT(STRIPS - 4, share_later_if_current)
    team_barrier();
    UNROLL(i, THREAD_ITEMS) {
        if (!SPLIT) {
            if (inside[i])
                FINISH(items[i], team_sum(i, 0), team_sum(i, 1))
        } else if (has_item(i)) {
            UNROLL(pack, 2)
                partials[partial_at(split, strip * TOTALS + 2 * i + pack)] = team_sum(i, pack);
        }
    }
    if (STRIPS > 1)
        team_barrier();
}

/* Copies of the program are most of the time to compile, so the loops over strips stay rolled. A
 * stream, which only NVIDIA's quick compiler gets as a default, gains from strips that overlap. */
void send_strips() {
    if (STREAMS && DIRECT && !SPLIT) {
        UNROLL(which, STRIPS)
            send_strip(which);
        return;
    }
    if (!DIRECT)
        barrier();
    [[dont_unroll]] for (uint which = 0; which < STRIPS; which++)
        send_strip(which);
}

void finish_split() {
    [[dont_unroll]] for (strip = 0; strip < STRIPS; strip++) {
        if (!FETCH_EARLY)
            fetch_strip();
        vec4 totals[TOTALS];
        add_partials(strip * TOTALS, totals);
        UNROLL(i, THREAD_ITEMS) {
            if (inside[i])
                FINISH(items[i], totals[2 * i], totals[2 * i + 1])
        }
    }
}

/* A plan's weights are seldom in the cache, and every step would wait for memory. So where the threads
 * of all workgroups are enough, they first ask for all of them. Gives zero, once they have come. */
float touch_weights() {
    const uint TOUCHES = 10, LINE_WORDS = 16, CACHED_LINES = 20 << 14;
    uint words_per_pitch = UNPACKS ? 1 : TYPE_2 == I8 ? CHUNK / 4 : CHUNK / 2;
    uint lines = p.columns * p.right_pitch * words_per_pitch / LINE_WORDS, threads = frame.group_count * THREADS;
    uint first = UNPACKS ? 0 : p.right_offset * words_per_pitch, seen = 0;

    if (step_count <= PREFETCH || lines > min(TOUCHES * threads, CACHED_LINES))
        lines = 0;
    UNROLL(i, TOUCHES) {
        uint line = workgroup_index() * THREADS + gl_LocalInvocationID.x + i * threads;
        uint word = 0;
        if (line < lines)
            word = words_2[first + line * LINE_WORDS];
        seen |= word;
    }
    /* Drivers cannot know that dispatches are one workgroup deep. */
    return uintBitsToFloat(seen & gl_WorkGroupID.z);
}

/* No load may pass a store, so each strip would wait for its own part of a residual. This waits once,
 * for all of it to be in the cache. Gives zero likewise. */
uint touch_residual() {
    const uint RUN = 16, RUNS_ACROSS = (TILE_COLUMNS + RUN - 1) / RUN, RUNS = TILE_ROWS * RUNS_ACROSS;
    uint seen = 0;

    UNROLL(i, (RUNS + THREADS - 1) / THREADS) {
        uint run = min(gl_LocalInvocationID.x + i * THREADS, RUNS - 1);
        item it;
        seek_result(it, run / RUNS_ACROSS, run % RUNS_ACROSS * RUN);
        if (RESIDUAL_SLOT == 7) seen |= load_7(it.at[7]).x;
        if (RESIDUAL_SLOT == 6) seen |= load_6(it.at[6]).x;
        if (RESIDUAL_SLOT == 5) seen |= load_5(it.at[5]).x;
    }
    return seen & gl_WorkGroupID.z;
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    find_tile();
    part = TEAM == 1 ? gl_SubgroupID : gl_SubgroupID % PARTS;
    turn = TEAM == 1 ? 0 : gl_SubgroupID / PARTS;
    part_row = part / PARTS_ACROSS * PART_ROWS;
    part_column = part % PARTS_ACROSS * PART_COLUMNS;

    start_tiles();
    if (STREAMS)
        start_stream();
    strip = 0;
    if (FETCH_EARLY)
        fetch_strip();
    float zero = 0;
    if (TOUCHES_WEIGHTS)
        zero = touch_weights();
    if (NORMALISES)
        measure_rows();
    UNROLL(i, STRIPS * STRIP_FRAGMENTS)
        sums[i] = SUM(i == 0 ? zero : 0);
    multiply_tiles();
    if (TOUCHES_RESIDUAL)
        first_row += touch_residual();
    send_strips();
    if (SPLIT) {
        if (arrives_last())
            finish_split();
    }
    if (HAS_LOADER)
        check_loaded_range();
    if (UNPACKS)
        check_scales();
}
