#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
/* builds: matrix */

/* Attention on halves with the matrix units, and fp32 scores and sums.
 *
 * A subgroup keeps PART_QUERIES queries in registers, as strips of one fragment's height, and takes
 * PART_KEYS of each tile of keys. The subgroups of one part form a team, which joins its sums last.
 *
 * For each row that it holds, a thread keeps the reference and its share of the total and of the sums.
 * They are plain floats, and no fragment outlives its tile: NVIDIA's compiler is apt to keep in
 * memory one that a loop both carries and scales. Weights come out as sums and go in as left
 * operands. Where the same threads hold both they stay in registers, and elsewhere they pass through
 * shared memory. */
#include "shaders/attention/attention.glsl"

KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_PART_KEYS) uint PART_KEYS = 16;
KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_STAGES) uint STAGES = 1;
KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_RELAYS) bool RELAYS = false;
KERNEL_CONSTANT(ATTENTION_SUBGROUP) uint SUBGROUP = 1;
KERNEL_CONSTANT(ATTENTION_FRAGMENT_ROWS) uint ROWS = 16;
KERNEL_CONSTANT(ATTENTION_FRAGMENT_COLUMNS) uint SIDE = 16; /* their depth too */
KERNEL_CONSTANT(ATTENTION_LOCKSTEP) bool LOCKSTEP = false;
#define FRAGMENT_ROWS ROWS
#define FRAGMENT_COLUMNS SIDE
#include "shaders/include/fragments.glsl"

#define LEFT coopmat<float16_t, gl_ScopeSubgroup, ROWS, SIDE, gl_MatrixUseA>
#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define SUM coopmat<float, gl_ScopeSubgroup, ROWS, SIDE, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define SCORE(strip, block, row, column) scores[(strip) * BLOCKS + (block)][HELD(SUM_ORDER, row, column)]

/* Spelled out for the reason that REPEAT() is: these functions shuffle. */
#define EACH_HELD_ROW(function, strip) \
    { \
        function(strip, 0); \
        if (HELD_ROWS > 1) function(strip, 1); \
        if (HELD_ROWS > 2) { function(strip, 2); function(strip, 3); } \
        if (HELD_ROWS > 4) { function(strip, 4); function(strip, 5); function(strip, 6); function(strip, 7); } \
    }

const uint PARTS = TILE_QUERIES / PART_QUERIES, TEAM = TILE_KEYS / PART_KEYS;
const uint STRIPS = PART_QUERIES / ROWS, BLOCKS = PART_KEYS / SIDE;
const uint KEY_FRAGMENTS = (KEY_SIZE + SIDE - 1) / SIDE;
const uint VALUE_FRAGMENTS = (VALUE_SIZE + SIDE - 1) / SIDE;
const uint THREAD_ROWS = STRIPS * HELD_ROWS, ROW_SUMS = VALUE_FRAGMENTS * HELD_COLUMNS;
const bool WEIGHTS_STAY = (RELAYS ? 0 : LEFT_ORDER) != 0;

/* Shared memory counts 16-byte vectors. */
const uint HALF_VECTORS = SIDE / 8, FLOAT_VECTORS = SIDE / 4;
const uint KEY_VECTORS = KEY_FRAGMENTS * HALF_VECTORS, KEY_PITCH = KEY_VECTORS | 1;
const uint VALUE_VECTORS = VALUE_FRAGMENTS * HALF_VECTORS, VALUE_PITCH = VALUE_VECTORS | 1;
const uint VALUES_AT = TILE_KEYS * KEY_PITCH, STAGE_VECTORS = VALUES_AT + TILE_KEYS * VALUE_PITCH;
const uint RESULT_PITCH = VALUE_FRAGMENTS * FLOAT_VECTORS + 1, RESULT_VECTORS = ROWS * RESULT_PITCH;

/* `vectors` holds in turn the queries, the stages, and each subgroup's strip of results. A row of
 * results ends with its total and its reference. */
const uint QUERIES_END = TILE_QUERIES * KEY_PITCH, STAGES_END = STAGES * STAGE_VECTORS;
const uint WORKING_END = QUERIES_END > STAGES_END ? QUERIES_END : STAGES_END;
const uint RESULTS_END = PARTS * TEAM * RESULT_VECTORS;
shared uvec4 vectors[WORKING_END > RESULTS_END ? WORKING_END : RESULTS_END];
shared float key_masks[STAGES * TILE_KEYS];
shared float16_t relayed[WEIGHTS_STAY ? 8 : PARTS * TEAM * ROWS * SIDE];

#include "shaders/attention/tile_loads.glsl"
const uint MASK_LOADS = (TILE_KEYS + THREADS - 1) / THREADS;

uint part, turn;
float fetched_masks[MASK_LOADS];
LEFT queries[STRIPS * KEY_FRAGMENTS];
SUM scores[STRIPS * BLOCKS];
LEFT weights[STRIPS * BLOCKS];
float references[THREAD_ROWS], totals[THREAD_ROWS], sums[THREAD_ROWS * ROW_SUMS];
float tops[THREAD_ROWS], shrinks[THREAD_ROWS];

/* Lavapipe counts a subgroup's barrier as one of the workgroup's, so subgroups that take different
 * branches fall out of step. Its subgroups are single threads, which need only the ordering. */
void subgroup_barrier() {
    if (LOCKSTEP)
        subgroupMemoryBarrierShared();
    else
        subgroupBarrier();
}

void fetch_tile(uint first_key) {
    fetch_keys_and_values(first_key);
    UNROLL(i, MASK_LOADS) {
        if (MASK != MASK_FULL)
            fetched_masks[i] = stored_mask(0, first_key + share(i));
    }
}

/* Without a mask, only keys past the end need one. */
bool needs_key_masks(uint first_key) {
    if (MASK != MASK_NONE)
        return MASK == MASK_KEYS;
    return !BOUNDED && p.keys % TILE_KEYS != 0 && first_key + TILE_KEYS > p.keys;
}

void stash_tile(uint stage, uint first_key) {
    stash_keys(stage * STAGE_VECTORS);
    stash_values(stage * STAGE_VECTORS + VALUES_AT);
    UNROLL(i, MASK_LOADS) {
        if (needs_key_masks(first_key) && has_share(i, TILE_KEYS))
            key_masks[stage * TILE_KEYS + share(i)] = fetched_masks[i];
    }
}

void load_queries() {
    fetch_queries();
    fetch_tile(keys_begin());
    stash_queries(0);
    barrier();

    UNROLL(strip, STRIPS) {
        uint start = (part * PART_QUERIES + strip * ROWS) * KEY_PITCH;
        UNROLL(k, KEY_FRAGMENTS)
            coopMatLoad(queries[strip * KEY_FRAGMENTS + k], vectors, start + k * HALF_VECTORS,
                        KEY_PITCH, BY_ROWS);
    }
}

void multiply_keys(uint stage) {
    uint start = stage * STAGE_VECTORS + turn * PART_KEYS * KEY_PITCH;
    UNROLL(i, STRIPS * BLOCKS)
        scores[i] = SUM(0);
    UNROLL(k, KEY_FRAGMENTS) {
        UNROLL(block, BLOCKS) {
            RIGHT keys;
            coopMatLoad(keys, vectors, start + block * SIDE * KEY_PITCH + k * HALF_VECTORS,
                        KEY_PITCH, BY_COLUMNS);
            UNROLL(strip, STRIPS) {
                uint at = strip * BLOCKS + block;
                scores[at] = coopMatMulAdd(queries[strip * KEY_FRAGMENTS + k], keys, scores[at]);
            }
        }
    }
}

void apply_key_masks(uint stage) {
    UNROLL(i, BLOCKS * HELD_COLUMNS) {
        uint block = i / HELD_COLUMNS, column = i % HELD_COLUMNS;
        float mask = key_masks[stage * TILE_KEYS + turn * PART_KEYS + block * SIDE + held_column(column)];
        UNROLL(j, THREAD_ROWS) {
            uint strip = j / HELD_ROWS, row = j % HELD_ROWS;
            SCORE(strip, block, row, column) = score_of(SCORE(strip, block, row, column), mask);
        }
    }
}

void apply_full_mask(uint first_key) {
    UNROLL(i, BLOCKS * HELD_COLUMNS) {
        uint block = i / HELD_COLUMNS, column = i % HELD_COLUMNS;
        uint key = first_key + turn * PART_KEYS + block * SIDE + held_column(column);
        UNROLL(j, THREAD_ROWS) {
            uint strip = j / HELD_ROWS, row = j % HELD_ROWS;
            float mask = stored_mask(part * PART_QUERIES + strip * ROWS + held_row(row), key);
            SCORE(strip, block, row, column) = score_of(SCORE(strip, block, row, column), mask);
        }
    }
}

void hide_unseen(uint first_key) {
    UNROLL(j, THREAD_ROWS) {
        uint strip = j / HELD_ROWS, row = j % HELD_ROWS;
        uvec2 seen = seen_by(part * PART_QUERIES + strip * ROWS + held_row(row)) - (first_key + turn * PART_KEYS);
        UNROLL(i, BLOCKS * HELD_COLUMNS) {
            uint block = i / HELD_COLUMNS, column = i % HELD_COLUMNS;
            SCORE(strip, block, row, column) =
                mix(-INFINITY, SCORE(strip, block, row, column), is_within(seen, block * SIDE + held_column(column)));
        }
    }
}

float joined(bool largest, float value, uint apart) {
    if (apart >= COLUMN_LANES)
        return value;
    float other = subgroupShuffleXor(value, apart);
    return largest ? max(value, other) : value + other;
}

/* Over the threads that hold one row, which are at most 16. */
float across_row(bool largest, float value) {
    value = joined(largest, joined(largest, value, 1), 2);
    return joined(largest, joined(largest, value, 4), 8);
}

void raise_reference(uint strip, uint row) {
    uint j = strip * HELD_ROWS + row;
    float raised = across_row(true, tops[j]);
    shrinks[j] = weight_of(references[j], raised);
    references[j] = raised;
    totals[j] *= shrinks[j];
}

void raise_strip(uint strip) {
    EACH_HELD_ROW(raise_reference, strip)
}

void raise_references() {
    UNROLL(j, THREAD_ROWS)
        tops[j] = references[j];
    UNROLL(i, BLOCKS * HELD_COLUMNS) {
        uint block = i / HELD_COLUMNS, column = i % HELD_COLUMNS;
        UNROLL(j, THREAD_ROWS)
            tops[j] = max(tops[j], SCORE(j / HELD_ROWS, block, j % HELD_ROWS, column));
    }
    REPEAT(STRIPS, raise_strip)
}

/* Narrows in pairs: one instruction, where each alone would queue with the exponentials. */
void weigh(uint strip, uint block) {
    uint start = gl_SubgroupID * ROWS * SIDE, at = strip * BLOCKS + block;
    weights[at] = LEFT(0);
    if (!WEIGHTS_STAY)
        subgroup_barrier();
    UNROLL(pair, HELD_ROWS * HELD_COLUMNS / 2) {
        vec2 wide;
        UNROLL(i, 2) {
            uint row = (2 * pair + i) / HELD_COLUMNS, column = (2 * pair + i) % HELD_COLUMNS;
            wide[i] = weight_of(SCORE(strip, block, row, column), references[strip * HELD_ROWS + row]);
            totals[strip * HELD_ROWS + row] += wide[i];
        }
        f16vec2 narrow = unpackFloat2x16(pack_half_pair(wide));
        UNROLL(i, 2) {
            uint row = (2 * pair + i) / HELD_COLUMNS, column = (2 * pair + i) % HELD_COLUMNS;
            if (WEIGHTS_STAY)
                weights[at][HELD(LEFT_ORDER, row, column)] = narrow[i];
            else
                relayed[start + held_row(row) * SIDE + held_column(column)] = narrow[i];
        }
    }
    if (!WEIGHTS_STAY) {
        subgroup_barrier();
        coopMatLoad(weights[at], relayed, start, SIDE, BY_ROWS);
    }
}

void sum_values(uint stage) {
    uint start = stage * STAGE_VECTORS + VALUES_AT + turn * PART_KEYS * VALUE_PITCH;
    UNROLL(k, VALUE_FRAGMENTS) {
        SUM added[STRIPS];
        UNROLL(strip, STRIPS)
            added[strip] = SUM(0);
        UNROLL(block, BLOCKS) {
            RIGHT values;
            coopMatLoad(values, vectors, start + block * SIDE * VALUE_PITCH + k * HALF_VECTORS,
                        VALUE_PITCH, BY_ROWS);
            UNROLL(strip, STRIPS)
                added[strip] = coopMatMulAdd(weights[strip * BLOCKS + block], values, added[strip]);
        }
        UNROLL(i, THREAD_ROWS * HELD_COLUMNS) {
            uint j = i / HELD_COLUMNS, column = i % HELD_COLUMNS;
            uint at = j * ROW_SUMS + k * HELD_COLUMNS + column;
            sums[at] = fma(sums[at], shrinks[j], added[j / HELD_ROWS][HELD(SUM_ORDER, j % HELD_ROWS, column)]);
        }
    }
}

void attend(uint stage, uint first_key) {
    multiply_keys(stage);
    if (MASK == MASK_FULL)
        apply_full_mask(first_key);
    else if (needs_key_masks(first_key))
        apply_key_masks(stage);
    if (crosses_bounds(first_key))
        hide_unseen(first_key);
    raise_references();
    UNROLL(i, STRIPS * BLOCKS)
        weigh(i / BLOCKS, i % BLOCKS);
    sum_values(stage);
}

void team_barrier() {
    if (TEAM == 1)
        subgroup_barrier();
    else
        barrier();
}

void store_ending(uint strip, uint row) {
    uint j = strip * HELD_ROWS + row;
    vec2 ending = vec2(across_row(false, totals[j]), references[j]);
    if (column_lane() == 0)
        vectors[gl_SubgroupID * RESULT_VECTORS + (held_row(row) + 1) * RESULT_PITCH - 1] = from_floats(ending.xyxy);
}

void store_strip(uint strip) {
    UNROLL(k, VALUE_FRAGMENTS) {
        SUM fragment = SUM(0);
        UNROLL(i, HELD_ROWS * HELD_COLUMNS) {
            uint row = i / HELD_COLUMNS, column = i % HELD_COLUMNS;
            fragment[HELD(SUM_ORDER, row, column)] =
                sums[(strip * HELD_ROWS + row) * ROW_SUMS + k * HELD_COLUMNS + column];
        }
        coopMatStore(fragment, vectors, gl_SubgroupID * RESULT_VECTORS + k * FLOAT_VECTORS,
                     RESULT_PITCH, BY_ROWS);
    }
    EACH_HELD_ROW(store_ending, strip)
}

/* Joins what the team has for eight columns of one row. */
void send_item(item it, uint row) {
    float reference = LOWEST_FLOAT, total = 0;
    vec4 low = vec4(0), high = vec4(0);
    vec2 endings[TEAM];
    UNROLL(member, TEAM) {
        uint start = (member * PARTS + part) * RESULT_VECTORS + row * RESULT_PITCH;
        endings[member] = as_floats(vectors[start + RESULT_PITCH - 1]).xy;
        reference = max(reference, endings[member].y);
    }
    UNROLL(member, TEAM) {
        uint start = (member * PARTS + part) * RESULT_VECTORS + row * RESULT_PITCH;
        float weight = TEAM == 1 ? 1 : weight_of(endings[member].y, reference);
        total += weight * endings[member].x;
        low += weight * as_floats(vectors[start + it.column / 4]);
        high += weight * as_floats(vectors[start + it.column / 4 + 1]);
    }
    fetch_operands(it);
    finish_floats(it, weighted_mean(low, total), weighted_mean(high, total));
}

void send_strip(uint strip) {
    const uint ACROSS = VALUE_SIZE / 8;
    if (strip == 0)
        barrier();
    else
        team_barrier();
    store_strip(strip);
    team_barrier();

    UNROLL(i, (ROWS * ACROSS + TEAM * SUBGROUP - 1) / (TEAM * SUBGROUP)) {
        uint at = (i * TEAM + turn) * SUBGROUP + gl_SubgroupInvocationID, row = at / ACROSS;
        item it;
        if (seek_result(it, part * PART_QUERIES + strip * ROWS + row, at % ACROSS * 8) && row < ROWS)
            send_item(it, row);
    }
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    find_tile(workgroup_index(), 8);
    part = TEAM == 1 ? gl_SubgroupID : gl_SubgroupID % PARTS;
    turn = TEAM == 1 ? 0 : gl_SubgroupID / PARTS;

    load_queries();
    UNROLL(i, THREAD_ROWS * ROW_SUMS)
        sums[i] = 0;
    UNROLL(j, THREAD_ROWS) {
        references[j] = LOWEST_FLOAT;
        totals[j] = 0;
    }

    bool has_queries = p.queries % TILE_QUERIES == 0 || first_query + part * PART_QUERIES < p.queries;
    for (uint first_key = keys_begin(); first_key < keys_end(); first_key += TILE_KEYS) {
        uint stage = first_key / TILE_KEYS % STAGES;
        if (STAGES == 1 || first_key == keys_begin())
            barrier();
        stash_tile(stage, first_key);
        barrier();
        /* The last is in vain. Behind a branch, NVIDIA's compiler would copy the tile, and so wait for it. */
        fetch_tile(first_key + TILE_KEYS < keys_end() ? first_key + TILE_KEYS : first_key);
        if (has_queries && (TEAM == 1 || first_key + turn * PART_KEYS < keys_end()))
            attend(stage, first_key);
    }
    REPEAT(STRIPS, send_strip);
}
