#version 460
#extension GL_GOOGLE_include_directive : require

/* Products of halves or floats with plain fp32 arithmetic, for any device.
 *
 * A workgroup makes one tile, and a thread PART_ROWS by PART_COLUMNS of it. A thread's rows, and its
 * packs of four columns, are spread across the tile, so that neighbours touch neighbouring memory. */
#define VECTOR_ELEMENTS 4
#define NO_WIDE_STEPS
#include "shaders/product/tile.glsl"
#include "shaders/include/grid.glsl"

const uint THREADS_ACROSS = TILE_COLUMNS / PART_COLUMNS, THREADS_DOWN = TILE_ROWS / PART_ROWS;
const uint PART_PACKS = PART_COLUMNS / 4, SUMS = PART_ROWS * PART_PACKS;
const uint TOTALS = SUMS, THREAD_PARTIALS = SUMS;
#include "shaders/product/split.glsl"

shared vec4 vectors[STAGES * STAGE_VECTORS];

vec4 sums[TOTALS];
uint across, down;

/* Halves stay packed until they are stashed: converting them would wait for the load. */
uvec4 load_left(window w, uint k, bool wanted) {
    uint chunk, landing = locate(w, tap_of(k), chunk);
    uint fill = TYPE_1 == F16 ? packHalf2x16(vec2(uintBitsToFloat(p.fill))) : p.fill;
    uvec4 value = uvec4(wanted && landing == LANDS_ON_FILL ? fill : 0);
    if (wanted && landing == LANDS_ON_PICTURE)
        value = TYPE_1 == F16 ? pairs_1[chunk].xyxy : quads_1[chunk];
    return value;
}

uvec4 load_right(uint start, uint k, bool wanted) {
    uvec4 value = uvec4(0);
    if (wanted)
        value = TYPE_2 == F16 ? pairs_2[start + right_depth(k) / 4].xyxy : quads_2[start + k / 4];
    return value;
}

uvec4 without_padding(uvec4 vector, uint k, bool left) {
    uvec4 kept = mix(uvec4(0), uvec4(~0u), lessThan(tap_of(k).channel + uvec4(0, 1, 2, 3), uvec4(p.channels)));
    return vector & ((left ? TYPE_1 : TYPE_2) == F16 ? pack_2_bytes(U16, kept).xyxy : kept);
}

/* Column 4i + j is kept at row j * TILE_COLUMNS / 4 + i, so that neighbouring threads read
 * neighbouring rows. */
void stash(uint stage_start, uint row, uint vector, uvec4 value, bool left) {
    if (!left)
        row = TILE_ROWS + row % 4 * (TILE_COLUMNS / 4) + row / 4;
    vectors[stage_start + row * PITCH + vector] =
        (left ? TYPE_1 : TYPE_2) == F16 ? unpack_halves(value.xy) : as_floats(value);
}

void multiply_stage(uint stage_start) {
    UNROLL(vector, ROW_VECTORS) {
        vec4 right[PART_COLUMNS];
        UNROLL(column, PART_COLUMNS) {
            uint row = TILE_ROWS + column % 4 * (TILE_COLUMNS / 4) + column / 4 * THREADS_ACROSS + across;
            right[column] = vectors[stage_start + row * PITCH + vector];
        }
        UNROLL(row, PART_ROWS) {
            vec4 left = vectors[stage_start + (row * THREADS_DOWN + down) * PITCH + vector];
            UNROLL(k, 4) {
                UNROLL(pack, PART_PACKS) {
                    vec4 factors = vec4(right[4 * pack][k], right[4 * pack + 1][k],
                                        right[4 * pack + 2][k], right[4 * pack + 3][k]);
                    sums[row * PART_PACKS + pack] += left[k] * factors;
                }
            }
        }
    }
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    find_tile();
    across = place_in_grid(THREADS_ACROSS, THREADS_DOWN).x;
    down = place_in_grid(THREADS_ACROSS, THREADS_DOWN).y;

    UNROLL(i, SUMS)
        sums[i] = vec4(0);
    start_tiles();
    multiply_tiles();

    if (SPLIT) {
        UNROLL(i, SUMS)
            partials[partial_at(split, i)] = sums[i];
        if (!arrives_last())
            return;
        add_partials(0, sums);
    }
    UNROLL(i, SUMS) {
        item it;
        if (seek_result(it, i / PART_PACKS * THREADS_DOWN + down,
                        (i % PART_PACKS * THREADS_ACROSS + across) * 4))
            emit(it, from_floats(sums[i]));
    }
}
