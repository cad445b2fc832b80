#version 460
#extension GL_GOOGLE_include_directive : require

/* Products of a few rows in fp32 arithmetic, with no barrier until the end.
 *
 * The threads form teams that each have COLUMNS of the columns, and whose members take turns along k.
 * RUN neighbours read one stretch of a column, and the teams beside them the same stretch of the left
 * operand. A norm's factor can wait for the sums, so the squares are added up beside those, as one
 * more column. */
#include "shaders/product/few_rows.glsl"

KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_PART_COLUMNS) uint COLUMNS = 1;

const uint RUN = FEW_ROWS_RUN, TEAMS = TILE_COLUMNS / COLUMNS;
const uint MEMBERS = (THREADS + TEAMS - 1) / TEAMS;
/* Neighbours that add up their sums by shuffles. */
const uint JOINED = SUBGROUP < RUN ? SUBGROUP : RUN;
const uint SHARES = (MEMBERS + JOINED - 1) / JOINED;
const uint CHUNK_PACKS = CHUNK / 4;

const uint SUM_SHARES = SHARES * ROWS * TILE_COLUMNS;
shared float shares[SUM_SHARES + (NORMALISES ? SHARES * ROWS : 0)];

uint left_rows[ROWS], right_rows[COLUMNS];
float sums[ROWS * COLUMNS], squares[ROWS];

/* Pack number `pack` of a load that starts at k. */
vec4 four_weights(weights w, uint pack, uint k) {
    if (UNPACKS) {
        uint word = pack * BITS / 8;
        return unpack_four(w.words[word], 4 * pack - word * 32 / max(BITS, 1), zero_of(w.block));
    }
    return real_channels(widen_four(TYPE_2, pack == 0 ? w.words : w.words.zwzw), k + 4 * pack);
}

float add_products(float sum, vec4 x, vec4 y) {
    return fma(x.w, y.w, fma(x.z, y.z, fma(x.y, y.y, fma(x.x, y.x, sum))));
}

void multiply(weights loaded[COLUMNS], uint k) {
    float parts[ROWS * COLUMNS];
    UNROLL(i, ROWS * COLUMNS)
        parts[i] = UNPACKS ? 0 : sums[i];
    UNROLL(chunk, LOADED / CHUNK) {
        uint first = k + chunk * CHUNK;
        vec4 right[COLUMNS * CHUNK_PACKS];
        UNROLL(i, COLUMNS * CHUNK_PACKS)
            right[i] = four_weights(loaded[i / CHUNK_PACKS], chunk * CHUNK_PACKS + i % CHUNK_PACKS, k);
        uint loaded_first = RAGGED_CHANNELS ? min(first, p.depth - CHUNK) : first;
        loader_operands operands;
        if (HAS_LOADER)
            load_loader_operands(loaded_first, CHUNK, operands);
        UNROLL(row, ROWS) {
            uvec4 left[2];
            load_run_1(left_rows[row] * CHUNK + loaded_first, CHUNK, left);
            if (NORMALISES) {
                UNROLL(pack, CHUNK_PACKS) {
                    vec4 x = real_channels(as_floats(left[pack]), first + 4 * pack);
                    squares[row] = add_products(squares[row], x, x);
                    left[pack] = from_floats(run_loader(x, operands, pack));
                }
            }
            UNROLL(i, COLUMNS * CHUNK_PACKS) {
                uint at = row * COLUMNS + i / CHUNK_PACKS, pack = i % CHUNK_PACKS;
                parts[at] = add_products(parts[at], real_channels(as_floats(left[pack]), first + 4 * pack), right[i]);
            }
        }
    }
    UNROLL(i, ROWS * COLUMNS)
        sums[i] = UNPACKS ? fma(parts[i], scale_of(loaded[i % COLUMNS].block), sums[i]) : parts[i];
}

/* Steps past the end load what the first does, so that no load is behind a branch. */
void accumulate(uint member) {
    const uint STRIDE = MEMBERS * LOADED;
    UNROLL(i, ROWS * COLUMNS)
        sums[i] = 0;
    UNROLL(row, ROWS)
        squares[row] = 0;
    for (uint k = member * LOADED; k < p.channels; k += STEPS * STRIDE) {
        weights loaded[STEPS][COLUMNS];
        UNROLL(i, STEPS * COLUMNS) {
            uint ahead = k + i / COLUMNS * STRIDE;
            loaded[i / COLUMNS][i % COLUMNS] = load_weights(right_rows[i % COLUMNS], ahead < p.channels ? ahead : k);
        }
        UNROLL(step, STEPS) {
            if (step == 0 || k + step * STRIDE < p.channels)
                multiply(loaded[step], k + step * STRIDE);
        }
    }
}

float joined(float sum) {
#ifdef HAVE_SUBGROUPS
    if (JOINED > 1)
        sum += subgroupShuffleXor(sum, 1);
    if (JOINED > 2)
        sum += subgroupShuffleXor(sum, 2);
    if (JOINED > 4)
        sum += subgroupShuffleXor(sum, 4);
#endif
    return sum;
}

/* Spelt out for the reason that REPEAT() is. */
#define JOIN_COLUMN(column) sums[row * COLUMNS + column] = joined(sums[row * COLUMNS + column])
void join_row(uint row) {
    REPEAT(COLUMNS, JOIN_COLUMN)
    if (NORMALISES)
        squares[row] = joined(squares[row]);
}

void join_later_row(uint row) {
    join_row(4 + row);
}

float total_of(uint result) {
    float sum = 0, square = 0;
    UNROLL(share, SHARES)
        sum += shares[share * ROWS * TILE_COLUMNS + result];
    if (!NORMALISES)
        return sum;
    UNROLL(share, SHARES)
        square += shares[SUM_SHARES + share * ROWS + result / TILE_COLUMNS];
    return sum * inverse_deviation(square);
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
#ifdef HAVE_SUBGROUPS
    uint thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
    uint thread = gl_LocalInvocationID.x;
#endif
    uint team = thread / RUN % TEAMS, member = thread / (RUN * TEAMS) * RUN + thread % RUN;
    find_tile();
    UNROLL(row, ROWS)
        left_rows[row] = row_start(row);
    UNROLL(i, COLUMNS)
        right_rows[i] = column_start(i * TEAMS + team);
    fetch_result(thread * RESULT_SUMS);
    accumulate(member);

    REPEAT(ROWS, join_row)
    if (ROWS > 4)
        REPEAT(ROWS - 4, join_later_row)
    if (member % JOINED == 0) {
        UNROLL(i, ROWS * COLUMNS)
            shares[(member / JOINED * ROWS * COLUMNS + i) * TEAMS + team] = sums[i];
    }
    if (NORMALISES) {
        if (member % JOINED == 0 && team == 0) {
            UNROLL(row, ROWS)
                shares[SUM_SHARES + member / JOINED * ROWS + row] = squares[row];
        }
    }
    finish_results(thread);
}
