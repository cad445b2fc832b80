/* What the products of a few rows share. They take as long as reading the weights, which go straight
 * from memory to the threads that multiply them.
 *
 * A workgroup makes ROWS by TILE_COLUMNS results, and its threads take turns along k. They leave their
 * shares of each sum in shared memory. The one loader is an RMS norm with a scale. */
#define NO_WIDE_STEPS
#define HAS_LOADERS
#include "shaders/product/product.glsl"
#include "shaders/product/unpacking.glsl"

KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_TILE_ROWS) uint ROWS = 1;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_TILE_COLUMNS) uint TILE_COLUMNS = 16;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_PREFETCH) uint STEPS = 1;
KERNEL_CONSTANT(PRODUCT_SUBGROUP) uint SUBGROUP = 1;
KERNEL_CONSTANT(FEW_ROWS_LOADED) uint LOADED = 8;

/* Of the tile's result number `result`, counted row by row. */
float total_of(uint result);

uint batch, first_row, first_column;

void find_tile() {
    uint column_tiles = ceil_div(p.columns, TILE_COLUMNS), row_tiles = ceil_div(p.rows, ROWS);
    uint band = fast_quotient(workgroup_index(), column_tiles, p.per_column_tiles);
    batch = BATCHED ? band / row_tiles : 0;
    first_row = (band - batch * row_tiles) * ROWS;
    first_column = (workgroup_index() - band * column_tiles) * TILE_COLUMNS;
}

/* Rows and columns past the end repeat the last, and their results are dropped. */
uint row_start(uint row) {
    return window_of(batch_start(batch).x, min(first_row + row, p.rows - 1)).start;
}

uint column_start(uint column) {
    column = min(first_column + column, p.columns - 1);
    return weights_start(batch_start(batch).y, PAIRED ? paired_column(column, 1) : column);
}

struct weights {
    uvec4 words;
    uvec2 block;
};

/* LOADED of them. */
weights load_weights(uint start, uint k) {
    if (!UNPACKS) {
        uint at = start + right_depth(k) / CHUNK;
        return weights(TYPE_2 == F16 && CHUNK == 4 ? pairs_2[at].xyxy : quads_2[at], uvec2(0));
    }
    uint at = word_of(start, k);
    uvec4 words;
    if (LOADED * BITS == 128)
        words = quads_2[at / 4];
    else
        words = LOADED * BITS == 64 ? pairs_2[at / 2].xyxy : uvec4(words_2[at]);
    return weights(words, load_block(start, k));
}

float inverse_deviation(float squares) {
    return inversesqrt(squares / float(p.channels) + uintBitsToFloat(EPSILON_BITS));
}

const uint RESULT_SUMS = PAIRED ? 2 : 1;
item result_item;

/* A thread's first call comes before the sums, so that it waits for no operand after them. */
void fetch_result(uint result) {
    seek(result_item, batch * p.rows + min(first_row + result / TILE_COLUMNS, p.rows - 1),
         min(first_column + result % TILE_COLUMNS, p.columns - 1) / RESULT_SUMS);
    if (result < ROWS * TILE_COLUMNS)
        fetch_operands(result_item);
}

void finish_result(uint result) {
    if (result >= ROWS * TILE_COLUMNS || first_row + result / TILE_COLUMNS >= p.rows ||
        first_column + result % TILE_COLUMNS >= p.columns)
        return;
    vec4 sum = vec4(total_of(result));
    if (PAIRED)
        finish_pair(result_item, sum, vec4(total_of(result + 1)));
    else
        finish_floats(result_item, sum, sum);
}

void finish_results(uint thread) {
    barrier();
    if (ROWS * TILE_COLUMNS <= THREADS * RESULT_SUMS) {
        finish_result(thread * RESULT_SUMS);
        return;
    }
    for (uint result = thread * RESULT_SUMS; result < ROWS * TILE_COLUMNS; result += THREADS * RESULT_SUMS) {
        fetch_result(result);
        finish_result(result);
    }
}
