#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
/* builds: matrix */

/* Products of a few rows on the matrix units, where up to a fragment's height of them costs no more
 * than one. Both operands go from memory straight into fragments, and subgroups take turns along k.
 *
 * A thread loads LOADED neighbours along k, which are not the ones that it would hold. The order of a
 * sum is free, so it keeps them, and takes the same from the left operand. For that, both operands'
 * fragments must deal k to the threads alike, or a thread must hold all of the right one's. */
#define UNPACKS_TO_HALVES
#include "shaders/product/few_rows.glsl"

KERNEL_CONSTANT(PRODUCT_RIGHT_GRID) uint RIGHT_GRID = 0x10101;
KERNEL_CONSTANT(PRODUCT_RIGHT_ORDER) uint RIGHT_ORDER = 0;
#include "shaders/product/half_fragments.glsl"

const uint K_LANES = RIGHT_GRID & 255u, N_LANES = (SUBGROUP + K_LANES - 1) / K_LANES, N_RUN = RIGHT_GRID >> 16;
const uint HELD_K = FRAGMENT_DEPTH / K_LANES, HELD_N = (FRAGMENT_COLUMNS + N_LANES - 1) / N_LANES;
const uint FRAGMENTS = TILE_COLUMNS / FRAGMENT_COLUMNS, LINES = FRAGMENTS * HELD_N;
/* The held rows that can be inside the tile. */
const uint LIVE_RUNS = (ROWS + ROW_LANES * ROW_RUN - 1) / (ROW_LANES * ROW_RUN);
const uint LIVE_ROWS = ROWS < ROW_RUN ? ROWS : LIVE_RUNS * ROW_RUN;
const uint SUBGROUPS = THREADS / SUBGROUP, STRIDE = SUBGROUPS * K_LANES * LOADED;
const uint VECTORS = LOADED / 8, WORD_WEIGHTS = 32 / (UNPACKS ? BITS : 16);

shared float shares[SUBGROUPS * ROWS * TILE_COLUMNS];
shared float square_shares[NORMALISES ? SUBGROUPS * ROWS : 1];

uint left_rows[LIVE_ROWS], right_rows[LINES];
float squares[LIVE_ROWS], factors[LIVE_ROWS];
uvec4 left_fetched[STEPS * LIVE_ROWS * VECTORS];
weights right_fetched[STEPS * LINES];
SUM sums[FRAGMENTS];

uvec4 load_left(uint row, uint k, uint which) {
    uvec4 vector = uvec4(0);
    if (k < p.channels && held_row(row) < ROWS)
        vector = quads_1[left_rows[row] + k / 8 + which];
    return vector;
}

/* Past the end, the left operand is zeros. Codes may then be any, but halves may not be infinite. */
void fetch(uint step, uint k) {
    UNROLL(line, LINES) {
        right_fetched[step * LINES + line] = weights(uvec4(0), uvec2(0));
        if (UNPACKS || k < p.channels)
            right_fetched[step * LINES + line] = load_weights(right_rows[line], UNPACKS ? min(k, p.channels - LOADED) : k);
    }
    UNROLL(i, LIVE_ROWS * VECTORS)
        left_fetched[step * LIVE_ROWS * VECTORS + i] = load_left(i / VECTORS, k, i % VECTORS);
}

float squares_of(uvec4 vector) {
    vec4 low = unpack_halves(vector.xy), high = unpack_halves(vector.zw);
    return dot(low, low) + dot(high, high);
}

float joined(float sum, uint apart) {
    return apart < K_LANES ? sum + subgroupShuffleXor(sum, apart) : sum;
}

void share_squares(uint row) {
    float share = joined(joined(joined(squares[row], 1), 2), 4);
    if (column_lane() == 0 && held_row(row) < ROWS)
        square_shares[gl_SubgroupID * ROWS + held_row(row)] = share;
}

void share_later_squares(uint row) {
    share_squares(4 + row);
}

/* A scaled row may not fit in halves, so its factor cannot wait for the sums. It is found while the
 * first weights are on their way. */
void measure_rows(uint first_k) {
    UNROLL(row, LIVE_ROWS)
        squares[row] = 0;
    UNROLL(i, STEPS * LIVE_ROWS * VECTORS)
        squares[i / VECTORS % LIVE_ROWS] += squares_of(left_fetched[i]);
    for (uint k = first_k + STEPS * STRIDE; k < p.channels; k += STEPS * STRIDE) {
        UNROLL(i, STEPS * LIVE_ROWS * VECTORS) {
            uint row = i / VECTORS % LIVE_ROWS;
            squares[row] += squares_of(load_left(row, k + i / (LIVE_ROWS * VECTORS) * STRIDE, i % VECTORS));
        }
    }
    REPEAT(LIVE_ROWS, share_squares)
    if (LIVE_ROWS > 4)
        REPEAT(LIVE_ROWS - 4, share_later_squares)
    barrier();
    UNROLL(row, LIVE_ROWS) {
        float total = 0;
        UNROLL(share, SUBGROUPS)
            total += square_shares[share * ROWS + held_row(row) % ROWS];
        factors[row] = inverse_deviation(total);
    }
}

/* The compiler has seen to it that the results fit in halves. */
void normalise(uint step, uint k) {
    UNROLL(vector, VECTORS) {
        loader_operands operands;
        load_loader_operands(k < p.channels ? k + 8 * vector : 0, 8, operands);
        UNROLL(row, LIVE_ROWS) {
            uint at = (step * LIVE_ROWS + row) * VECTORS + vector;
            left_fetched[at] =
                uvec4(pack_halves(run_loader(unpack_halves(left_fetched[at].xy) * factors[row], operands, 0)),
                      pack_halves(run_loader(unpack_halves(left_fetched[at].zw) * factors[row], operands, 1)));
        }
    }
}

/* A word's two halves give a pair of weights. */
f16vec2 pair_of(weights w, uint pair) {
    uint word = w.words[pair / (WORD_WEIGHTS / 2)];
    return UNPACKS ? unpack_pair(word, pair % (WORD_WEIGHTS / 2), w.block) : unpackFloat2x16(word);
}

/* The one that goes with a thread's weight number `index`, as pair_of() counts them. */
float16_t left_element(uint step, uint row, uint index) {
    uint in_word = index % WORD_WEIGHTS, k = index - in_word + in_word / 2 + in_word % 2 * (WORD_WEIGHTS / 2);
    return unpackFloat2x16(left_fetched[(step * LIVE_ROWS + row) * VECTORS + k / 8][k / 2 % 4])[k % 2];
}

void multiply(uint step) {
    UNROLL(fragment, LOADED / HELD_K) {
        LEFT left = LEFT(0);
        UNROLL(i, LIVE_ROWS * HELD_COLUMNS) {
            uint row = i / HELD_COLUMNS, held = i % HELD_COLUMNS;
            left[HELD(LEFT_ORDER, row, held)] =
                left_element(step, row, fragment * HELD_K + (K_LANES == 1 ? held_column(held) : held));
        }
        UNROLL(across, FRAGMENTS) {
            RIGHT right = RIGHT(0);
            UNROLL(i, HELD_N * HELD_K) {
                uint index = fragment * HELD_K + i % HELD_K;
                right[int(RIGHT_ORDER >> 4 * i & 15)] =
                    pair_of(right_fetched[step * LINES + across * HELD_N + i / HELD_K], index / 2)[index % 2];
            }
            sums[across] = coopMatMulAdd(left, right, sums[across]);
        }
    }
    UNROLL(line, UNPACKS ? LINES : 0)
        note_scale(scale_of(right_fetched[step * LINES + line].block));
}

void accumulate() {
    uint own = gl_SubgroupInvocationID % K_LANES * LOADED, first = gl_SubgroupID * K_LANES * LOADED;
    UNROLL(step, STEPS)
        fetch(step, first + own + step * STRIDE);
    if (NORMALISES)
        measure_rows(first + own);
    UNROLL(across, FRAGMENTS)
        sums[across] = SUM(0);
    for (; first < p.channels; first += STEPS * STRIDE) {
        UNROLL(step, STEPS) {
            if (NORMALISES)
                normalise(step, first + own + step * STRIDE);
            multiply(step);
            fetch(step, first + own + (STEPS + step) * STRIDE);
        }
    }
}

float total_of(uint result) {
    float sum = 0;
    UNROLL(share, SUBGROUPS)
        sum += shares[share * ROWS * TILE_COLUMNS + result];
    return sum;
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    uint thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
    find_tile();
    UNROLL(row, LIVE_ROWS)
        left_rows[row] = row_start(held_row(row));
    UNROLL(line, LINES) {
        uint held = line % HELD_N;
        right_rows[line] = column_start(line / HELD_N * FRAGMENT_COLUMNS + held % N_RUN +
                                        (held / N_RUN * N_LANES + gl_SubgroupInvocationID / K_LANES) * N_RUN);
    }
    fetch_result(thread * RESULT_SUMS);
    accumulate();

    UNROLL(i, LIVE_ROWS * FRAGMENTS * HELD_COLUMNS) {
        uint row = i / (FRAGMENTS * HELD_COLUMNS), across = i / HELD_COLUMNS % FRAGMENTS, held = i % HELD_COLUMNS;
        uint column = across * FRAGMENT_COLUMNS + held_column(held);
        if (held_row(row) < ROWS)
            shares[(gl_SubgroupID * ROWS + held_row(row)) * TILE_COLUMNS + column] = sums[across][HELD(SUM_ORDER, row, held)];
    }
    if (UNPACKS)
        check_scales();
    finish_results(thread);
}
