/* One slot's buffer, for the slot number SLOT. Names end in that number: load_1(), TYPE_1. Indices
 * count elements. */
layout(constant_id = CONSTANT_SLOTS + SLOT) const uint OF_SLOT(FORMAT_) = F32;
const uint OF_SLOT(TYPE_) = OF_SLOT(FORMAT_) & 255u;
const uint OF_SLOT(ACCESS_) = OF_SLOT(FORMAT_) >> 8;

/* clang-format off */
layout(binding = SLOT) SLOT_QUALIFIER buffer OF_SLOT(Words) { uint OF_SLOT(words_)[]; };
layout(binding = SLOT) SLOT_QUALIFIER buffer OF_SLOT(Pairs) { uvec2 OF_SLOT(pairs_)[]; };
layout(binding = SLOT) SLOT_QUALIFIER buffer OF_SLOT(Quads) { uvec4 OF_SLOT(quads_)[]; };
/* clang-format on */

/* One element of any type: in x, or in xy when it has 64 bits. */
uvec4 OF_SLOT(load_)(uint index) {
    const uint type = OF_SLOT(TYPE_);
    if (IS_8_BYTES(type))
        return OF_SLOT(pairs_)[index].xyxy;
    if (IS_1_BYTE(type))
        return unpack_1_byte(type, OF_SLOT(words_)[index / 4] >> index % 4 * 8).xxxx;
    if (IS_2_BYTES(type))
        return unpack_2_bytes(type, uvec2(OF_SLOT(words_)[index / 2] >> index % 2 * 16)).xxxx;
    return uvec4(OF_SLOT(words_)[index]);
}

/* Four neighbours of up to 32 bits, from a multiple of 4. */
uvec4 OF_SLOT(load4_)(uint index) {
    const uint type = OF_SLOT(TYPE_);
    if (IS_1_BYTE(type))
        return unpack_1_byte(type, OF_SLOT(words_)[index / 4]);
    if (IS_2_BYTES(type))
        return unpack_2_bytes(type, OF_SLOT(pairs_)[index / 4]);
    return OF_SLOT(quads_)[index / 4];
}

/* 1, 4 or 8 neighbours, from a multiple of that number. */
void OF_SLOT(load_run_)(uint index, uint width, out uvec4 packs[2]) {
    if (width == 1) {
        packs[0] = packs[1] = OF_SLOT(load_)(index);
    } else if (width == 8 && IS_2_BYTES(OF_SLOT(TYPE_))) {
        uvec4 words = OF_SLOT(quads_)[index / 8];
        packs[0] = unpack_2_bytes(OF_SLOT(TYPE_), words.xy);
        packs[1] = unpack_2_bytes(OF_SLOT(TYPE_), words.zw);
    } else {
        packs[0] = OF_SLOT(load4_)(index);
        packs[1] = width == 8 ? OF_SLOT(load4_)(index + 4) : packs[0];
    }
}

/* LANES elements, `stride` apart, by the slot's access. Lanes past a row's end hold anything. */
void OF_SLOT(load_lanes_)(uint index, uint stride, out uvec4 packs[2]) {
    const uint access = OF_SLOT(ACCESS_);
    packs[0] = packs[1] = uvec4(0);
    if (access == ACCESS_INDEX) {
        UNROLL(pack, PACKS)
            packs[pack] = index + (uvec4(0, 1, 2, 3) + 4 * pack) * stride;
    } else if (LANES == 1 || access == ACCESS_SPLAT) {
        packs[0] = packs[1] = OF_SLOT(load_)(index);
    } else if (access == ACCESS_STRIDED) {
        UNROLL(lane, LANES)
            packs[lane / 4][lane % 4] = OF_SLOT(load_)(index + lane * stride).x;
    } else if (LANES == 8 && IS_2_BYTES(OF_SLOT(TYPE_))) {
        uvec4 words = OF_SLOT(quads_)[index / 8];
        packs[0] = unpack_2_bytes(OF_SLOT(TYPE_), words.xy);
        packs[1] = unpack_2_bytes(OF_SLOT(TYPE_), words.zw);
    } else {
        UNROLL(pack, PACKS)
            packs[pack] = OF_SLOT(load4_)(index + 4 * pack);
    }
}

#undef SLOT
