/* A product of bytes in which a thread makes PART_ROWS by PART_COLUMNS of the tile, spread across it
 * as in product_tiled.comp.
 *
 * The includer defines the three functions below. */
#include "shaders/product/bytes.glsl"
#include "shaders/include/grid.glsl"

const uint THREADS_ACROSS = TILE_COLUMNS / PART_COLUMNS, THREADS_DOWN = TILE_ROWS / PART_ROWS;
const uint PART_PACKS = PART_COLUMNS / 4, SUMS = PART_ROWS * PART_PACKS;

/* What shared memory holds of a vector of signed bytes. */
uvec4 as_shared(uvec4 bytes);
/* Adds the products of one word of a row with one word of each of four columns. */
void multiply_words(uint sum, uint left, uvec4 right);
/* Moves into `totals` what multiply_words() keeps elsewhere. */
void carry(bool last);

shared uvec4 vectors[STAGES * STAGE_VECTORS];

uvec4 totals[SUMS];
uint across, down;

uint place_of_column(uint column) {
    return TILE_ROWS + column % 4 * (TILE_COLUMNS / 4) + column / 4;
}

void stash(uint stage_start, uint row, uint vector, uvec4 value, bool left) {
    vectors[stage_start + (left ? row : place_of_column(row)) * PITCH + vector] = as_shared(value);
}

/* NVIDIA's compiler does not finish with a whole stage of dot products in one block. */
void multiply_stage(uint stage_start) {
    [[dont_unroll]] for (uint vector = 0; vector < ROW_VECTORS; vector++) {
        uvec4 right[PART_COLUMNS];
        UNROLL(column, PART_COLUMNS) {
            uint row = place_of_column(column / 4 * 4 * THREADS_ACROSS + column % 4) + across;
            right[column] = vectors[stage_start + row * PITCH + vector];
        }
        UNROLL(row, PART_ROWS) {
            uvec4 left = vectors[stage_start + (row * THREADS_DOWN + down) * PITCH + vector];
            UNROLL(k, 4) {
                UNROLL(pack, PART_PACKS)
                    multiply_words(row * PART_PACKS + pack, left[k],
                                   uvec4(right[4 * pack][k], right[4 * pack + 1][k],
                                         right[4 * pack + 2][k], right[4 * pack + 3][k]));
            }
        }
    }
    carry(false);
}

void make_tile() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    find_tile();
    across = place_in_grid(THREADS_ACROSS, THREADS_DOWN).x;
    down = place_in_grid(THREADS_ACROSS, THREADS_DOWN).y;

    UNROLL(i, SUMS)
        totals[i] = uvec4(0);
    start_tiles();
    start_line_sums();
    multiply_tiles();
    carry(true);
    finish_line_sums();

    UNROLL(i, SUMS) {
        uint row = i / PART_PACKS * THREADS_DOWN + down;
        uint column = (i % PART_PACKS * THREADS_ACROSS + across) * 4;
        item it;
        if (seek_result(it, row, column)) {
            fetch_with_zeros(it);
            finish_sums(it, row, column, uvec4[2](totals[i], totals[i]));
        }
    }
}
