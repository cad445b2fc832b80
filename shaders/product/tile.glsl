/* What the tiled products share: a workgroup's place, and the pipeline that brings tiles of both
 * operands through registers into shared memory.
 *
 * Tiles are made of 16-byte vectors along k. The includer defines VECTOR_ELEMENTS first, and the
 * functions declared below afterwards. */
#include "shaders/product/product.glsl"
#include "shaders/product/unpacking.glsl"

KERNEL_CONSTANT(PRODUCT_SPLIT) bool SPLIT = false;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_TILE_ROWS) uint TILE_ROWS = 32;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_TILE_COLUMNS) uint TILE_COLUMNS = 32;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_TILE_DEPTH) uint TILE_DEPTH = 8;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_STAGES) uint STAGES = 1;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_PART_ROWS) uint PART_ROWS = 32;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_PART_COLUMNS) uint PART_COLUMNS = 32;
KERNEL_CONSTANT(PRODUCT_KNOBS + KNOB_PREFETCH) uint PREFETCH = 1;

/* Optional: whether the right operand bypasses all this. */
#ifndef STREAMS
#define STREAMS false
#endif

const uint ROW_VECTORS = TILE_DEPTH / VECTOR_ELEMENTS;
/* Odd, so that neighbouring rows start in different banks. */
const uint PITCH = ROW_VECTORS + 1;
const uint STAGE_VECTORS = (TILE_ROWS + (STREAMS ? 0 : TILE_COLUMNS)) * PITCH;
const uint ROWS_PER_LOAD = (THREADS + ROW_VECTORS - 1) / ROW_VECTORS;
const uint LEFT_LOADS = (TILE_ROWS + ROWS_PER_LOAD - 1) / ROWS_PER_LOAD;
const uint RIGHT_LOADS = (TILE_COLUMNS + ROWS_PER_LOAD - 1) / ROWS_PER_LOAD;

/* One vector of an operand at depth k; zeros unless `wanted`. */
uvec4 load_left(window w, uint k, bool wanted);
uvec4 load_right(uint start, uint k, bool wanted);
/* Zeroes the elements of the vector at k that lie past the last channel. */
uvec4 without_padding(uvec4 vector, uint k, bool left);
/* Writes a vector of one operand's tile to shared memory. */
void stash(uint stage_start, uint row, uint vector, uvec4 value, bool left);
void multiply_stage(uint stage_start);
#ifdef HAS_LOADERS
/* A vector of the left operand, and one of bytes of the right, as stash() takes them. */
uvec4 run_loader_on(uvec4 vector, uint ring, uint load);
uvec4 widen_bytes(uvec4 vector);
#endif
/* Optional: sees each vector on its way to stash(), and which of the thread's loads it is. */
#ifndef TAKE_VECTOR
#define TAKE_VECTOR(ring, load, vector, left) (vector)
#endif
/* Optional: for a shader that fetches while it multiplies. */
#ifndef MULTIPLY
#define MULTIPLY(ring, stage_start, more) multiply_stage(stage_start)
#endif
/* Optional, with two stages: whether a step stashes the next step's tiles instead of its own. */
#ifndef STASHES_AHEAD
#define STASHES_AHEAD false
#endif
/* Optional: the thread's number among those that load. */
#ifndef LOADING_THREAD
#define LOADING_THREAD gl_LocalInvocationID.x
#endif
/* Optional: which of the tile's columns goes in a row of the right operand's stage. */
#ifndef STAGED_COLUMN
#define STAGED_COLUMN(row) (row)
#endif

uint tile_index, split, batch, first_row, first_column;

/* Columns vary fastest, so that workgroups in flight together share rows of the left operand. */
void find_tile() {
    uint splits = SPLIT ? p.splits : 1;
    uint column_tiles = ceil_div(p.columns, TILE_COLUMNS), row_tiles = ceil_div(p.rows, TILE_ROWS);
    tile_index = SPLIT ? fast_quotient(workgroup_index(), splits, p.per_splits) : workgroup_index();
    split = workgroup_index() - tile_index * splits;
    uint band = fast_quotient(tile_index, column_tiles, p.per_column_tiles);
    batch = BATCHED ? band / row_tiles : 0;
    first_column = (tile_index - band * column_tiles) * TILE_COLUMNS;
    first_row = (band - batch * row_tiles) * TILE_ROWS;
}

window left_rows[LEFT_LOADS];
uint right_rows[RIGHT_LOADS];
uvec4 left_fetched[PREFETCH * LEFT_LOADS], right_fetched[PREFETCH * RIGHT_LOADS];

uint loaded_row(uint load) {
    uint row = LOADING_THREAD / ROW_VECTORS;
    /* Eight threads store at once. With four to a row, rows four apart use all the banks. */
    if (ROW_VECTORS == 4 && ROWS_PER_LOAD % 8 == 0)
        row = row & ~7u | (row & 1) << 2 | row >> 1 & 3;
    return row + load * ROWS_PER_LOAD;
}

bool loads(uint load, uint rows) {
    return rows % ROWS_PER_LOAD == 0 || loaded_row(load) < rows;
}

#ifdef HAS_LOADERS
loader_operands fetched_operands[PREFETCH];
bool fetched_inside[PREFETCH];

/* Past the last k the program sees zeros, of which it may make anything. */
vec4 run_loader_inside(vec4 x, uint ring, uint pack) {
    return mix(vec4(0), run_loader(x, fetched_operands[ring], pack), bvec4(fetched_inside[ring]));
}
#endif

void fetch_tile(uint ring, uint k, bool inside) {
    UNROLL(i, LEFT_LOADS)
        left_fetched[ring * LEFT_LOADS + i] = load_left(left_rows[i], k, inside && loads(i, TILE_ROWS));
    UNROLL(i, STREAMS ? 0 : RIGHT_LOADS) {
        bool wanted = inside && loads(i, TILE_COLUMNS);
        right_fetched[ring * RIGHT_LOADS + i] = UNPACKS ? load_codes(right_rows[i], k, VECTOR_ELEMENTS, wanted)
                                                        : load_right(right_rows[i], k, wanted);
    }
#ifdef HAS_LOADERS
    if (HAS_LOADER) {
        fetched_inside[ring] = inside;
        load_loader_operands(inside ? tap_of(k).channel : 0, VECTOR_ELEMENTS, fetched_operands[ring]);
    }
#endif
}

#ifdef HAS_LOADERS
void run_loader_at(uint ring, uint load) {
    uint at = ring * LEFT_LOADS + min(load, LEFT_LOADS - 1);
    if (loads(load, TILE_ROWS))
        left_fetched[at] = run_loader_on(left_fetched[at], ring, min(load, LEFT_LOADS - 1));
}

/* On NVIDIA's, steps take up to six times as long within stash_tile()'s loop, and a norm does outside it. */
void run_loaders(uint ring) {
    const uint SPELT = 4;
    run_loader_at(ring, 0);
    if (LEFT_LOADS > 1) run_loader_at(ring, 1);
    if (LEFT_LOADS > 2) run_loader_at(ring, 2);
    if (LEFT_LOADS > 3) run_loader_at(ring, 3);
    if (LEFT_LOADS > SPELT) {
        UNROLL(i, LEFT_LOADS - SPELT)
            run_loader_at(ring, SPELT + i);
    }
}
#endif

/* Padding is masked here rather than on loading, which would wait for the load. */
void stash_tile(uint ring, uint stage_start, uint k) {
    uint vector = LOADING_THREAD % ROW_VECTORS;
#ifdef HAS_LOADERS
    if (HAS_LOADER) {
        if (!NORMALISES)
            run_loaders(ring);
    }
#endif
    UNROLL(i, LEFT_LOADS) {
        uvec4 value = left_fetched[ring * LEFT_LOADS + i];
#ifdef HAS_LOADERS
        if (NORMALISES) {
            if (loads(i, TILE_ROWS))
                value = run_loader_on(value, ring, i);
        }
#endif
        if (loads(i, TILE_ROWS))
            stash(stage_start, loaded_row(i), vector,
                  TAKE_VECTOR(ring, i, RAGGED_CHANNELS ? without_padding(value, k, true) : value, true), true);
    }
    UNROLL(i, STREAMS ? 0 : RIGHT_LOADS) {
        uvec4 value = right_fetched[ring * RIGHT_LOADS + i];
        if (UNPACKS)
            value = unpack_vector(value, k, VECTOR_ELEMENTS);
#ifdef HAS_LOADERS
        if (TYPE_2 == I8)
            value = widen_bytes(value);
#endif
        if (loads(i, TILE_COLUMNS))
            stash(stage_start, loaded_row(i), vector,
                  TAKE_VECTOR(ring, i, RAGGED_CHANNELS ? without_padding(value, k, false) : value, false), false);
    }
}

/* A branch around the fetch keeps the driver from mixing it with the arithmetic. Without
 * one, the last step fetches in vain, which costs less unless several tiles are in flight. */
const bool FETCHES_ALWAYS = PREFETCH == 1;

uint step_count, first_step, depth_at;
bool depth_is_even;

void start_fetch(uint ring) {
    uint k = depth_at + ring * TILE_DEPTH;
    if (ring == 0 || ring < step_count)
        fetch_tile(ring, k, depth_is_even || k < p.depth);
}

uint stage_of(uint ring, uint step) {
    return (PREFETCH % 2 == 0 ? ring : step) % STAGES * STAGE_VECTORS;
}

/* Once the step's tiles have left their registers. */
void refill(uint ring, uint step) {
    bool more = step + PREFETCH < step_count;
    if (more || FETCHES_ALWAYS) {
        uint ahead = more ? depth_at + PREFETCH * TILE_DEPTH : depth_at;
        fetch_tile(ring, ahead, (more || !WINDOWED) && (depth_is_even || ahead < p.depth));
    }
}

/* The last step calls this in vain, so the depth stops there. */
void stash_ahead(uint ring, uint step) {
    stash_tile(ring, stage_of(ring, step), depth_at);
    refill(ring, step);
    depth_at += step + 1 < step_count ? TILE_DEPTH : 0;
}

void take_step(uint ring) {
    uint step = first_step + ring;
    /* A way out that the driver cannot rule out makes it copy the tiles in flight. */
    if (ring > 0 && !(BAKED && step_count % PREFETCH == 0) && step >= step_count)
        return;
    if (STASHES_AHEAD) {
        barrier();
        stash_ahead((ring + 1) % PREFETCH, step + 1);
    } else {
        if (STAGES == 1 && step > 0)
            barrier();
        stash_tile(ring, stage_of(ring, step), depth_at);
        barrier();
        refill(ring, step);
        depth_at += TILE_DEPTH;
    }
    MULTIPLY(ring, stage_of(ring, step), step + PREFETCH < step_count);
}

uint right_row(uint staged_row) {
    uint column = min(first_column + STAGED_COLUMN(staged_row), p.columns - 1);
    if (PAIRED)
        column = paired_column(column, 4);
    return weights_start(batch_start(batch).y, column);
}

/* Rows and columns past the end repeat the last, and their results are dropped. */
void start_tiles() {
    uvec2 start = batch_start(batch);
    UNROLL(i, LEFT_LOADS)
        left_rows[i] = window_of(start.x, min(first_row + loaded_row(i), p.rows - 1));
    UNROLL(i, STREAMS ? 0 : RIGHT_LOADS)
        right_rows[i] = right_row(loaded_row(i));

    step_count = p.split_steps;
    depth_is_even = step_count * (SPLIT ? p.splits : 1) * TILE_DEPTH == p.depth;
    depth_at = split * step_count * TILE_DEPTH + LOADING_THREAD % ROW_VECTORS * VECTOR_ELEMENTS;
    REPEAT(PREFETCH, start_fetch)
}

void take_steps() {
    REPEAT(PREFETCH, take_step)
    first_step += PREFETCH;
}

void multiply_tiles() {
    if (STASHES_AHEAD)
        stash_ahead(0, 0);
    first_step = 0;
    /* Intel's compiler keeps a second copy of the sums for a loop that ends with its test. */
    if (FEW_REGISTERS) {
        while (first_step < step_count)
            take_steps();
    } else {
        do {
            take_steps();
        } while (first_step < step_count);
    }
}

bool seek_result(out item it, uint row, uint column) {
    seek(it, batch * p.rows + first_row + row, first_column + column >> uint(PAIRED));
    return (p.rows % TILE_ROWS == 0 || first_row + row < p.rows) &&
           (p.columns % TILE_COLUMNS == 0 || first_column + column < p.columns);
}
