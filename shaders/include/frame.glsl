/* Moves through the frame (see abi.h), and sends results through the program to the output. */

/* Rows do not end at a multiple of LANES. */
layout(constant_id = CONSTANT_RAGGED) const bool RAGGED = false;

layout(constant_id = CONSTANT_RANK) const uint UNROLLED_AXES = FRAME_AXES;

/* LANES neighbouring columns of one row. */
struct item {
    uint column;
    uint at[SLOTS]; /* each track's element for the first lane */
    uvec4 operands[SLOTS][2];
};

uint frame_columns() {
    return frame.dims[0].x;
}

uint column_stride(uint slot) {
    return frame.strides[2 * slot].x;
}

/* `row` loses its coordinate on the axis. */
void advance(inout uint at[SLOTS], inout uint row, uint axis) {
    uint coordinate = row;
    if (axis + 1 < UNROLLED_AXES && axis + 1 < frame.rank) {
        row /= AT(frame.dims, axis);
        coordinate -= row * AT(frame.dims, axis);
    }
    /* Strides past the frame's rank are zero. */
    UNROLL(slot, SLOTS)
        at[slot] += coordinate * AT(frame.strides, FRAME_AXES * slot + axis);
}

void seek(out item it, uint row, uint column) {
    it.column = column;
    UNROLL(slot, SLOTS)
        it.at[slot] = AT(frame.offsets, slot) + column * column_stride(slot);
    /* Spelt out, since a loop here makes NVIDIA's compiler copy the frame to memory. */
    advance(it.at, row, 1);
    if (UNROLLED_AXES > 2) {
        advance(it.at, row, 2);
        advance(it.at, row, 3);
    }
    if (UNROLLED_AXES > 4) {
        advance(it.at, row, 4);
        advance(it.at, row, 5);
        advance(it.at, row, 6);
        advance(it.at, row, 7);
    }
}

/* Items are numbered row by row. False past the last. */
bool seek_item(out item it, uint index) {
    uint items_per_row = ceil_div(frame_columns(), LANES);
    uint row = index / items_per_row;
    seek(it, row, (index - row * items_per_row) * LANES);
    return row < frame.rows;
}

/* For a launch of one thread an item. */
bool seek_thread(out item it) {
    return seek_item(it, workgroup_index() * THREADS + gl_LocalInvocationID.x);
}

/* Apart from finish(), so that a kernel can start these loads early. */
void fetch_operands(inout item it) {
#define FETCH(slot)                     \
    if (slot >= SLOTS - OPERAND_COUNT) \
    load_lanes_##slot(it.at[slot], column_stride(slot), it.operands[slot])
    FETCH(1);
    FETCH(2);
    FETCH(3);
    FETCH(4);
    FETCH(5);
    FETCH(6);
    FETCH(7);
#undef FETCH
}

/* Runs the program on the kernel's result and the fetched operands, and stores. */
void finish(item it, uvec4 packs[2]) {
    UNROLL(pack, PACKS) {
        uvec4 slots[SLOTS];
        UNROLL(slot, SLOTS)
            slots[slot] = slot == 0 ? packs[pack] : it.operands[slot][pack];
        packs[pack] = run_program(slots);
    }

    uint lanes = RAGGED ? frame_columns() - it.column : LANES;
    if (LANES == 1) {
        store(it.at[0], packs[0]);
    } else if (ACCESS_0 == ACCESS_VECTOR && lanes >= LANES) {
        store_vector(it.at[0], packs);
    } else {
        UNROLL(lane, LANES) {
            if (lane < lanes)
                store(it.at[0] + lane * column_stride(0), uvec4(packs[lane / 4][lane % 4]));
        }
    }
}

void finish_floats(item it, vec4 first, vec4 second) {
    finish(it, uvec4[2](from_floats(first), from_floats(second)));
}

/* Both steps, for up to four lanes. */
void emit(item it, uvec4 result) {
    fetch_operands(it);
    finish(it, uvec4[2](result, result));
}
