/* Reads the tensor at slot 1 as numbers. Its spatial axes are free, and the lanes of an item all
 * lie at one position on them. */
#ifdef HAVE_F64
#define real double
#define reals dvec4
#else
#define real float
#define reals vec4
#endif

reals to_reals(uint type, uvec4 lanes) {
#ifdef HAVE_F64
    if (type == F64)
        return reals(packDouble2x32(lanes.xy));
#endif
    return IS_FLOAT(type) ? reals(as_floats(lanes)) : reals(ivec4(lanes));
}

/* As elements of the source's type. */
uvec4 from_reals(reals lanes) {
#ifdef HAVE_F64
    if (TYPE_1 == F64)
        return unpackDouble2x32(lanes.x).xyxy;
#endif
    return IS_FLOAT(TYPE_1) ? from_floats(vec4(lanes)) : uvec4(ivec4(lanes));
}

void load_source(uint index, out reals values[2]) {
    uvec4 packs[2];
    load_lanes_1(index, column_stride(1), packs);
    UNROLL(pack, 2)
        values[pack] = to_reals(TYPE_1, packs[pack]);
}

void finish_reals(item it, reals values[2]) {
    finish(it, uvec4[2](from_reals(values[0]), from_reals(values[1])));
}
