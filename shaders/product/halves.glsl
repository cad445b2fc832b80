/* What tile.glsl needs to bring tiles of halves, eight to a vector. */
uvec2 load_left_half(window w, uint k, bool wanted) {
    uint chunk, landing = locate(w, tap_of(k), chunk);
    uvec2 value = uvec2(wanted && landing == LANDS_ON_FILL ? packHalf2x16(vec2(uintBitsToFloat(p.fill))) : 0);
    if (wanted && landing == LANDS_ON_PICTURE)
        value = pairs_1[chunk];
    return value;
}

uvec4 load_left(window w, uint k, bool wanted) {
    if (CHUNK == 4)
        return uvec4(load_left_half(w, k, wanted), load_left_half(w, k + 4, wanted && k + 4 < p.depth));

    uint chunk, landing = locate(w, tap_of(k), chunk);
    uvec4 value = uvec4(wanted && landing == LANDS_ON_FILL ? packHalf2x16(vec2(uintBitsToFloat(p.fill))) : 0);
    if (wanted && landing == LANDS_ON_PICTURE)
        value = quads_1[chunk];
    return value;
}

uvec4 load_right(uint start, uint k, bool wanted) {
    uvec4 value = uvec4(0);
    if (TYPE_2 == I8) {
        if (wanted && CHUNK == 8)
            value.xy = pairs_2[start + k / 8];
        if (wanted && CHUNK == 4)
            value.x = words_2[start + k / 4];
        if (wanted && CHUNK == 4 && k + 4 < p.depth)
            value.y = words_2[start + k / 4 + 1];
        return value;
    }
    if (wanted && CHUNK == 8)
        value = quads_2[start + right_depth(k) / 8];
    if (wanted && CHUNK == 4)
        value.xy = pairs_2[start + right_depth(k) / 4];
    if (wanted && CHUNK == 4 && k + 4 < p.depth)
        value.zw = pairs_2[start + right_depth(k) / 4 + 1];
    return value;
}

uvec4 without_padding(uvec4 vector, uint k, bool left) {
    uint first = tap_of(k).channel, second = CHUNK == 8 ? first + 4 : tap_of(k + 4).channel;
    uvec4 channels = uvec4(first, first + 2, second, second + 2);
    uvec4 low = mix(uvec4(0), uvec4(0xffffu), lessThan(channels, uvec4(p.channels)));
    return vector & mix(low, uvec4(~0u), lessThan(channels + 1, uvec4(p.channels)));
}

/* A half from 1024 on counts in steps of 1, so a byte in its low bits needs no conversion. */
uvec2 widen_word(uint word) {
    f16vec2 even = unpackFloat2x16(word & 0xff00ffu ^ IN_REGISTER(0x64806480u)) - float16_t(1024 + 128);
    f16vec2 odd = unpackFloat2x16(word >> 8 & 0xff00ffu ^ IN_REGISTER(0x64806480u)) - float16_t(1024 + 128);
    return uvec2(packFloat2x16(f16vec2(even.x, odd.x)), packFloat2x16(f16vec2(even.y, odd.y)));
}

uvec4 widen_bytes(uvec4 vector) {
    return uvec4(widen_word(vector.x), widen_word(vector.y));
}

uvec4 run_loader_on_halves(uvec4 vector, uint ring) {
    return uvec4(checked_halves(run_loader_inside(unpack_halves(vector.xy), ring, 0)),
                 checked_halves(run_loader_inside(unpack_halves(vector.zw), ring, 1)));
}
