/* Which elements of a fragment a thread holds, as `struct fragment_layout` of plan/caps.h tells it.
 * The includer defines SUBGROUP, FRAGMENT_ROWS and FRAGMENT_COLUMNS first. */
KERNEL_CONSTANT(FRAGMENT_LAYOUT_CONSTANTS) uint GIVEN_COLUMN_LANES = 0;
KERNEL_CONSTANT(FRAGMENT_LAYOUT_CONSTANTS + 1) uint COLUMN_RUN = 1;
KERNEL_CONSTANT(FRAGMENT_LAYOUT_CONSTANTS + 2) uint ROW_RUN = 1;
KERNEL_CONSTANT(FRAGMENT_LAYOUT_CONSTANTS + 3) uint SUM_ORDER = 0;
KERNEL_CONSTANT(FRAGMENT_LAYOUT_CONSTANTS + 4) uint LEFT_ORDER = 0;

const bool LAYOUT_IS_KNOWN = GIVEN_COLUMN_LANES != 0;
const uint COLUMN_LANES = LAYOUT_IS_KNOWN ? GIVEN_COLUMN_LANES : 1;
const uint ROW_LANES = SUBGROUP / COLUMN_LANES;
const uint HELD_ROWS = (FRAGMENT_ROWS + ROW_LANES - 1) / ROW_LANES;
const uint HELD_COLUMNS = FRAGMENT_COLUMNS / COLUMN_LANES;

uint column_lane() {
    return gl_SubgroupInvocationID % COLUMN_LANES;
}

/* Where this thread's row or column number `i` lies in the fragment. */
uint held_row(uint i) {
    return (i / ROW_RUN * ROW_LANES + gl_SubgroupInvocationID / COLUMN_LANES) * ROW_RUN + i % ROW_RUN;
}

uint held_column(uint i) {
    return (i / COLUMN_RUN * COLUMN_LANES + column_lane()) * COLUMN_RUN + i % COLUMN_RUN;
}

/* The index of the element in a held row and column. */
#define HELD(order, row, column) int((order) >> 4 * ((row) * HELD_COLUMNS + (column)) & 15)
