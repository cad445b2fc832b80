/* The right operand goes from memory straight into fragments. That leaves shared memory, whose
 * bandwidth bounds a large product, to the left operand.
 *
 * A thread loads eight neighbours along k, which are not the ones that it would hold. The order of a
 * sum is free, so it keeps them, and the left operand is staged in the same order. One vector from
 * each thread along k makes a block. */
KERNEL_CONSTANT(PRODUCT_RIGHT_ORDER) uint RIGHT_ORDER = 0;

const uint K_LANES = STREAMS ? RIGHT_GRID & 255u : 1, N_LANES = SUBGROUP / K_LANES;
const uint K_RUN = STREAMS ? RIGHT_GRID >> 8 & 255u : 1, N_RUN = STREAMS ? RIGHT_GRID >> 16 : 1;
const uint HELD_K = FRAGMENT_DEPTH / K_LANES, HELD_N = (FRAGMENT_COLUMNS + N_LANES - 1) / N_LANES;
const uint BLOCKS = STREAMS ? ROW_VECTORS / K_LANES / TEAM : 1, LINES = STRIP_FRAGMENTS * HELD_N;

uint right_lines[LINES], stream_at;
uvec4 streamed[PREFETCH * BLOCKS * LINES];

uint streamed_k(uint steps_ahead, uint block) {
    return stream_at + steps_ahead * TILE_DEPTH + block * K_LANES * 8;
}

void fetch_block(uint ring, uint block, uint k) {
    bool wanted = depth_is_even || k < p.depth;
    UNROLL(line, LINES)
        streamed[(ring * BLOCKS + block) * LINES + line] =
            UNPACKS ? load_codes(right_lines[line], k, 8, wanted) : load_right(right_lines[line], k, wanted);
}

/* After start_tiles(). */
void start_stream() {
    UNROLL(line, LINES) {
        uint held = line % HELD_N;
        uint row = part_column + line / HELD_N * FRAGMENT_COLUMNS + held % N_RUN +
                   (held / N_RUN * N_LANES + gl_SubgroupInvocationID / K_LANES) * N_RUN;
        right_lines[line] = right_row(row);
    }
    stream_at = split * step_count * TILE_DEPTH + (turn * BLOCKS * K_LANES + gl_SubgroupInvocationID % K_LANES) * 8;
    UNROLL(i, PREFETCH * BLOCKS) {
        if (i < BLOCKS || i / BLOCKS < step_count)
            fetch_block(i / BLOCKS, i % BLOCKS, streamed_k(i / BLOCKS, i % BLOCKS));
    }
}

/* Where a thread holds no pairs along k, two threads share a word. */
void stash_in_stream_order(uint row_start, uint vector, uvec4 value) {
    const uint TOGETHER = K_RUN % 2 == 0 ? 2 : 1;
    uint lane = vector % K_LANES;
    UNROLL(i, 8 / TOGETHER) {
        uint element = i * TOGETHER, held = element % HELD_K;
        uint k = element / HELD_K * FRAGMENT_DEPTH + held / K_RUN * K_LANES * K_RUN + held % K_RUN;
        /* Kept apart, so that the driver sees the constant part of the address. */
        uint own = lane * K_RUN;
        uint at = row_start + vector - lane + k / 8 + (K_LANES * K_RUN > 8 ? (k % 8 + own) / 8 : 0);
        uint word = (k + own) % 8 / 2, shift = (k + own) % 2 * 16;
        if (TOGETHER == 2) {
            vectors[at][word] = value[i];
        } else {
            atomicAnd(vectors[at][word], ~(0xffffu << shift));
            atomicOr(vectors[at][word], (value[i / 2] >> i % 2 * 16 & 0xffffu) << shift);
        }
    }
}

RIGHT streamed_fragment(uint ring, uint block, uint fragment, uint across) {
    RIGHT right = RIGHT(0);
    UNROLL(line, HELD_N) {
        uvec4 vector = streamed[(ring * BLOCKS + block) * LINES + across * HELD_N + line];
        if (RAGGED_CHANNELS)
            vector = without_padding(vector, streamed_k(0, block), false);
        UNROLL(held, HELD_K) {
            uint element = fragment * HELD_K + held;
            right[int(RIGHT_ORDER >> 4 * (line * HELD_K + held) & 15)] =
                unpackFloat2x16(vector[element / 2])[element % 2];
        }
    }
    return right;
}

/* Each block's registers are refilled as soon as it is done; the last steps refill them in vain. */
void multiply_stream(uint ring, uint stage_start, bool more) {
    UNROLL(block, BLOCKS) {
        UNROLL(line, LINES) {
            uint at = (ring * BLOCKS + block) * LINES + line;
            if (UNPACKS)
                streamed[at] = unpack_vector(streamed[at], streamed_k(0, block), 8);
            if (TYPE_2 == I8)
                streamed[at] = widen_bytes(streamed[at]);
        }
        UNROLL(fragment, 8 / HELD_K) {
            uint start = stage_start + (turn * BLOCKS + block) * K_LANES + fragment * FRAGMENT_DEPTH / 8;
            load_strips(start);
            UNROLL(across, STRIP_FRAGMENTS)
                multiply_strips(streamed_fragment(ring, block, fragment, across), across);
        }
        if (PREFETCH == 1 || step_count > PREFETCH)
            fetch_block(ring, block, streamed_k(more ? PREFETCH : 0, block));
    }
    stream_at += TILE_DEPTH;
}
