#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
/* builds: matrix_i8 */

/* Products of bytes on the matrix units, with int32 sums.
 *
 * A subgroup makes PART_ROWS by PART_COLUMNS of the tile. With more subgroups than parts, those of
 * one part form a team and take turns along k. Sums leave through shared memory, a strip of one
 * fragment's height at a time, and a thread finishes eight neighbouring columns. */
#include "shaders/product/bytes.glsl"

KERNEL_CONSTANT(BYTES_SUBGROUP) uint SUBGROUP = 1;
KERNEL_CONSTANT(BYTES_FRAGMENT) uint FRAGMENT_ROWS = 16;
KERNEL_CONSTANT(BYTES_FRAGMENT + 1) uint FRAGMENT_COLUMNS = 16;
KERNEL_CONSTANT(BYTES_FRAGMENT + 2) uint FRAGMENT_DEPTH = 8;

#define LEFT coopmat<int8_t, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_DEPTH, gl_MatrixUseA>
#define RIGHT coopmat<int8_t, gl_ScopeSubgroup, FRAGMENT_DEPTH, FRAGMENT_COLUMNS, gl_MatrixUseB>
#define SUM coopmat<int, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_COLUMNS, gl_MatrixUseAccumulator>

const uint STRIPS = PART_ROWS / FRAGMENT_ROWS, STRIP_FRAGMENTS = PART_COLUMNS / FRAGMENT_COLUMNS;
const uint PARTS_ACROSS = TILE_COLUMNS / PART_COLUMNS, PARTS = TILE_ROWS / PART_ROWS * PARTS_ACROSS;
const uint SUBGROUPS = THREADS / SUBGROUP, TEAM = SUBGROUPS / PARTS;

const uint STRIP_PITCH = PART_COLUMNS / 4 + 1, STRIP_VECTORS = FRAGMENT_ROWS * STRIP_PITCH;
const uint ITEMS_ACROSS = PART_COLUMNS / 8, STRIP_ITEMS = FRAGMENT_ROWS * ITEMS_ACROSS;
const uint THREAD_ITEMS = (STRIP_ITEMS + TEAM * SUBGROUP - 1) / (TEAM * SUBGROUP);

/* A small tile is bound by latency, so its operands are fetched before the sum starts. */
const bool FETCH_EARLY = STRIPS == 1 && THREAD_ITEMS <= 2;

const uint TILES_VECTORS = STAGES * STAGE_VECTORS, STRIPS_VECTORS = SUBGROUPS * STRIP_VECTORS;
shared uvec4 vectors[TILES_VECTORS > STRIPS_VECTORS ? TILES_VECTORS : STRIPS_VECTORS];

SUM sums[STRIPS * STRIP_FRAGMENTS];
uint part, turn, strip;
uvec2 part_corner; /* row and column in the tile */
item items[THREAD_ITEMS];
bool inside[THREAD_ITEMS];

void stash(uint stage_start, uint row, uint vector, uvec4 value, bool left) {
    vectors[stage_start + (left ? row : TILE_ROWS + row) * PITCH + vector] = value;
}

void multiply_stage(uint stage_start) {
    UNROLL(i, TILE_DEPTH / FRAGMENT_DEPTH / TEAM) {
        uint start = stage_start + (i * TEAM + turn) * (FRAGMENT_DEPTH / VECTOR_ELEMENTS);
        LEFT left[STRIPS];
        UNROLL(down, STRIPS)
            coopMatLoad(left[down], vectors, start + (part_corner.x + down * FRAGMENT_ROWS) * PITCH,
                        PITCH, gl_CooperativeMatrixLayoutRowMajor);
        UNROLL(across, STRIP_FRAGMENTS) {
            RIGHT right;
            coopMatLoad(right, vectors, start + (TILE_ROWS + part_corner.y + across * FRAGMENT_COLUMNS) * PITCH,
                        PITCH, gl_CooperativeMatrixLayoutColumnMajor);
            UNROLL(down, STRIPS) {
                uint at = down * STRIP_FRAGMENTS + across;
                sums[at] = coopMatMulAdd(left[down], right, sums[at]);
            }
        }
    }
}

void team_barrier() {
    if (TEAM == 1)
        subgroupBarrier();
    else
        barrier();
}

/* The row and the column of this thread's item number `i` in a strip. The row may be past it. */
uvec2 in_strip(uint i) {
    uint index = (i * TEAM + turn) * SUBGROUP + gl_SubgroupInvocationID;
    return uvec2(index / ITEMS_ACROSS, index % ITEMS_ACROSS * 8);
}

uvec2 in_tile(uint i) {
    return part_corner + uvec2(strip * FRAGMENT_ROWS, 0) + in_strip(i);
}

void fetch_strip() {
    UNROLL(i, THREAD_ITEMS) {
        inside[i] = seek_result(items[i], in_tile(i).x, in_tile(i).y) &&
                    (STRIP_ITEMS % (TEAM * SUBGROUP) == 0 || in_strip(i).x < FRAGMENT_ROWS);
        fetch_with_zeros(items[i]);
    }
}

void share_if_current(uint candidate) {
    if (STRIPS > 1 && candidate != strip)
        return;
    UNROLL(across, STRIP_FRAGMENTS)
        coopMatStore(sums[candidate * STRIP_FRAGMENTS + across], vectors,
                     gl_SubgroupID * STRIP_VECTORS + across * FRAGMENT_COLUMNS / 4, STRIP_PITCH,
                     gl_CooperativeMatrixLayoutRowMajor);
}

void finish_item(uint i) {
    uint at = in_strip(i).x * STRIP_PITCH + in_strip(i).y / 4;
    uvec4 packs[2] = uvec4[2](uvec4(0), uvec4(0));
    UNROLL(member, TEAM) {
        UNROLL(pack, 2)
            packs[pack] += vectors[(member * PARTS + part) * STRIP_VECTORS + at + pack];
    }
    finish_sums(items[i], in_tile(i).x, in_tile(i).y, packs);
}

void main() {
    load_parameters();
    if (workgroup_index() >= frame.group_count)
        return;
    find_tile();
    part = TEAM == 1 ? gl_SubgroupID : gl_SubgroupID % PARTS;
    turn = TEAM == 1 ? 0 : gl_SubgroupID / PARTS;
    part_corner = uvec2(part / PARTS_ACROSS * PART_ROWS, part % PARTS_ACROSS * PART_COLUMNS);

    start_tiles();
    start_line_sums();
    strip = 0;
    if (FETCH_EARLY)
        fetch_strip();
    UNROLL(i, STRIPS * STRIP_FRAGMENTS)
        sums[i] = SUM(0);
    multiply_tiles();
    finish_line_sums();

    /* Rolled, because copies of the program are most of the time to compile. */
    [[dont_unroll]] for (strip = 0; strip < STRIPS; strip++) {
        if (!FETCH_EARLY)
            fetch_strip();
        REPEAT(STRIPS, share_if_current)
        team_barrier();
        UNROLL(i, THREAD_ITEMS) {
            if (inside[i])
                finish_item(i);
        }
        if (STRIPS > 1)
            team_barrier();
    }
}
