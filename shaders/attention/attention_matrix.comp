#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
/* builds: matrix */

/* Attention on halves with the matrix units, and fp32 scores and sums.
 *
 * A subgroup keeps PART_QUERIES queries in registers, as strips of one fragment's height, and takes
 * PART_KEYS of each tile of keys. The subgroups of one part form a team, which joins its sums last.
 *
 * Vulkan does not say which thread holds which element of a fragment, so nothing here assumes it:
 * - A number for each row or column is a fragment loaded with a stride of zero.
 * - The total of a row's weights is their product with ones.
 * - The largest score of a row takes a trip through shared memory, but only when some score has
 *   outgrown its reference by more than a half can bear, which is rare after the first tile.
 * - Weights come out as sums and go in as left operands. A numbered matrix, loaded as each, shows
 *   whether they can stay in their registers; otherwise they are relayed through shared memory. */
#include "shaders/attention/attention.glsl"

KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_PART_KEYS) uint PART_KEYS = 16;
KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_STAGES) uint STAGES = 1;
KERNEL_CONSTANT(ATTENTION_KNOBS + ATTENTION_RELAYS) bool RELAYS = false;
KERNEL_CONSTANT(ATTENTION_SUBGROUP) uint SUBGROUP = 1;
KERNEL_CONSTANT(ATTENTION_FRAGMENT_ROWS) uint ROWS = 16;
KERNEL_CONSTANT(ATTENTION_FRAGMENT_SIDE) uint SIDE = 16;
KERNEL_CONSTANT(ATTENTION_LOCKSTEP) bool LOCKSTEP = false;

#define LEFT coopmat<float16_t, gl_ScopeSubgroup, ROWS, SIDE, gl_MatrixUseA>
#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define SUM coopmat<float, gl_ScopeSubgroup, ROWS, SIDE, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define EACH_ELEMENT(i, fragment) [[unroll]] for (int i = 0; i < (fragment).length(); i++)

/* A weight may reach 2 to this power. */
const float HEADROOM = 10;

const uint PARTS = TILE_QUERIES / PART_QUERIES, TEAM = TILE_KEYS / PART_KEYS;
const uint STRIPS = PART_QUERIES / ROWS, BLOCKS = PART_KEYS / SIDE;
const uint KEY_FRAGMENTS = (KEY_SIZE + SIDE - 1) / SIDE;
const uint VALUE_FRAGMENTS = (VALUE_SIZE + SIDE - 1) / SIDE;

/* Shared memory counts 16-byte vectors. Rows are padded with zeros to whole fragments, and pitches
 * are odd, so that neighbouring rows start in different banks. */
const uint HALF_VECTORS = SIDE / 8, FLOAT_VECTORS = SIDE / 4;
const uint KEY_VECTORS = KEY_FRAGMENTS * HALF_VECTORS, KEY_PITCH = KEY_VECTORS | 1;
const uint VALUE_VECTORS = VALUE_FRAGMENTS * HALF_VECTORS, VALUE_PITCH = VALUE_VECTORS | 1;
const uint VALUES_AT = TILE_KEYS * KEY_PITCH, STAGE_VECTORS = VALUES_AT + TILE_KEYS * VALUE_PITCH;
const uint SCRATCH_PITCH = FLOAT_VECTORS + 1, SCRATCH_VECTORS = ROWS * SCRATCH_PITCH;
const uint RESULT_PITCH = VALUE_FRAGMENTS * FLOAT_VECTORS + 1, RESULT_VECTORS = ROWS * RESULT_PITCH;

/* `vectors` holds in turn: the queries and the numbered sums; the stages, and each subgroup's
 * scratch fragment; each subgroup's strip of results. */
const uint QUERIES_END = TILE_QUERIES * KEY_PITCH, STAGES_END = STAGES * STAGE_VECTORS;
const uint SCRATCH_AT = QUERIES_END > STAGES_END ? QUERIES_END : STAGES_END;
const uint SCRATCH_END = SCRATCH_AT + PARTS * TEAM * SCRATCH_VECTORS;
const uint RESULTS_END = PARTS * TEAM * RESULT_VECTORS;
shared uvec4 vectors[SCRATCH_END > RESULTS_END ? SCRATCH_END : RESULTS_END];
shared uvec4 numbered_halves[ROWS * HALF_VECTORS];
shared float key_masks[STAGES * TILE_KEYS];
shared float references[TEAM * TILE_QUERIES], shrinks[TEAM * TILE_QUERIES];

const uint QUERY_LOADS = (TILE_QUERIES * KEY_VECTORS + THREADS - 1) / THREADS;
const uint KEY_LOADS = (TILE_KEYS * KEY_VECTORS + THREADS - 1) / THREADS;
const uint VALUE_LOADS = (TILE_KEYS * VALUE_VECTORS + THREADS - 1) / THREADS;
const uint MASK_LOADS = (TILE_KEYS + THREADS - 1) / THREADS;

uint part, turn, scratch;
uvec4 fetched_keys[KEY_LOADS], fetched_values[VALUE_LOADS];
float fetched_masks[MASK_LOADS];
LEFT queries[STRIPS * KEY_FRAGMENTS];
SUM scores[STRIPS * BLOCKS], sums[STRIPS * VALUE_FRAGMENTS], totals[STRIPS];
SUM tops[STRIPS]; /* the largest of a strip's scores, element by element */
LEFT weights[STRIPS];
SUM places; /* each element's row * SIDE + column */
bool weights_stay;

/* Lavapipe counts a subgroup's barrier as one of the workgroup's, so subgroups that take different
 * branches fall out of step. Its subgroups are single threads, which need only the ordering. */
void subgroup_barrier() {
    if (LOCKSTEP)
        subgroupMemoryBarrierShared();
    else
        subgroupBarrier();
}

/* This thread's share of `count` things that the workgroup handles together. */
uint share(uint i) {
    return i * THREADS + gl_LocalInvocationID.x;
}

bool has_share(uint i, uint count) {
    return (i + 1) * THREADS <= count || share(i) < count;
}

/* Whether a vector of a tile is data rather than padding. */
bool is_loaded(uint i, uint rows, uint width, uint size) {
    return has_share(i, rows * width) && (width * 8 == size || share(i) % width < size / 8);
}

uint reference_at(uint member, uint strip) {
    return member * TILE_QUERIES + part * PART_QUERIES + strip * ROWS;
}

void fetch_tile(uint first_key) {
    UNROLL(i, KEY_LOADS) {
        uint key = key_row(first_key + share(i) / KEY_VECTORS);
        fetched_keys[i] = uvec4(0);
        if (is_loaded(i, TILE_KEYS, KEY_VECTORS, KEY_SIZE))
            fetched_keys[i] = quads_2[key_start + key * p.key_pitch + share(i) % KEY_VECTORS];
    }
    UNROLL(i, VALUE_LOADS) {
        uint key = key_row(first_key + share(i) / VALUE_VECTORS);
        fetched_values[i] = uvec4(0);
        if (is_loaded(i, TILE_KEYS, VALUE_VECTORS, VALUE_SIZE))
            fetched_values[i] = quads_3[value_start + key * p.value_pitch + share(i) % VALUE_VECTORS];
    }
    UNROLL(i, MASK_LOADS) {
        if (MASK != MASK_FULL)
            fetched_masks[i] = mask_at(0, first_key + share(i));
    }
}

void stash_rows(uint start, uint i, uint rows, uint width, uvec4 value) {
    if (has_share(i, rows * width))
        vectors[start + share(i) / width * (width | 1) + share(i) % width] = value;
}

/* Without a mask, only keys past the end need one. */
bool needs_key_masks(uint first_key) {
    if (MASK != MASK_NONE)
        return MASK == MASK_KEYS;
    return p.keys % TILE_KEYS != 0 && first_key + TILE_KEYS > p.keys;
}

void stash_tile(uint stage, uint first_key) {
    UNROLL(i, KEY_LOADS)
        stash_rows(stage * STAGE_VECTORS, i, TILE_KEYS, KEY_VECTORS, fetched_keys[i]);
    UNROLL(i, VALUE_LOADS)
        stash_rows(stage * STAGE_VECTORS + VALUES_AT, i, TILE_KEYS, VALUE_VECTORS, fetched_values[i]);
    UNROLL(i, MASK_LOADS) {
        if (needs_key_masks(first_key) && has_share(i, TILE_KEYS))
            key_masks[stage * TILE_KEYS + share(i)] = fetched_masks[i];
    }
}

void write_numbered_matrices() {
    UNROLL(i, (ROWS * FLOAT_VECTORS + THREADS - 1) / THREADS) {
        vec4 four = vec4(0, 1, 2, 3);
        if (share(i) < ROWS * FLOAT_VECTORS)
            vectors[SCRATCH_AT + share(i)] = from_floats(four + 4 * share(i));
        if (share(i) < ROWS * HALF_VECTORS)
            numbered_halves[share(i)] =
                uvec4(pack_halves(four + 8 * share(i)), pack_halves(four + (8 * share(i) + 4)));
    }
}

void learn_layouts() {
    LEFT left_places;
    coopMatLoad(left_places, numbered_halves, 0, HALF_VECTORS, BY_ROWS);
    coopMatLoad(places, vectors, SCRATCH_AT, FLOAT_VECTORS, BY_ROWS);

    bool alike = left_places.length() == places.length() && places.length() % 2 == 0;
    EACH_ELEMENT(i, places) {
        if (i < left_places.length())
            alike = alike && float(left_places[i]) == places[i];
    }
    weights_stay = !RELAYS && subgroupAll(alike);
}

void load_queries() {
    uvec4 fetched[QUERY_LOADS];
    UNROLL(i, QUERY_LOADS) {
        uint query = query_row(share(i) / KEY_VECTORS);
        fetched[i] = uvec4(0);
        if (is_loaded(i, TILE_QUERIES, KEY_VECTORS, KEY_SIZE))
            fetched[i] = quads_1[query_start + query * p.query_pitch + share(i) % KEY_VECTORS];
    }
    fetch_tile(0);
    write_numbered_matrices();
    UNROLL(i, (TEAM * TILE_QUERIES + THREADS - 1) / THREADS) {
        if (has_share(i, TEAM * TILE_QUERIES))
            references[share(i)] = LOWEST_FLOAT;
    }
    UNROLL(i, QUERY_LOADS)
        stash_rows(0, i, TILE_QUERIES, KEY_VECTORS, fetched[i]);
    barrier();

    UNROLL(strip, STRIPS) {
        uint start = (part * PART_QUERIES + strip * ROWS) * KEY_PITCH;
        UNROLL(k, KEY_FRAGMENTS)
            coopMatLoad(queries[strip * KEY_FRAGMENTS + k], vectors, start + k * HALF_VECTORS,
                        KEY_PITCH, BY_ROWS);
    }
    learn_layouts();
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
    UNROLL(block, BLOCKS) {
        SUM masks;
        coopMatLoad(masks, key_masks, stage * TILE_KEYS + turn * PART_KEYS + block * SIDE, 0, BY_ROWS);
        UNROLL(strip, STRIPS) {
            uint at = strip * BLOCKS + block;
            EACH_ELEMENT(i, masks)
                scores[at][i] = score_of(scores[at][i], masks[i]);
        }
    }
}

void apply_full_mask(uint first_key) {
    UNROLL(at, STRIPS * BLOCKS) {
        uint row = part * PART_QUERIES + at / BLOCKS * ROWS;
        uint key = first_key + turn * PART_KEYS + at % BLOCKS * SIDE;
        EACH_ELEMENT(i, places) {
            uint place = uint(places[i]);
            scores[at][i] = score_of(scores[at][i], mask_at(row + place / SIDE, key + place % SIDE));
        }
    }
}

/* Moves a strip's references up to the largest score of each row. */
void raise_references(uint strip) {
    uint start = reference_at(turn, strip);
    subgroup_barrier();
    coopMatStore(tops[strip], vectors, scratch, SCRATCH_PITCH, BY_ROWS);
    subgroup_barrier();
    UNROLL(i, (ROWS + SUBGROUP - 1) / SUBGROUP) {
        uint row = i * SUBGROUP + gl_SubgroupInvocationID;
        if (row < ROWS) {
            float old = references[start + row];
            vec4 four = vec4(old);
            UNROLL(vector, FLOAT_VECTORS)
                four = max(four, as_floats(vectors[scratch + row * SCRATCH_PITCH + vector]));
            float raised = max(max(four.x, four.y), max(four.z, four.w));
            references[start + row] = raised;
            shrinks[start + row] = weight_of(old, raised);
        }
    }
    subgroup_barrier();
}

void shrink_sums(uint strip) {
    SUM shrink;
    coopMatLoad(shrink, shrinks, reference_at(turn, strip), 0, BY_COLUMNS);
    totals[strip] = totals[strip] * shrink;
    UNROLL(k, VALUE_FRAGMENTS)
        sums[strip * VALUE_FRAGMENTS + k] = sums[strip * VALUE_FRAGMENTS + k] * shrink;
}

SUM references_of(uint strip) {
    SUM result;
    coopMatLoad(result, references, reference_at(turn, strip), 0, BY_COLUMNS);
    return result;
}

void keep_weights_in_range(bool first) {
    float worst = 0;
    UNROLL(strip, STRIPS) {
        SUM reference = references_of(strip);
        tops[strip] = scores[strip * BLOCKS];
        EACH_ELEMENT(i, reference) {
            UNROLL(block, BLOCKS)
                tops[strip][i] = max(tops[strip][i], scores[strip * BLOCKS + block][i]);
            worst = max(worst, tops[strip][i] - reference[i]);
        }
    }
    if (subgroupAny(excess(worst, 0) > HEADROOM)) {
        REPEAT(STRIPS, raise_references);
        if (!first) {
            UNROLL(strip, STRIPS)
                shrink_sums(strip);
        }
    }
}

void sum_block(uint stage, uint block) {
    uint start = stage * STAGE_VECTORS + VALUES_AT + (turn * PART_KEYS + block * SIDE) * VALUE_PITCH;
    UNROLL(strip, STRIPS)
        totals[strip] = coopMatMulAdd(weights[strip], RIGHT(1), totals[strip]);
    UNROLL(k, VALUE_FRAGMENTS) {
        RIGHT values;
        coopMatLoad(values, vectors, start + k * HALF_VECTORS, VALUE_PITCH, BY_ROWS);
        UNROLL(strip, STRIPS) {
            uint at = strip * VALUE_FRAGMENTS + k;
            sums[at] = coopMatMulAdd(weights[strip], values, sums[at]);
        }
    }
}

/* Narrows in pairs: one instruction, where each alone would queue with the exponentials. */
LEFT weights_in_place(SUM block, SUM reference) {
    LEFT result = LEFT(0);
    EACH_ELEMENT(i, block) {
        if (i % 2 == 1 && i < result.length()) {
            vec2 wide = vec2(weight_of(block[i - 1], reference[i - 1]), weight_of(block[i], reference[i]));
            f16vec2 narrow = unpackFloat2x16(packHalf2x16(wide));
            result[i - 1] = narrow.x;
            result[i] = narrow.y;
        }
    }
    return result;
}

void sum_values(uint stage) {
    SUM reference[STRIPS];
    UNROLL(strip, STRIPS)
        reference[strip] = references_of(strip);

    UNROLL(block, BLOCKS) {
        UNROLL(strip, STRIPS)
            weights[strip] = weights_in_place(scores[strip * BLOCKS + block], reference[strip]);
        sum_block(stage, block);
    }
}

/* Weighs a strip's first block of scores, and moves the others up. */
void relay_weights(uint strip) {
    SUM wide = references_of(strip);
    EACH_ELEMENT(i, wide)
        wide[i] = weight_of(scores[strip * BLOCKS][i], wide[i]);
    UNROLL(block, BLOCKS - 1)
        scores[strip * BLOCKS + block] = scores[strip * BLOCKS + block + 1];
    subgroup_barrier();
    coopMatStore(wide, vectors, scratch, SCRATCH_PITCH, BY_ROWS);
    subgroup_barrier();

    LEFT narrow;
    coopMatLoad(narrow, numbered_halves, 0, HALF_VECTORS, BY_ROWS);
    EACH_ELEMENT(i, narrow) {
        uint place = uint(float(narrow[i]));
        uint word = vectors[scratch + place / SIDE * SCRATCH_PITCH + place % SIDE / 4][place % 4];
        narrow[i] = float16_t(uintBitsToFloat(word));
    }
    weights[strip] = narrow;
}

void sum_relayed_values(uint stage) {
    for (uint block = 0; block < BLOCKS; block++) {
        REPEAT(STRIPS, relay_weights);
        sum_block(stage, block);
    }
}

void attend(uint stage, uint first_key) {
    multiply_keys(stage);
    if (MASK == MASK_FULL)
        apply_full_mask(first_key);
    else if (needs_key_masks(first_key))
        apply_key_masks(stage);
    keep_weights_in_range(first_key == 0);
    if (weights_stay)
        sum_values(stage);
    else
        sum_relayed_values(stage);
}

void team_barrier() {
    if (TEAM == 1)
        subgroup_barrier();
    else
        barrier();
}

/* The totals go first, so that the sums cover all but their last columns, in the rows' padding. */
void store_strip(uint strip) {
    uint start = gl_SubgroupID * RESULT_VECTORS;
    coopMatStore(totals[strip], vectors, start + RESULT_PITCH - FLOAT_VECTORS, RESULT_PITCH, BY_ROWS);
    subgroup_barrier();
    UNROLL(k, VALUE_FRAGMENTS)
        coopMatStore(sums[strip * VALUE_FRAGMENTS + k], vectors, start + k * FLOAT_VECTORS,
                     RESULT_PITCH, BY_ROWS);
}

/* Joins what the team has for eight columns of one row. */
void send_item(item it, uint strip, uint row) {
    float reference = LOWEST_FLOAT, total = 0;
    vec4 low = vec4(0), high = vec4(0);
    UNROLL(member, TEAM)
        reference = max(reference, references[reference_at(member, strip) + row]);
    UNROLL(member, TEAM) {
        uint start = (member * PARTS + part) * RESULT_VECTORS + row * RESULT_PITCH;
        float weight =
            TEAM == 1 ? 1 : weight_of(references[reference_at(member, strip) + row], reference);
        total += weight * uintBitsToFloat(vectors[start + RESULT_PITCH - 1].x);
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
            send_item(it, strip, row);
    }
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    find_tile(8);
    part = TEAM == 1 ? gl_SubgroupID : gl_SubgroupID % PARTS;
    turn = TEAM == 1 ? 0 : gl_SubgroupID / PARTS;
    scratch = SCRATCH_AT + gl_SubgroupID * SCRATCH_VECTORS;

    load_queries();
    UNROLL(i, STRIPS * VALUE_FRAGMENTS)
        sums[i] = SUM(0);
    UNROLL(strip, STRIPS)
        totals[strip] = SUM(0);

    bool has_queries = first_query + part * PART_QUERIES < p.queries;
    for (uint first_key = 0; first_key < p.keys; first_key += TILE_KEYS) {
        uint stage = first_key / TILE_KEYS % STAGES;
        if (STAGES == 1 || first_key == 0)
            barrier();
        stash_tile(stage, first_key);
        barrier();
        if (first_key + TILE_KEYS < p.keys)
            fetch_tile(first_key + TILE_KEYS);
        if (has_queries && first_key + turn * PART_KEYS < p.keys)
            attend(stage, first_key);
    }
    REPEAT(STRIPS, send_strip);
}
